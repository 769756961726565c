"""How the commands reach a running server."""

import os
import re
import ssl
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from turnkeep.client import CallError, TurnkeepError, Unavailable
from turnkeep_server.base.errors import SetupError, quoted

DEFAULT_ADDRESS = "127.0.0.1:50051"


def setting(flags: Namespace, name: str) -> str:
    """A flag, or else its variable."""
    return getattr(flags, name) or os.environ.get(f"TURNKEEP_{name.upper()}", "").strip()


@dataclass(frozen=True)
class Remote:
    address: str
    token: str
    tls: bool | grpc.ChannelCredentials

    @classmethod
    def from_flags(cls, flags: Namespace) -> "Remote":
        address = setting(flags, "server") or DEFAULT_ADDRESS
        if re.match(r"(https?|grpcs?)://", address):
            raise SetupError("--server: give HOST:PORT, with no scheme, and --tls for TLS")
        token = os.environ.get("TURNKEEP_TOKEN", "").removeprefix("\ufeff").strip()
        if not (token.isascii() and token.isprintable()):
            raise SetupError("TURNKEEP_TOKEN: the token has characters that a header cannot carry")
        return cls(address, token, _tls(flags))

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except TurnkeepError as error:
            raise SetupError(self.explanation(error)) from None

    def explanation(self, error: TurnkeepError) -> str:
        code = error.code if isinstance(error, CallError) else None
        silent = isinstance(error, Unavailable) or code is grpc.StatusCode.DEADLINE_EXCEEDED
        if silent and not error.reason:
            return f"no answer from {self.address}: {error}"
        if code is grpc.StatusCode.UNAUTHENTICATED:
            return f"{error} (the token is read from TURNKEEP_TOKEN)"
        return str(error)


def _tls(flags: Namespace) -> bool | grpc.ChannelCredentials:
    authorities, cert, key = (setting(flags, n) for n in ("ca_file", "client_cert", "client_key"))
    if bool(cert) != bool(key):
        raise SetupError("--client-cert and --client-key go together")
    if not (authorities or cert):
        wanted = "true" if flags.tls else setting(flags, "tls").lower()
        if wanted not in ("", "true", "false", "1", "0"):
            raise SetupError(f"TURNKEEP_TLS: {quoted(wanted)} is not true or false")
        return wanted in ("true", "1")
    try:
        contents = [_read_pem(name) if name else None for name in (authorities, key, cert)]
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
    # gRPC would only say that it cannot connect.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authorities:
            context.load_verify_locations(cadata=(contents[0] or b"").decode())
    except (ssl.SSLError, ValueError):
        raise SetupError(f"{authorities} holds no PEM certificate in ASCII or UTF-8") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        problem = "are not a PEM certificate and its unencrypted key"
        raise SetupError(f"{cert} and {key} {problem}") from None
    return grpc.ssl_channel_credentials(*contents)


def _read_pem(name: str) -> bytes:
    """PEM is ASCII. The rest of a file is a comment, or a byte order mark that gRPC refuses."""
    return Path(name).read_bytes().decode("ascii", "ignore").encode()
