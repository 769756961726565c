"""Leaves a provider's tokens in the kernel while their stream waits in the merger's line.

It raises the socket's low-water mark, so the server is not even woken. The transport is never
paused: under TLS that would save nothing, and uvloop would drop unread bytes if the peer closed.
A socket that is closed, or has a large pile, becomes readable all the same.
"""

import fcntl
import socket
import termios

import aiohttp

from turnkeep_server.base.limits import KIB
from turnkeep_server.base.merging import merger

PILE_BYTES = 32 * KIB
_NO_BYTES = bytes(4)  # As a C int.


class Valve:
    def __init__(self, connection: aiohttp.connector.Connection | None) -> None:
        self._connection = connection
        self._merger = merger()
        self._socket: socket.socket | None = None

    def shut_if_busy(self) -> None:
        """Call it after each read."""
        # A connection that has gone back to the pool has no transport here.
        transport = self._connection and self._connection.transport
        if transport is None or transport.is_closing() or not self._merger.is_busy():
            return
        if self._socket is None:
            # The loop's own wrapper would make one of these for every call.
            self._socket = socket.socket(fileno=transport.get_extra_info("socket").fileno())
        self._set_mark(PILE_BYTES)
        self._merger.hold(self._open, self._has_bytes)

    def remove(self) -> None:
        if self._socket is not None:
            self._merger.forget(self._open)
            self._open()
            self._socket.detach()  # It is the transport's to close.

    # The descriptor may have been closed and used again. A look or an opening harms no new user.

    def _has_bytes(self) -> bool:
        assert self._socket is not None
        try:
            return fcntl.ioctl(self._socket.fileno(), termios.FIONREAD, _NO_BYTES) != _NO_BYTES
        except OSError:
            return False

    def _open(self) -> None:
        self._set_mark(1)

    def _set_mark(self, size: int) -> None:
        """If the system refuses, the reply is only read in smaller pieces."""
        assert self._socket is not None
        try:  # noqa: SIM105 (this runs for every delta)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
        except OSError:
            pass
