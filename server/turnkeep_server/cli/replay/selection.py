"""Finds the past turns that the flags ask for, on the server or in an export."""

import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice

from turnkeep import v1
from turnkeep.client import CallError
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.operator import listings
from turnkeep_server.cli.operator.importing import read_export
from turnkeep_server.cli.operator.reading import Log, Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.progress import progress_bar
from turnkeep_server.cli.output.text import Page
from turnkeep_server.cli.replay.logs import LoggedTurn, read_turns

_DEFAULT_LIMIT = 50
_ENDED = ("completed", "failed", "interrupted")
_FOR_THE_SERVER = ("session", "label", "user", "owner", "reason", "since", "before")
_FOR_TURNS = (*_FOR_THE_SERVER, "agent", "turn", "state", "limit", "all")


def check_selection(flags: Namespace) -> None:
    """A flag that chose nothing would let a gate pass on other turns than were meant."""
    if flags.case and not flags.cases:
        raise SetupError("--case names a case of the file that --cases gives")
    if flags.cases:
        refuse_flags(flags, (*_FOR_TURNS, "save"), "--cases")
    elif flags.export:
        refuse_flags(flags, _FOR_THE_SERVER, "--export")
    elif flags.turn and not flags.session:
        raise SetupError("--turn needs its SESSION")
    elif not any(getattr(flags, name) for name in _FOR_TURNS):
        raise SetupError("name a SESSION, or give --label, --agent, --since, --cases or --all")


def refuse_flags(flags: Namespace, names: tuple[str, ...], other: str) -> None:
    for name in names:
        if getattr(flags, name):
            shown = "SESSION" if name == "session" else f"--{name.replace('_', '-')}"
            raise SetupError(f"{shown} does not go with {other}")


def chosen_turns(sessions: Sessions, flags: Namespace) -> list[LoggedTurn]:
    """The newest that match, oldest first."""
    limit = None if flags.all else flags.limit or max(_DEFAULT_LIMIT, len(flags.turn))
    found = _exported(flags) if flags.export else _stored(sessions, flags, limit and limit + 1)
    turns: dict[str, LoggedTurn] = {}  # By id, as a fork has its source's turns too.
    has_more = False
    with progress_bar() as bar:
        reading = bar.add_task("read", total=None, note="")
        for turn in found:
            if flags.agent is not None and not _is_of_agent(turn, flags.agent):
                continue
            if has_more := len(turns) == limit and turn.outcome.turn_id not in turns:
                break
            turns[turn.outcome.turn_id] = turn
            bar.update(reading, completed=len(turns))
    if sessions.may_lack_turns:
        raise SetupError(f"{listings.STILL_INDEXING}; run this again later")
    if missing := [each for each in flags.turn if each not in turns]:
        raise SetupError(f"no turn {quoted(missing[0])} that has ended matches")
    if not turns:
        raise SetupError("no turn matches, so nothing was checked")
    if has_more and not flags.limit:
        Page(sys.stderr).line(f"These are the newest {limit:,}. For more, add --limit or --all.")
    return list(turns.values())[::-1]


def _is_of_agent(turn: LoggedTurn, reference: str) -> bool:
    agent_id, _, version = reference.partition("@")
    return turn.config.agent_id == agent_id and version in ("", turn.outcome.agent_version)


def _states(flags: Namespace) -> list[str]:
    return list(flags.state or (_ENDED if flags.turn or flags.reason else ["completed"]))


def _stored(sessions: Sessions, flags: Namespace, batch_size: int | None) -> Iterator[LoggedTurn]:
    """Newest first. A session's log is read once for all its turns in a batch."""
    request = listings.turn_filters(sessions, Namespace(**vars(flags) | {"state": _states(flags)}))
    listed = (t for t in sessions.turns(request, None) if not flags.turn or t.turn_id in flags.turn)
    while batch := list(islice(listed, batch_size)):
        wanted, read = defaultdict(set), {}
        for summary in batch:
            wanted[summary.session_id].add(summary.turn_id)
        for summary in batch:
            if (session_id := summary.session_id) not in read:
                read[session_id] = _unless_released(sessions, session_id, wanted[session_id])
            if turn := read[session_id].get(summary.turn_id):
                yield turn


def stored_turns(sessions: Sessions, session_id: str, turn_ids: set[str]) -> dict[str, LoggedTurn]:
    events = Log(sessions, session_id, with_configs=True).through(sys.maxsize)
    return read_turns(events, turn_ids, partial(sessions.client.read_blob, session_id))


def _unless_released(
    sessions: Sessions, session_id: str, turn_ids: set[str]
) -> dict[str, LoggedTurn]:
    try:
        return stored_turns(sessions, session_id, turn_ids)
    except CallError as error:
        if error.reason != v1.ERROR_REASON_SESSION_NOT_FOUND:
            raise
        return {}


def _exported(flags: Namespace) -> Iterator[LoggedTurn]:
    """The last in the file comes first."""
    turns: list[LoggedTurn] = []
    for each in read_export(flags.export):
        wanted = {
            event.turn_id
            for event in each.events
            if wording.state_name(event.turn_finished.result.state) in _states(flags)
            and (not flags.turn or event.turn_id in flags.turn)
        }
        turns += read_turns(each.events, wanted, each.read_blob).values()
    return reversed(turns)
