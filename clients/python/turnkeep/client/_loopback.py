"""Tells when a gRPC target is this machine, which a proxy could not reach."""

import ipaddress
import os
import re
import socket

_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")  # Those that gRPC reads.
_SCHEME = re.compile(r"(dns|ipv4|ipv6):(//[^/]*/|/)?(?!\d+$)")
_PORT = re.compile(r"\[(.*)\](?::\w+)?|([^:]*):\w+")


def must_bypass_proxy(target: str) -> bool:
    if not any(map(os.environ.get, _PROXY_VARIABLES)):
        return False  # So no name is looked up.
    if scheme := _SCHEME.match(target):
        target = target[scheme.end() :]
    return all(_is_loopback(_host(address)) for address in target.split(","))


def _host(address: str) -> str:
    found = _PORT.fullmatch(address)
    return (found[1] or found[2] or "" if found else address).lower().removesuffix(".")


def _is_loopback(host: str) -> bool:
    if host == "localhost" or host.endswith(".localhost"):
        return True
    try:
        addresses = [ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host, None)]
    except (OSError, ValueError):  # The proxy may know a name that this machine does not.
        return False
    unmapped = (getattr(each, "ipv4_mapped", None) or each for each in addresses)
    return all(each.is_loopback or each.is_unspecified for each in unmapped)
