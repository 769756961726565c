"""Tells MCP's two kinds of client apart.

Since 2026-07-28 each request says its own revision and capabilities. Before that a client said
them once, in `initialize`, and sent back the session id that it was given.
"""

import secrets
from dataclasses import dataclass
from typing import Any

import msgspec

from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.jsonrpc import INVALID_PARAMS, Fault, Message
from turnkeep_server.sessions.request_ids import fingerprint

CURRENT = "2026-07-28"
EARLIER = ("2025-11-25", "2025-06-18", "2025-03-26")

_HEADER_MISMATCH = -32020
_UNSUPPORTED_VERSION = -32022
_VERSION = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_SHOWS_FORMS = "forms-"  # Starts the session id of an earlier client that does.


class Meta(msgspec.Struct):
    version: str | None = msgspec.field(name=_VERSION, default=None)
    capabilities: dict[str, Any] | None = msgspec.field(name=_CAPABILITIES, default=None)
    progress_token: str | int | None = msgspec.field(name="progressToken", default=None)
    request_id: str = msgspec.field(name="turnkeep/requestId", default="")


@dataclass(frozen=True, slots=True)
class Client:
    revision: str
    shows_forms: bool
    connection: str = ""  # An earlier client's `Mcp-Session-Id`, which names no session of ours.

    @property
    def is_current(self) -> bool:
        return self.revision == CURRENT

    @property
    def resumes_streams(self) -> bool:
        """Those before it cannot read an event that has an id and no data."""
        return self.revision == EARLIER[0]

    def key_for(self, call_id: str | int | None) -> str:
        """An earlier client never uses an id twice with one session id, except to repeat itself."""
        return fingerprint(self.connection, repr(call_id)).hex() if self.connection else new_key()


def new_key() -> str:
    return secrets.token_hex(16)


def new_connection(capabilities: dict[str, Any]) -> str:
    return (_SHOWS_FORMS if _shows_forms(capabilities) else "") + new_key()


def earlier_client(exchange: Exchange) -> Client:
    connection = exchange.headers.get("mcp-session-id", "")
    revision = exchange.headers.get("mcp-protocol-version", EARLIER[-1])
    return Client(revision, connection.startswith(_SHOWS_FORMS), connection)


def client_of(exchange: Exchange, message: Message, meta: Meta, name: str | None) -> Client:
    """Raises the fault that the specification gives for a request whose envelope is wrong."""
    if meta.version is None and (client := earlier_client(exchange)).revision in EARLIER:
        return client
    if meta.version is None or meta.capabilities is None:
        raise Fault(INVALID_PARAMS, f"params._meta needs {_VERSION} and {_CAPABILITIES}", 400)
    # A gateway may have routed or allowed the request by these, so they must tell the truth.
    mirrored = {"mcp-protocol-version": meta.version, "mcp-method": message.method}
    for header, value in (mirrored | ({"mcp-name": name} if name else {})).items():
        if [_plain(sent) for field, sent in exchange.fields if field == header] != [value]:
            raise Fault(_HEADER_MISMATCH, f"the header {header} must repeat the body, once", 400)
    if meta.version != CURRENT:
        versions = {"supported": [CURRENT, *EARLIER], "requested": meta.version}
        raise Fault(_UNSUPPORTED_VERSION, "this revision is not served in this form", 400, versions)
    return Client(CURRENT, _shows_forms(meta.capabilities))


def _plain(header: str) -> str | None:
    header = header.strip()
    if not (header.startswith("=?base64?") and header.endswith("?=")):
        return header
    try:
        return msgspec.convert(header.removeprefix("=?base64?")[:-2], bytes).decode()
    except ValueError:
        return None


def _shows_forms(capabilities: dict[str, Any]) -> bool:
    modes = capabilities.get("elicitation")
    return isinstance(modes, dict) and (not modes or "form" in modes)
