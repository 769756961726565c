"""A small process between the server and a program, which sees that nothing outlives either.

Its arguments are `LIFELINE GRACE_SECONDS LC_CTYPE PLAN PROGRAM ARGUMENT...`. The plan is empty,
or the descriptor of a file that holds the program's confinement. The lifeline is a socket
to the server. When the program exits, or the server's end closes (as on `kill -9`), every
descendant is killed. The guardian writes the program's exit status to the lifeline, followed by
the reason if the program could not be run.

One starts for each program, so it imports as little as it can, and nothing of the server.
"""

import ctypes
import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING or __package__:  # The launcher imports it alone, outside its package.
    import signal

    from turnkeep_server.base.processes import confining
else:
    import _signal as signal  # `signal` only adds enums, and takes a quarter of the start.

    import confining

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_RUN = 127
_CHECK_SECONDS = 0.2  # How often a confined program is held against its limits.

Plan = dict[str, object] | None


def _guard(lifeline: int, grace: float, plan: Plan, command: list[str]) -> None:
    if sys.platform == "linux":
        # Orphans become our children, even those that have left the process group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        os.write(lifeline, _run(command, plan, lifeline, signals, grace).encode())
    finally:
        _kill_descendants()
        os.killpg(0, signal.SIGKILL)


def _run(command: list[str], plan: Plan, lifeline: int, signals: int, grace: float) -> str:
    try:
        program, group = confining.start(plan, command) if plan else (_spawn(command), 0)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        return f"{_CANNOT_RUN} {error.strerror}"
    # With our copies closed, the server notices when the program closes its input or output.
    os.close(0)
    os.close(1)
    check_at = time.monotonic() + _CHECK_SECONDS
    while (status := _reap(program)) is None:
        ready = select.select([lifeline, signals], [], [], _CHECK_SECONDS if plan else None)[0]
        if lifeline in ready:
            return str(_stop(program, group, grace))
        if ready:
            os.read(signals, 4096)
        if plan and time.monotonic() >= check_at:
            check_at = time.monotonic() + _CHECK_SECONDS
            if excess := confining.excess(plan):
                _kill_descendants()  # First, since a full pipe would hold up the message.
                print(f"\nthe sandbox stopped it: {excess}", file=sys.stderr, flush=True)
                return str(-signal.SIGKILL)
    return str(status)


def _spawn(command: list[str]) -> int:
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    return os.posix_spawnp(command[0], command, os.environ, setsigdef=ignored_by_python)


def _stop(program: int, group: int, grace: float) -> int:
    status = None
    if grace:
        try:
            os.killpg(group, signal.SIGTERM)
        except ProcessLookupError:  # bubblewrap has not yet started it.
            grace = 0
        deadline = time.monotonic() + grace
        while (status := _reap(program)) is None and time.monotonic() < deadline:
            time.sleep(0.005)
    return -signal.SIGKILL if status is None else status


def _reap(program: int) -> int | None:
    while True:
        child, status = os.waitpid(-1, os.WNOHANG)
        if child == program:
            return os.waitstatus_to_exitcode(status)
        if child == 0:
            return None


def _kill_descendants() -> None:
    """Kills our children until there are none. Each one that dies leaves us its own."""
    try:
        while sys.platform == "linux":
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                killed = [child for child in _children() if _kill(child)]
                if not killed:
                    return
                for child in killed:
                    os.waitpid(child, 0)
    except ChildProcessError:
        return


def _kill(child: int) -> bool:
    try:
        os.kill(child, signal.SIGKILL)
    except PermissionError:  # It became another user's, as through sudo.
        return False
    return True


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            children.append(int(name))
    return children


def _restore_locale(lc_ctype: str) -> None:
    """Gives the program the `LC_CTYPE` that was meant for it, which Python may have replaced."""
    if lc_ctype:
        os.environ["LC_CTYPE"] = lc_ctype
    else:
        os.environ.pop("LC_CTYPE", None)


def main() -> None:
    _restore_locale(sys.argv[3])
    plan: Plan = None
    if sys.argv[4]:
        with open(int(sys.argv[4]), "rb") as file:
            plan = marshal.load(file)
    _guard(int(sys.argv[1]), float(sys.argv[2]), plan, sys.argv[5:])
