"""Checks where and how the server is to listen, so that a mistake gets a clear message."""

import errno
import ipaddress
import socket
from dataclasses import dataclass

from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.config.schema import Config


@dataclass(frozen=True, slots=True)
class Addresses:
    grpc: str
    http: str | None
    health: str | None

    @classmethod
    def of(cls, config: Config) -> "Addresses":
        return cls(config.server.listen, config.server.http_listen, config.server.health_listen)


def check_addresses(config: Config) -> None:
    settings = config.server
    is_open = config.auth is None and not settings.allow_unauthenticated
    check_address(settings.listen, loopback_only=is_open)
    if settings.http_listen is not None:
        check_address(settings.http_listen, loopback_only=is_open, setting="--http")
    if settings.health_listen is not None:
        check_address(settings.health_listen, loopback_only=False, setting="server.health_listen")


def check_address(address: str, *, loopback_only: bool, setting: str = "--listen") -> None:
    host, _, port = address.rpartition(":")
    try:
        found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise SetupError(f"Cannot listen on {quoted(address)}: the host is unknown") from None
    if loopback_only and not all(ipaddress.ip_address(each[4][0]).is_loopback for each in found):
        raise SetupError(
            f"Refusing to listen on {address} with no auth: anyone who can reach it could run "
            "agents on your keys. Set up [auth], listen on 127.0.0.1, or waive this with "
            "--allow-unauthenticated."
        )
    failures = [failure for family, *_, place in found if (failure := _try_bind(family, place))]
    if any(failure.errno == errno.EADDRINUSE for failure in failures):
        raise SetupError(
            f"Cannot listen on {address}: the port is in use. Choose one with {setting}."
        )
    if len(failures) == len(found):
        raise SetupError(f"Cannot listen on {address}: {failures[0].strerror}")


def _try_bind(family: int, place: tuple[object, ...]) -> OSError | None:
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(place)
    except OSError as error:
        return error
    return None
