"""Which hosts, and which of their addresses, the proxy lets a confined program reach."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from turnkeep_server.config.sandbox import host_and_ports

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# The proxy's. Not 127.0.0.1, so that NO_PROXY can name it and still send that one to the proxy.
ADDRESS = "127.0.0.2"
_METADATA = ("fd00:ec2::254", "100.100.100.200")  # Clouds' services that are not link-local.
_LISTENING = "0A"


class Hosts:
    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = [host_and_ports(entry) for entry in entries]

    def matching(self, host: str, port: int) -> list[str]:
        host = host.lower().removesuffix(".")
        return [name for name, ports in self._entries if port in ports and fnmatchcase(host, name)]

    def may_resolve_to(self, host: str, port: int, address: Address) -> bool:
        """Whoever owns a name chooses its address, so the inner ones take a more exact entry."""
        names = self.matching(host, port)
        if str(address) in names:
            return True
        if address.is_link_local or address.is_multicast or str(address) in _METADATA:
            return False
        if address.is_loopback or address.is_unspecified:
            return any("*" not in name for name in names)
        return any(address.is_global or name != "*" for name in names)

    @property
    def names_loopback(self) -> bool:
        return any(name in ("localhost", "127.0.0.1", "::1") for name, _ in self._entries)


def address_of(text: str) -> Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def is_the_servers(address: Address, port: int) -> bool:
    """Whether this process listens there: for gRPC, HTTP, health, metrics or another sandbox."""
    try:
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as trial:
            trial.bind((str(address), 0))
    except OSError:
        return False  # It is another machine's address.
    listeners = set()
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        for row in map(str.split, table.read_text().splitlines()):
            if row[3] == _LISTENING and row[1].endswith(f":{port:04X}"):
                listeners.add(f"socket:[{row[9]}]")
    for descriptor in os.listdir("/proc/self/fd") if listeners else ():
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}") in listeners:
                return True
    return False
