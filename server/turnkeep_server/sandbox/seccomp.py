"""A filter of system calls, which closes the ways out that Landlock does not know of."""

import errno
import socket
import struct

# For each machine: the kernel's name for it, and its column in `_NUMBERS`.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_NUMBERS = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "prlimit64": (302, 261),
}
_REFUSED = (
    (425, 425),  # io_uring_setup, whose operations no filter sees.
    *((248, 217), (249, 218), (250, 219)),  # add_key, request_key, keyctl: the user's keyring.
    *((29, 194), (30, 196), (31, 195)),  # shmget, shmat, shmctl: such as a database's memory.
    *((64, 190), (65, 193), (66, 191), (220, 192)),  # semget, semop, semctl, semtimedop
    *((68, 186), (69, 189), (70, 188), (71, 187)),  # msgget, msgsnd, msgrcv, msgctl
)
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _MACHINE, _ARGUMENTS = 0, 4, 16  # Offsets in `struct seccomp_data`.
_X32_CALLS = 0x40000000
_FAST_OPEN = 0x20000000  # This flag connects with no call of `connect`.
_SOCKET_TYPE = 0xF

Code = list[tuple[int, int, int, int]]  # An operation, its jumps if true and if false, its operand.
_ALLOW: Code = [(_RETURN, 0, 0, 0x7FFF0000)]
_DENY: Code = [(_RETURN, 0, 0, 0x00050000 | errno.EACCES)]


def program(machine: str, *, unix_sockets: bool) -> bytes:
    """Leaves plain TCP, which Landlock restricts, and Unix sockets if it restricts those too."""
    name, column = MACHINES[machine]
    is_tcp = _require(1, [socket.SOCK_STREAM], _SOCKET_TYPE) + _require(2, [0, socket.IPPROTO_TCP])
    is_unix = [(_LOAD, 0, 0, _ARGUMENTS), *_when(socket.AF_UNIX, _ALLOW)] if unix_sockets else []
    # One end of a pair for datagrams could still send to any path.
    is_connected = _require(1, [socket.SOCK_STREAM, socket.SOCK_SEQPACKET], _SOCKET_TYPE)
    checks = {
        "socket": is_unix + _require(0, [socket.AF_INET, socket.AF_INET6]) + is_tcp,
        "socketpair": [] if unix_sockets else is_connected,
        "sendto": _require(3, [0], _FAST_OPEN),
        "sendmsg": _require(2, [0], _FAST_OPEN),
        "sendmmsg": _require(3, [0], _FAST_OPEN),
        "prlimit64": _require(0, [0]),  # Its own limits, and not the server's.
    }
    code = [(_LOAD, 0, 0, _MACHINE), (_IF_EQUAL, 1, 0, name), *_DENY]
    code += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), *_DENY]
    for numbers in _REFUSED:
        code += _when(numbers[column], _DENY)
    for call, check in checks.items():
        code += _when(_NUMBERS[call][column], check + _ALLOW)
    return b"".join(struct.pack("HBBI", *each) for each in code + _ALLOW)


def _when(value: int, then: Code) -> Code:
    return [(_IF_EQUAL, 0, len(then), value), *then]


def _require(argument: int, values: list[int], mask: int = 0xFFFFFFFF) -> Code:
    """Denies the call unless the argument, under the mask, is one of the values."""
    tests = [(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [(_LOAD, 0, 0, _ARGUMENTS + 8 * argument), (_AND, 0, 0, mask), *tests, *_DENY]
