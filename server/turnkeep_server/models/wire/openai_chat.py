"""OpenAI Chat Completions, and the servers that copy it."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeep import v1
from turnkeep_server.core.log.messages import Call, Media, Message
from turnkeep_server.models.model import Prompt
from turnkeep_server.models.wire import history, schemas
from turnkeep_server.models.wire.assembly import Assembly, Ending, OpenCall, argument_text
from turnkeep_server.models.wire.failures import parse_error, reported, unavailable
from turnkeep_server.models.wire.format import Format, Json, Target
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import replay

NAME = "openai"
_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-|o)\d")
_ENDINGS = {
    "stop": Ending.NORMAL,
    "length": Ending.CUT,
    "model_length": Ending.CUT,
    "content_filter": Ending.REFUSED,
}
_FAILED = ("error", "network_error", "insufficient_system_resource")


def is_openai(target: Target) -> bool:
    """Whether OpenAI's newer fields are safe: other servers refuse or ignore them."""
    hosts = ("api.openai.com", ".azure.com")
    return target.host.endswith(hosts) or bool(_OPENAI_MODEL.match(target.name))


def output_format(target: Target, prompt: Prompt) -> Json | None:
    schema = schemas.output_schema(prompt.output_schema_json)
    # Other servers constrain every token to the schema, so their models could call no tool.
    if schema.get("type") != "object" or (prompt.tools and not is_openai(target)):
        return None
    return {"name": "output", "schema": schema, "strict": schemas.is_strict(schema)}


def _body(target: Target, prompt: Prompt) -> Json:
    body: Json = {"model": target.name, "stream": True, "stream_options": {"include_usage": True}}
    if prompt.tools:
        functions = [
            {
                "name": wire_name(tool.name),
                "description": tool.description,
                "parameters": schemas.tool_schema(tool.schema_json),
            }
            for tool in prompt.tools
        ]
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    system = {"role": "system", "content": prompt.system}
    messages = [msgspec.json.encode(system)] if prompt.system else []
    turns = history.with_tool_media(prompt.messages, target.full_name, _message, _tool_media)
    body["messages"] = history.array(messages + [encoding for _, encoding in turns])

    if prompt.tools and prompt.tool_choice in ("none", "required"):
        body["tool_choice"] = prompt.tool_choice
    elif prompt.tools and prompt.tool_choice != "auto":
        function = {"name": wire_name(prompt.tool_choice)}
        body["tool_choice"] = {"type": "function", "function": function}
    if prompt.temperature is not None:
        body["temperature"] = prompt.temperature
    if prompt.max_output_tokens is not None:
        key = "max_completion_tokens" if is_openai(target) else "max_tokens"
        body[key] = prompt.max_output_tokens
    if prompt.reasoning_effort:
        body["reasoning_effort"] = prompt.reasoning_effort
    if output := output_format(target, prompt):
        body["response_format"] = {"type": "json_schema", "json_schema": output}
    if prompt.cache_key and is_openai(target):
        body["prompt_cache_key"] = history.cache_key(prompt.cache_key)
    return body


def _message(message: Message, model: str) -> list[Json]:
    if message.role == "user":
        return [_user(history.full_text(message), history.binary_media(message))]
    if message.role == "tool":
        call_id = history.call_id(history.answered(message), message, model)
        return [{"role": "tool", "tool_call_id": call_id, "content": history.result_text(message)}]
    encoding: Json = {"role": "assistant", "content": message.text or None}
    for piece, fields in replay(message, model, NAME):
        if isinstance(piece, Call):
            function = {"name": wire_name(piece.name), "arguments": piece.arguments}
            call = {"id": history.call_id(piece, message, model), "type": "function"}
            encoding.setdefault("tool_calls", []).append({**call, "function": function, **fields})
        else:
            encoding.update(fields)
    return [encoding]


def _tool_media(message: Message, model: str) -> list[Json]:
    return [_user(history.media_caption(message), history.binary_media(message))]


def _user(text: str, attachments: list[Media]) -> Json:
    if not attachments:
        return {"role": "user", "content": text}
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    for media in attachments:
        if media.media_type == history.PDF:
            file = {"filename": media.name or "document.pdf", "file_data": history.data_url(media)}
            parts.append({"type": "file", "file": file})
        else:
            parts.append({"type": "image_url", "image_url": {"url": history.data_url(media)}})
    return {"role": "user", "content": parts}


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Raw = Raw()


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None  # Gemini's thought signature.


class _Piece(Struct, gc=False):
    """Mistral's content is a list of these."""

    text: str = ""
    thinking: list["_Piece"] = []


class _Delta(Struct, gc=False):
    content: str | list[_Piece] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None  # OpenRouter's signed reasoning.
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    message: Any = None  # Some servers' errors have no envelope.


_decode = msgspec.json.Decoder(_Chunk).decode


