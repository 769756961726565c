"""The endpoints under /v1/responses."""

import re
from collections.abc import Awaitable, Mapping

import msgspec

from turnkeep import v1
from turnkeep_server.api.http.decoding import decoded
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.openai import errors, ids, logs, response_bodies
from turnkeep_server.api.http.openai.asks import OWN_LABELS
from turnkeep_server.api.http.openai.errors import Failure
from turnkeep_server.api.http.openai.output import Json
from turnkeep_server.api.http.openai.reading import Reading
from turnkeep_server.api.http.openai.sending import Sending
from turnkeep_server.api.http.reads import status
from turnkeep_server.api.http.sse import EventStream
from turnkeep_server.base.errors import Refusal, forget_frames, invalid

_UNCHANGING = {
    "object": "response",
    "top_p": 1,
    "top_logprobs": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "max_tool_calls": None,
    "truncation": "auto",
    "prompt_cache_key": None,
}
# The protocol has no event for a response that was cancelled.
_LAST_EVENTS = {"completed": "response.completed", "failed": "response.failed"}


async def create(exchange: Exchange, gateway: Gateway) -> None:
    ask = await decoded(await gateway.body(), response_bodies.read)
    body = ask.body
    assert isinstance(body, response_bodies.Body)
    settings = _settings(ask.config, body.metadata, ask.user_id) | {
        "instructions": body.instructions or None,
        "previous_response_id": ask.previous_id or None,
        "background": body.background,
        "store": body.store is not False,
        "service_tier": body.service_tier,
    }
    reading = Reading(gateway, is_json=bool(ask.config.output_schema_json))
    sending = Sending(exchange, gateway, ask, reading)
    if body.stream:
        await _stream(exchange, reading, settings, sending.send())
        return
    await sending.send(to_the_end=not body.background)
    if reading.result and reading.status == "failed" and not body.background:
        raise errors.of_turn(reading.result.error)  # Or its empty text would pass for an answer.
    await exchange.respond_json(200, _response(reading, settings))


async def retrieve(exchange: Exchange, gateway: Gateway, text: str) -> None:
    response_id, session = await _find(gateway, text)
    settings = _settings(session.config, session.labels, session.user_id)
    if exchange.query.get("stream", "").lower() != "true":
        await (reading := Reading(gateway)).replay(response_id)
        await exchange.respond_json(200, _response(reading, settings))
        return
    if not re.fullmatch(r"-?[0-9]{1,18}", after := exchange.query.get("starting_after", "-1")):
        raise invalid("starting_after", "must be the sequence_number of an event")
    reading = Reading(gateway, starting_after=int(after))

    async def read() -> None:
        await reading.replay(response_id)
        await reading.follow(deltas=True)

    await _stream(exchange, reading, settings, read())


async def cancel(exchange: Exchange, gateway: Gateway, text: str) -> None:
    response_id, session = await _find(gateway, text)
    interrupt = v1.InterruptRequest(
        session_id=session.session_id,
        turn_id=response_id.turn_id,
        reason="its response was cancelled",
    )
    await gateway.call(interrupt)
    await (reading := Reading(gateway)).replay(response_id)
    settings = _settings(session.config, session.labels, session.user_id)
    await exchange.respond_json(200, _response(reading, settings))


async def delete(exchange: Exchange, gateway: Gateway, text: str) -> None:
    response_id, session = await _find(gateway, text)
    await Reading(gateway).replay(response_id)
    is_alone = await logs.turn_ids(gateway, session) == {response_id.turn_id}
    if not (is_alone or exchange.query.get("session") == "true"):
        problem = "its session has other turns, and is deleted only whole; add ?session=true"
        raise Failure(409, "session_has_other_turns", problem)
    await gateway.call(v1.ReleaseSessionRequest(session_id=session.session_id))
    await exchange.respond_json(200, {"id": text, "object": "response", "deleted": True})


async def _find(gateway: Gateway, text: str) -> tuple[ids.ResponseId, v1.Session]:
    await gateway.identity()
    response_id = ids.parse(text)
    session = await status(gateway, response_id.session_id)
    if response_id.opening > session.last_sequence:
        raise ids.not_found()
    return response_id, session


async def _stream(
    exchange: Exchange, reading: Reading, settings: Json, reading_all: Awaitable[None]
) -> None:
    stream, output = EventStream(exchange), reading.output

    def flush() -> Awaitable[None]:
        events, output.events = output.events, []
        return stream.send_all([(event, event["type"]) for event in events])

    async def listen(is_heartbeat: bool) -> None:
        if not exchange.has_started:
            response = _response(reading, settings)
            output.emit("response.created", response=response)
            output.emit("response.in_progress", response=response)
            await flush()
        elif is_heartbeat:
            await stream.keep_alive()
        elif output.events:
            await flush()

    reading.listener = listen
    try:
        await reading_all
        kind = _LAST_EVENTS.get(reading.status, "response.incomplete")
        output.emit(kind, response=_response(reading, settings))
    except (Refusal, Failure) as cause:
        if not exchange.has_started:
            raise
        forget_frames(cause)
        error = (errors.of_refusal(cause) if isinstance(cause, Refusal) else cause).body()
        # It repeats the last number, from which to rejoin. The SDKs raise only for `error`.
        place = {"type": "error", "sequence_number": output.last_number}
        output.events.append({**error, **place, "error": error})
    finally:
        reading.listener = None  # They hold each other.
    with exchange.holding_writes():
        await flush()
    await stream.end()


def _settings(config: v1.AgentConfig, labels: Mapping[str, str], user_id: str) -> Json:
    choice: object = config.tool_choice or "auto"
    if choice not in ("auto", "none", "required"):
        choice = {"type": "function", "name": choice}
    output: Json = {"type": "text"}
    if schema := config.output_schema_json:
        output = {"type": "json_schema", "name": "output", "schema": _raw(schema)}
    return _UNCHANGING | {
        "model": config.agent_id or "default",
        "temperature": config.temperature if config.HasField("temperature") else None,
        "max_output_tokens": config.max_output_tokens or None,
        "reasoning": {"effort": config.reasoning_effort or None, "summary": None},
        "tools": [_function(tool) for tool in config.client_tools if not tool.queue],
        "tool_choice": choice,
        "parallel_tool_calls": not any(tool.sequential for tool in config.client_tools),
        "text": {"format": output},
        "metadata": {key: labels[key] for key in labels if not key.startswith(OWN_LABELS)},
        "safety_identifier": user_id or None,
        "store": True,
    }


def _function(tool: v1.ToolSpec) -> Json:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": _raw(tool.input_schema_json or "{}"),
        "strict": True,
    }


def _raw(json: str) -> msgspec.Raw:
    """On one line, since a line break would end an event."""
    return msgspec.Raw(msgspec.json.format(json, indent=-1))


def _response(reading: Reading, settings: Json) -> Json:
    response = {
        "id": str(reading.id),
        "created_at": reading.opening.time.seconds,
        "completed_at": reading.ended_at if reading.status == "completed" else None,
        "status": reading.status,
        "output": list(reading.output.items),
        "error": None,
        "incomplete_details": {"reason": reading.cut_short_by} if reading.cut_short_by else None,
        "usage": _usage(reading.usage) if reading.has_ended else None,
        "instructions": reading.opening.user_message.instructions or None,
        **settings,
    }
    if reading.result and reading.status == "failed":
        failure = errors.of_turn(reading.result.error)
        code = "invalid_prompt" if failure.status == 400 else "server_error"
        response["error"] = {"code": code, "type": failure.code, "message": failure.message}
    return response


def _usage(usage: v1.Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_input_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
