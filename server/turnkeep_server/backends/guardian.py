"""A small process between the server and a program, which sees that nothing outlives either.

Run as `guardian.py LIFELINE GRACE_SECONDS PROGRAM ARGUMENT...`. When the program exits, or the
server's end of the lifeline closes (as on `kill -9`), every descendant is killed. It starts once
per consult, so it imports as little as it can, and nothing of the server.
"""

import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_RUN = 127


def main(lifeline: int, grace: float, command: list[str]) -> None:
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
        os.write(lifeline, b"%d" % _run(command, lifeline, signals, grace))
    finally:
        _kill_descendants()
        os.killpg(0, signal.SIGKILL)


def _run(command: list[str], lifeline: int, signals: int, grace: float) -> int:
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        program = os.posix_spawn(command[0], command, os.environ, setsigdef=ignored_by_python)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        return _CANNOT_RUN
    while (status := _reap(program)) is None:
        if lifeline in select.select([lifeline, signals], [], [])[0]:
            break
        os.read(signals, 4096)
    if status is None and grace:
        os.killpg(0, signal.SIGTERM)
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
    """Each child that dies leaves us its own children, until there are none."""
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


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
