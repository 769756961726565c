"""Fits the sessions that run at once to the files and sockets that the process may have open."""

import contextlib
import resource

import structlog
from msgspec.structs import replace

from turnkeep_server.config.schema import Config

log = structlog.get_logger()

# Children inherit the limit, and some size a table by it or close every number below it. So we ask
# for plenty, but not for the hard limit, which may be a billion.
_PLENTY = 65_536
_MOST_ON_OLD_MACOS = 10_240
_FOR_THE_SERVER = 64  # The store, the listeners and the pipes to children.
_FOR_A_SESSION = 2  # Its caller's connection, and one to a provider or a tool.


def within_descriptor_limit(config: Config) -> Config:
    """Raises the soft limit. If that is not enough, fewer sessions run, and the rest queue."""
    wanted = config.server.max_running_sessions
    needed = _FOR_THE_SERVER + _FOR_A_SESSION * wanted
    limit = _raise_limit(max(needed, _PLENTY))
    if limit >= needed:
        return config
    sessions = max((limit - _FOR_THE_SERVER) // _FOR_A_SESSION, 1)
    log.warning(
        "the limit on open files is low, so fewer sessions run at once; raise `ulimit -Hn`",
        open_files=limit,
        needed=needed,
        max_running_sessions=sessions,
    )
    return replace(config, server=replace(config.server, max_running_sessions=sessions))


def _raise_limit(goal: int) -> int:
    """Returns the soft limit that it got. It never lowers one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return goal
    if hard != resource.RLIM_INFINITY:
        goal = min(goal, hard)
    for limit in (goal, min(goal, _MOST_ON_OLD_MACOS)):
        if limit > soft:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                return limit
    return soft
