"""Holds the ports on which the children listen, each with a socket of its own.

Linux spreads connections over the sockets that listen with SO_REUSEPORT. Ours never listen, so they
get none. They settle what port 0 means, and keep other servers out while no child listens.
"""

import errno
import socket
from contextlib import ExitStack

from turnkeep_server.api.listening import Addresses, check_addresses
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.schema import Config


def hold_ports(config: Config, stack: ExitStack) -> Addresses:
    check_addresses(config)
    wanted = Addresses.of(config)
    return Addresses(
        _hold(wanted.grpc, stack),
        wanted.http and _hold(wanted.http, stack),
        wanted.health and _hold(wanted.health, stack),
    )


def _hold(address: str, stack: ExitStack) -> str:
    """Returns the address with the port that it got."""
    host, _, written = address.rpartition(":")
    port = int(written)
    found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    for family, _, _, _, (ip, _, *scope) in dict.fromkeys(found):
        try:
            holder = stack.enter_context(socket.socket(family))
            _bind_alone(holder, (ip, port, *scope))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise SetupError(f"Cannot listen on {address}: the port is in use.") from None
            continue  # Such as localhost's ::1, on a machine without IPv6.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        port = holder.getsockname()[1]
    return f"{host}:{port}"


def _bind_alone(holder: socket.socket, place: tuple[object, ...]) -> None:
    try:
        holder.bind(place)
    except OSError:
        # An earlier server's closed connections may linger. Left on, this would let others bind.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(place)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