class _Reader:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._calls = _Calls(assembly)
        self._reasoning_field = ""
        self._details: list[Json] = []
        self._refused = False

    def read(self, frame: bytes) -> None:
        assembly = self._assembly
        chunk = _decode(frame)
        if chunk.error or (chunk.message and not chunk.choices):
            raise reported(parse_error(frame))
        if chunk.usage:
            assembly.usage = _usage(chunk.usage)
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        if choice.error:
            raise reported(choice.error)
        if choice.delta:
            self._read_delta(choice.delta)
        if reason := choice.finish_reason:
            if reason in _FAILED:
                raise unavailable(f"ended its reply with {reason}")
            assembly.ending = _ENDINGS.get(reason, Ending.OTHER)

    def _read_delta(self, delta: _Delta) -> None:
        assembly = self._assembly
        if reasoning := delta.reasoning_content or delta.reasoning:
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            assembly.add_reasoning(reasoning)
        if isinstance(delta.content, str):
            assembly.add_text(delta.content)
        elif delta.content:
            for piece in delta.content:
                assembly.add_reasoning("".join(thought.text for thought in piece.thinking))
                assembly.add_text(piece.text)
        if delta.refusal:
            self._refused = True
            assembly.add_text(delta.refusal)
        if delta.reasoning_details:
            assembly.count(len(msgspec.json.encode(delta.reasoning_details)))
            self._details += delta.reasoning_details
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._calls.read(call)

    def close(self) -> None:
        assembly = self._assembly
        self._calls.drop_echoes()
        if self._refused:
            assembly.ending = Ending.REFUSED
        if self._details:
            assembly.add_part("block").fields = {"reasoning_details": _merged(self._details)}
        elif self._reasoning_field:
            assembly.add_part("block").fields = {self._reasoning_field: assembly.reasoning()}


class _Calls:
    """Sorts deltas into calls, though servers leave out, repeat or delay both id and index."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._by_index: dict[int | None, OpenCall] = {}  # `None` holds the latest.
        self._by_id: dict[tuple[str, int | None], OpenCall] = {}
        self._guessed: list[tuple[OpenCall, OpenCall]] = []

    def read(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        call_id, name = delta.id or "", function.name or ""
        fragment = argument_text(function.arguments)
        call = self._by_id.get((call_id, delta.index)) or self._by_index.get(delta.index)
        if call is None or (call_id and call.id and call_id != call.id):
            call = self._assembly.add_call(call_id, name)
        elif name and call.name and (name != call.name or _is_whole(call)):
            self._guessed.append((call, self._assembly.add_call(call_id, name)))
            call = self._guessed[-1][1]
        call.id, call.name = call.id or call_id, call.name or name
        self._by_index[delta.index] = self._by_index[None] = call
        if call_id:
            self._by_id[call_id, delta.index] = call
        self._assembly.add_arguments(call, fragment)
        if delta.extra_content:
            self._assembly.keep(call.part, {"extra_content": delta.extra_content})

    def drop_echoes(self) -> None:
        """A server that repeats a finished call has not asked for it twice."""
        for first, second in self._guessed:
            repeated = second.id and (second.id, second.arguments) == (first.id, first.arguments)
            if second.name == first.name and (repeated or not second.fragments):
                self._assembly.calls.remove(second)
                self._assembly.parts[:] = [p for p in self._assembly.parts if p is not second.part]


def _is_whole(call: OpenCall) -> bool:
    if not call.fragments or not call.fragments[-1].rstrip().endswith("}"):
        return False
    try:
        msgspec.json.decode(call.arguments, type=Raw)
    except msgspec.DecodeError:
        return False
    return True


def _merged(details: list[Json]) -> list[Json]:
    """Joins the deltas of each block of reasoning, whose signature comes in the last."""
    blocks: list[tuple[Json, str, list[str]]] = []
    for detail in details:
        key = "summary" if detail.get("type") == "reasoning.summary" else "text"
        last = blocks[-1][0] if blocks else {}
        same = all(last.get(field) == detail.get(field) for field in ("type", "index"))
        if not blocks or not same or "data" in detail or last.get("signature"):
            blocks.append(({}, key, []))
        block, _, texts = blocks[-1]
        block.update({k: value for k, value in detail.items() if value or k not in block})
        texts.append(str(detail.get(key) or ""))
    return [{**b, key: "".join(texts)} if key in b else b for b, key, texts in blocks]


def _usage(usage: _Usage) -> v1.Usage:
    sent = usage.prompt_tokens or 0
    return v1.Usage(
        input_tokens=sent,
        # Some servers count reasoning in the total alone.
        output_tokens=max(usage.completion_tokens or 0, (usage.total_tokens or 0) - sent),
        cached_input_tokens=(usage.prompt_tokens_details or _Details()).cached_tokens or 0,
        reasoning_tokens=(usage.completion_tokens_details or _Details()).reasoning_tokens or 0,
    )


FORMAT = Format(
    name=NAME,
    base_url="https://api.openai.com/v1",
    base_url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    headers=lambda key: {"authorization": f"Bearer {key}"} if key else {},
    path=lambda base, model: f"{base}/chat/completions",
    body=_body,
    reader=_Reader,
)
