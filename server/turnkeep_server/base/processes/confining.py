"""Starts a program in its confinement. The guardian imports this, so it too imports little.

`plan` is a `launcher.Confinement`, as a dictionary.
"""

from __future__ import annotations

import _socket
import ctypes
import fcntl
import os
import resource
import struct
import sys

TYPE_CHECKING = False  # Importing `typing` would take as long as all the rest.
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import Any
else:
    import _signal as signal

_NS_GET_USERNS = 0xB701
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_RULE, _PORT_RULE, _CONNECT_TCP = 1, 2, 2
_READ_FILES_AND_FOLDERS = 0b1100
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_FILTER = 22, 38, 2
_CAPABILITY_VERSION = 0x20080522
_THREADS_PER_PROCESS = 16
_CANNOT_RUN = 127


def start(plan: dict[str, Any], command: list[str]) -> tuple[int, int]:
    """The program's id, and the process group to ask to stop: 0 is the guardian's own."""
    if plan["door"] is not None:
        os.set_inheritable(plan["door"], False)
    if not plan["bubblewrap"]:
        return _forked(lambda: _become(plan, command)), 0
    (info, tell), (wait, go) = os.pipe(), os.pipe()
    os.set_inheritable(tell, True)
    os.set_inheritable(wait, True)
    pipes = ["--info-fd", str(tell), "--block-fd", str(wait)]
    program = _forked(lambda: _become(plan, [*plan["bubblewrap"], *pipes, "--", *command]))
    os.close(tell)
    os.close(wait)
    with open(info, "rb") as told:
        first = int(told.read().partition(b'"child-pid":')[2].partition(b",")[0] or 0)
    wants_door = first and plan["door"] is not None
    if wants_door and os.waitpid(_forked(lambda: _open_door(plan, first)), 0)[1]:
        os.kill(program, signal.SIGKILL)
    else:
        os.close(go)
    return program, first


def excess(plan: dict[str, Any]) -> str:
    """Which limit the guardian's descendants are over, if any.

    The kernel has no limit on a tree of processes that an ordinary user can set.
    """
    family, pages = _children(os.getpid()), 0
    for process in family:
        if len(family) > plan["processes"]:
            return f"it ran over {plan['processes']:,} processes (sandbox.max_processes)"
        family += _children(process)
        if sizes := _words(f"/proc/{process}/statm"):
            pages += int(sizes[1]) - int(sizes[2])  # Resident, less what files back.
    if pages * resource.getpagesize() > plan["memory_bytes"]:
        return f"it used over {plan['memory_bytes'] >> 20:,} MiB (sandbox.max_memory_mib)"
    return ""


def _children(process: int) -> list[int]:
    try:
        threads = os.listdir(tasks := f"/proc/{process}/task")
    except OSError:
        return []
    return [int(child) for each in threads for child in _words(f"{tasks}/{each}/children")]


def _words(path: str) -> list[bytes]:
    try:
        with open(path, "rb") as file:
            return file.read().split()
    except OSError:  # The process has just ended.
        return []


def _forked(work: Callable[[], None]) -> int:
    if child := os.fork():
        return child
    status = _CANNOT_RUN
    try:
        work()
        status = 0
    except OSError as error:
        print(f"cannot start it in the sandbox: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)


def _become(plan: dict[str, Any], command: list[str]) -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, plan["file_bytes"])
    # This holds a flood of forks until `excess` sees it. It counts all of the user's threads.
    threads_now = int(_words("/proc/loadavg")[3].partition(b"/")[2])
    _lower(resource.RLIMIT_NPROC, threads_now + max(plan["processes"], 256) * _THREADS_PER_PROCESS)
    if plan["landlock"]:
        os.get_exec_path()  # `execvp` calls this, which imports a module that will be out of reach.
        _restrict(plan["landlock"], plan["port"])
    os.execvp(command[0], command)


def _lower(kind: int, limit: int) -> None:
    limit = min([limit, *(each for each in resource.getrlimit(kind) if each >= 0)])
    resource.setrlimit(kind, (limit, limit))


def _open_door(plan: dict[str, Any], inside: int) -> None:
    """Listens in the sandbox's own network, and hands that socket to the server."""
    network = os.open(f"/proc/{inside}/ns/net", os.O_RDONLY)
    _call("setns", fcntl.ioctl(network, _NS_GET_USERNS), 0)
    _call("setns", network, 0)
    listener = _socket.socket()
    listener.bind(("", plan["port"]))
    listener.listen(128)
    handed = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener.fileno()))
    _socket.socket(fileno=plan["door"]).sendmsg([b"."], [handed])


def _restrict(rules: dict[str, Any], port: int) -> None:
    handled = struct.pack("QQQ", *rules["handled"])
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for path, access in [*rules["paths"], (f"/proc/{os.getpid()}", _READ_FILES_AND_FOLDERS)]:
        try:
            beneath = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:  # What cannot be opened stays out of reach.
            continue
        _call("syscall", _ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", access, beneath), 0)
        os.close(beneath)
    if port:
        _call("syscall", _ADD_RULE, ruleset, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0)
    # Without new privileges, not even root gets its capabilities back from `exec`.
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    code = ctypes.create_string_buffer(rules["seccomp"])
    program = struct.pack("HP", len(rules["seccomp"]) // 8, ctypes.addressof(code))
    _call("prctl", _PR_SET_SECCOMP, _SECCOMP_FILTER, program, 0, 0)


def _call(function: str, *arguments: int | bytes) -> int:
    wide = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*wide)
    if result < 0:
        raise OSError(number := ctypes.get_errno(), f"{function}: {os.strerror(number)}")
    return result
