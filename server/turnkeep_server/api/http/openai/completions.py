"""The endpoint /v1/chat/completions, which gives a response's items as one message."""

from turnkeep import v1
from turnkeep_server.api.http.decoding import decoded
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.openai import chat_bodies, errors
from turnkeep_server.api.http.openai.asks import BETWEEN_TEXTS
from turnkeep_server.api.http.openai.errors import Failure
from turnkeep_server.api.http.openai.ids import ResponseId
from turnkeep_server.api.http.openai.output import Json
from turnkeep_server.api.http.openai.reading import Reading
from turnkeep_server.api.http.openai.sending import Sending
from turnkeep_server.api.http.sse import EventStream
from turnkeep_server.base.errors import forget_frames

_BROKEN_OFF = "broken off"  # Any status but `in_progress` stops a reading.
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}


async def create(exchange: Exchange, gateway: Gateway) -> None:
    ask = await decoded(await gateway.body(), chat_bodies.read)
    body = ask.body
    assert isinstance(body, chat_bodies.Body)
    reading = Reading(gateway, is_json=bool(ask.config.output_schema_json), shows_approvals=False)
    sending, model = Sending(exchange, gateway, ask, reading), body.model or "default"
    if body.stream:
        await _Chunks(exchange, reading, model).stream(sending, body.stream_options.include_usage)
        return
    await sending.send(is_completion=True)
    items = reading.output.items
    texts = [item["content"][0]["text"] for item in items if item["type"] == "message"]
    message: Json = {"role": "assistant", "content": BETWEEN_TEXTS.join(texts), "refusal": None}
    if calls := _calls(reading):
        message |= {"tool_calls": calls, "content": message["content"] or None}
    choice = {"index": 0, "message": message, "finish_reason": _finish(reading), "logprobs": None}
    completion = _heading(reading, model, "chat.completion")
    completion |= {"choices": [choice], "usage": _usage(reading.usage)}
    await exchange.respond_json(200, completion)


class _Chunks:
    def __init__(self, exchange: Exchange, reading: Reading, model: str) -> None:
        self._exchange = exchange
        self._stream = EventStream(exchange)
        self._reading = reading
        self._model = model
        self._heading: Json = {}
        self._last_item = ""

    async def stream(self, sending: Sending, with_usage: bool) -> None:
        reading = self._reading
        reading.listener = self._listen
        try:
            await sending.send(is_completion=True)
            finish = _finish(reading)
        except Failure as failure:
            if not self._exchange.has_started:
                raise
            forget_frames(failure)
            await self._stream.send({"error": failure.body()})
            await self._stream.end()
            return
        finally:
            reading.listener = None  # They hold each other.
        calls = [call | {"index": index} for index, call in enumerate(_calls(reading))]
        last = [self._chunk({"tool_calls": calls})] if calls else []
        last.append(self._chunk({}, finish))
        if with_usage:
            last.append(self._heading | {"choices": [], "usage": _usage(reading.usage)})
        await self._stream.send_all((chunk, "") for chunk in last)
        await self._stream.end(says_done=True)

    async def _listen(self, is_heartbeat: bool) -> None:
        output = self._reading.output
        if not self._heading:
            self._heading = _heading(self._reading, self._model, "chat.completion.chunk")
            await self._stream.send(self._chunk({"role": "assistant", "content": ""}))
        if output.took_back_text:
            self._reading.status = _BROKEN_OFF
            return
        events, output.events = output.events, []
        if is_heartbeat:
            await self._stream.keep_alive()
        for event in events:
            if event["type"] == "response.output_text.delta":
                gap = "" if self._last_item in ("", event["item_id"]) else BETWEEN_TEXTS
                self._last_item = event["item_id"]
                await self._stream.send(self._chunk({"content": gap + event["delta"]}))

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        return self._heading | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _heading(reading: Reading, model: str, kind: str) -> Json:
    turn = ResponseId(reading.id.session_id, reading.id.turn_id)
    created = reading.opening.time.seconds
    return {"id": str(turn), "object": kind, "created": created, "model": model}


def _calls(reading: Reading) -> list[Json]:
    return [
        {
            "id": item["call_id"],
            "type": "function",
            "function": {"name": item["name"], "arguments": item["arguments"]},
        }
        for item in reading.output.items
        if item["type"] == "function_call"
    ]


def _finish(reading: Reading) -> str:
    """The `finish_reason`. It raises `Failure` if the turn has no answer."""
    if reading.result and reading.status == "failed":
        raise errors.of_turn(reading.result.error)
    if reading.status == _BROKEN_OFF:
        text = "the model's reply was begun again, and this protocol cannot take text back"
        raise Failure(502, "draft_discarded", text)
    if reading.status == "cancelled":
        raise Failure(409, "turn_interrupted", "the turn was interrupted before it had an answer")
    return "tool_calls" if _calls(reading) else _FINISH_REASONS.get(reading.cut_short_by, "stop")


def _usage(usage: v1.Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_input_tokens},
        "completion_tokens": usage.output_tokens,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
