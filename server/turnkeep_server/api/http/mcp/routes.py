"""Answers each of MCP's messages."""

from collections.abc import Awaitable
from importlib.metadata import version
from typing import Any

import msgspec

from turnkeep import v1
from turnkeep_server.api.http import jsonrpc
from turnkeep_server.api.http.exchange import JSON, Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.jsonrpc import Fault, Json, Message, Responder
from turnkeep_server.api.http.mcp import forms, revisions, tools
from turnkeep_server.api.http.mcp.call import Place, ToolCall, come_back
from turnkeep_server.api.http.mcp.revisions import CURRENT, EARLIER, Client, Meta
from turnkeep_server.api.http.naming import config_for, session_named
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, invalid, quoted, too_large

_SERVER = {"name": "turnkeep", "version": version("turnkeep")}
_CAPABILITIES: Json = {"tools": {}}
_CACHING = {"ttlMs": 60_000, "cacheScope": "private"}  # The agents depend on the token.


class Params(msgspec.Struct, rename="camel"):
    """Those of every method that is served."""

    meta: Meta = msgspec.field(name="_meta", default_factory=Meta)
    protocol_version: str = ""
    capabilities: dict[str, Any] = {}
    request_id: str | int | None = None
    name: str | None = None
    arguments: dict[str, Any] | None = None
    request_state: str | None = None
    input_responses: dict[str, forms.Filled] | None = None


async def serve(exchange: Exchange, gateway: Gateway) -> None:
    responder = Responder(exchange)
    try:
        if exchange.path.rstrip("/") != "/mcp":
            raise Fault(jsonrpc.INVALID_REQUEST, "MCP is served at /mcp", 404)
        if exchange.method == "POST":
            await _receive(gateway, responder, await responder.read(gateway))
        else:
            await _resume(gateway, responder)
    except Refusal as refusal:
        await responder.fail(jsonrpc.fault_of(refusal))
    except Fault as fault:
        await responder.fail(fault)


async def _receive(gateway: Gateway, responder: Responder, message: Message) -> None:
    exchange = responder.exchange
    if message.id is None or not message.method:
        try:
            await _take_note(gateway, revisions.earlier_client(exchange), message)
        except Refusal as refusal:  # Only the status tells the sender of these that it failed.
            fault = jsonrpc.fault_of(refusal)
            fault.status = max(fault.status, 400)
            raise fault from None
        return await exchange.respond(202, b"", JSON)
    params = await message.take(Params)
    if message.method == "initialize" and params.meta.version is None:
        exchange.response_headers["mcp-session-id"] = revisions.new_connection(params.capabilities)
        revision = params.protocol_version if params.protocol_version in EARLIER else EARLIER[0]
        return await responder.succeed(
            {"protocolVersion": revision, "capabilities": _CAPABILITIES, "serverInfo": _SERVER}
        )
    name = params.name if message.method == "tools/call" else None
    client = revisions.client_of(exchange, message, params.meta, name)
    result: Json | None
    match message.method, client.is_current:
        case "server/discover", True:
            result = {"supportedVersions": [CURRENT, *EARLIER], "capabilities": _CAPABILITIES}
            result |= _CACHING
        case "ping", False:
            result = {}
        case "tools/list", is_current:
            result = {"tools": await tools.listed(gateway), **(_CACHING if is_current else {})}
        case "tools/call", _:
            result = await _call(gateway, responder, client, params)
        case method, is_current:
            text = f"this server has no method {quoted(method)}"
            # To an earlier client, 404 means that its session id is no longer good.
            raise Fault(jsonrpc.METHOD_NOT_FOUND, text, 404 if is_current else 200)
    if result is not None and client.is_current:
        about = {"io.modelcontextprotocol/serverInfo": _SERVER}
        result = {"resultType": "complete", "_meta": about, **result}
    return await _finish(responder, result)


async def _take_note(gateway: Gateway, client: Client, message: Message) -> None:
    """Of a notification, or of an earlier client's answer to a form."""
    if not message.method:
        await forms.submit(gateway, str(message.id), await message.take(forms.Filled))
    elif message.method == "notifications/cancelled":
        key = client.key_for((await message.take(Params)).request_id)
        reason = "its MCP call was cancelled"
        await gateway.call(v1.InterruptRequest(turn_request_id=f"mcp {key}", reason=reason))


async def _resume(gateway: Gateway, responder: Responder) -> None:
    await gateway.identity()
    exchange = responder.exchange
    if exchange.method != "GET" or "last-event-id" not in exchange.headers:
        raise jsonrpc.only_post()
    place = Place.of(exchange.headers["last-event-id"])
    responder.id = place.call_id
    await responder.stream.keep_alive()  # The client reads nothing but a stream here.
    call = ToolCall(gateway, responder, revisions.earlier_client(exchange), place.progress_token)
    await _finish(responder, await call.rejoin(place.session_id, place.turn_id))


def _finish(responder: Responder, result: Json | None) -> Awaitable[None]:
    return responder.stream.end() if result is None else responder.succeed(result)


async def _call(
    gateway: Gateway, responder: Responder, client: Client, params: Params
) -> Json | None:
    if not params.name:
        raise invalid("params.name", "is required")
    key = params.meta.request_id or params.request_state
    if not key and client.is_current:
        # Nothing in a first call tells it from its own repeat, so it must start nothing.
        return come_back(revisions.new_key())
    key = key or client.key_for(responder.id)
    answers = params.input_responses or {}
    if len(answers) > limits.RESULTS_PER_REQUEST:
        raise too_large("inputResponses", len(answers), limits.RESULTS_PER_REQUEST, "entries")
    for form, filled in answers.items():
        await forms.submit(gateway, form, filled)
    call = ToolCall(gateway, responder, client, params.meta.progress_token, key)
    try:
        return await (await _begin(gateway, call, client, params, key))
    except msgspec.ValidationError as error:
        return tools.failure(f"The arguments are wrong: {str(error)[:300]}")
    except Refusal as refusal:
        is_unknown_tool = refusal.reason == v1.ERROR_REASON_UNKNOWN_AGENT
        if is_unknown_tool or not jsonrpc.is_about_the_request(refusal):
            raise
        return tools.failure(str(refusal))


async def _begin(
    gateway: Gateway, call: ToolCall, client: Client, params: Params, key: str
) -> Awaitable[Json | None]:
    """Gives the wait for the result, which holds no copy of the task."""
    arguments = msgspec.convert(params.arguments or {}, tools.Arguments)
    params.arguments = None
    session = session_named(arguments.session_key or "")
    if arguments.session_key and not arguments.task:
        found = await gateway.call(v1.StatusRequest(**session))
        return call.rejoin(found.session.session_id, "")
    request = v1.RunStreamRequest(
        task=arguments.task,
        config=config_for(params.name or ""),
        merge_config=True,
        request_id=f"mcp {key}",
        skip_deltas=True,
        # Closing the stream is how a current client cancels. One with its own id means to return.
        abort_on_cancel=client.is_current and not params.meta.request_id,
        **session,
    )
    return call.run(request)
