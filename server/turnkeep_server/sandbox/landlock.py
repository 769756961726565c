"""Confinement where namespaces are refused: the kernel denies what a program is not shown."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from turnkeep_server.base.processes.launcher import LandlockRules
from turnkeep_server.sandbox import seccomp
from turnkeep_server.sandbox.view import View, is_within

OLDEST_VERSION = 4  # Linux 6.7, the first to restrict connections.

_CREATE_RULESET, _ASK_VERSION = 444, 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_TRUNCATE, _DEVICE_IOCTL, _REACH_SOCKET = 1 << 14, 1 << 15, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL | _REACH_SOCKET
_BIND_AND_CONNECT = _ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
# The versions that first had each.
_IOCTLS, _SCOPES, _SOCKET_PATHS = 5, 6, 9

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Not all of /proc, which has every process's command line. The first process gets its own entry.
_ABOUT_THE_MACHINE = (
    *("/proc/cpuinfo", "/proc/filesystems", "/proc/loadavg", "/proc/meminfo", "/proc/stat"),
    *("/proc/sys/vm", "/proc/uptime", "/proc/version", "/sys/devices/system/cpu"),
)


def version() -> int:
    """Of the kernel's Landlock. Below 1 if it has none."""
    if sys.platform != "linux" or os.uname().machine not in seccomp.MACHINES:
        return 0
    import ctypes  # A server that confines nothing need not hold it.

    call = map(ctypes.c_long, (_CREATE_RULESET, 0, 0, _ASK_VERSION))
    return int(ctypes.CDLL(None).syscall(*call))


def left_open(version: int) -> str:
    signals = "" if version >= _SCOPES else " signal the server's user's processes,"
    return (
        f"A program can{signals} see whether a path outside exists, change the mode and times of"
        " the server's user's files, and reach other hosts on the one port number of its proxy."
    )


def rules(view: View, version: int) -> LandlockRules:
    everything = (_DEVICE_IOCTL - 1) | (_DEVICE_IOCTL if version >= _IOCTLS else 0)
    everything |= _REACH_SOCKET if version >= _SOCKET_PATHS else 0
    wanted = {Path(path): _READ for path in _ABOUT_THE_MACHINE}
    wanted |= {Path(path): everything for path in _DEVICES}
    wanted |= {path: everything if writes else _READ for path, writes in view.shown.items()}
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= _SCOPES else 0
    return LandlockRules(
        handled=(everything, _BIND_AND_CONNECT, scopes),
        paths=[rule for path in wanted for rule in _around(view.hidden, path, wanted[path])],
        seccomp=seccomp.program(os.uname().machine, unix_sockets=version >= _SOCKET_PATHS),
    )


def _around(hidden: list[Path], path: Path, access: int) -> Iterator[tuple[str, int]]:
    """A rule covers all beneath it, so a folder with something hidden is given piece by piece."""
    beneath = [each for each in hidden if is_within(each, [path])]
    if not beneath:
        yield str(path), access if os.path.isdir(path) else access & _OF_FILES
    elif path not in beneath and os.access(path, os.R_OK):
        if not any(each.is_dir() for each in beneath):
            yield str(path), _READ_FOLDER
        for child in path.iterdir():
            if not child.is_symlink():
                yield from _around(beneath, child, access)
