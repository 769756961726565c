"""Writes a request in Anthropic's Messages format."""

import itertools

import msgspec

from turnkeep_server.core.log.conversation.messages import Call, Message
from turnkeep_server.models.model import Prompt
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire import history, schemas
from turnkeep_server.models.wire.closed_schemas import closed
from turnkeep_server.models.wire.format import Json, Target
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import replay

NAME = "anthropic"
_BREAKPOINT = {"type": "ephemeral"}
_BLANK = {"type": "text", "text": "(blank)"}  # White space alone is refused.
_DEFAULT_MAX_TOKENS = 32_000  # The field is required. This is for a model whose limit is unknown.
_ANSWER_TOKENS = 16_000
_LEAST_BUDGET = 1024
_BUDGETS = {
    "minimal": _LEAST_BUDGET,
    "low": 2048,
    "medium": 8192,
    "high": 16_000,
    "xhigh": 32_000,
    "max": 48_000,
}
_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def request_body(target: Target, prompt: Prompt) -> Json:
    quirks = target.quirks
    body: Json = {"model": target.name, "stream": True}
    eager = {"eager_input_streaming": True} if quirks.takes("eager_input_streaming") else {}
    tools: list[Json] = [
        {
            "name": wire_name(tool.name),
            "description": tool.description,
            "input_schema": schemas.tool_schema(tool.schema_json),
            **eager,
        }
        for tool in prompt.tools
    ]
    if prompt.web_search:
        tools.append(dict(_SEARCH))
    if tools:
        body["tools"] = tools
    # One breakpoint ends what sessions share; the top-level one follows the conversation's end.
    mark = {"cache_control": _BREAKPOINT} if quirks.takes("cache_control") else {}
    if prompt.system.strip():
        body["system"] = [{"type": "text", "text": prompt.system, **mark}]
    elif tools:
        tools[-1] |= mark
    encoded = [(_role(m), history.encoded(m, target.full_name, _blocks)) for m in prompt.messages]
    passing = next((at for at, each in enumerate(prompt.messages) if each.is_passing), 0)
    if passing and mark:  # A third ends what the next turn will share with this one.
        speaker, blocks = encoded[passing - 1]
        encoded[passing - 1] = speaker, _marked(blocks, mark)
    body["messages"] = history.array(
        b'{"role":"%b","content":[%b]}' % (role, b",".join([blocks for _, blocks in messages]))
        for role, messages in itertools.groupby(encoded, lambda each: each[0])
    )
    body |= mark
    body["max_tokens"] = prompt.max_output_tokens or quirks.output_tokens or _DEFAULT_MAX_TOKENS

    choice = prompt.tool_choice if tools else "auto"
    if choice in ("none", "required"):
        body["tool_choice"] = {"type": "none" if choice == "none" else "any"}
    elif choice != "auto":
        body["tool_choice"] = {"type": "tool", "name": wire_name(choice)}
    thinks = _set_thinking(body, quirks, prompt, forced=choice not in ("auto", "none"))
    if prompt.temperature is not None and not thinks:
        body["temperature"] = min(prompt.temperature, 1.0)
    schema = closed(schemas.output_schema(prompt.output_schema_json), all_required=False)
    if schema and not prompt.web_search:  # Citations cannot go with a format.
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    return body


def _set_thinking(body: Json, quirks: Quirks, prompt: Prompt, forced: bool) -> bool:
    """Returns whether it asked for thinking, which goes with no temperature or forced tool."""
    effort = prompt.reasoning_effort
    if effort == "none":
        body["thinking"] = {"type": quirks.thinking_off}
    if effort in ("", "none"):
        return False
    if not quirks.thinks_by_budget:
        body["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        thinking: Json = {"type": "adaptive", "display": "summarized"}
    else:
        if not (prompt.max_output_tokens or quirks.output_tokens):
            body["max_tokens"] = max(_DEFAULT_MAX_TOKENS, _BUDGETS[effort] + _ANSWER_TOKENS)
        budget = min(_BUDGETS[effort], body["max_tokens"] * 3 // 4)
        if budget < _LEAST_BUDGET:
            return False
        thinking = {"type": "enabled", "budget_tokens": budget}
    if not forced:
        body["thinking"] = thinking
    return not forced


def _marked(encoded: bytes, mark: Json) -> bytes:
    *blocks, last = msgspec.json.decode(b"[%b]" % encoded)
    if last["type"] in ("thinking", "redacted_thinking"):  # These take no breakpoint.
        return encoded
    return msgspec.json.encode([*blocks, last | mark])[1:-1]


def _role(message: Message) -> bytes:
    return b"assistant" if message.role == "assistant" else b"user"


def _blocks(message: Message, model: str) -> list[Json]:
    if message.role == "assistant":
        return _assistant_blocks(message, model) or [_BLANK]
    blocks: list[Json] = []
    for media in history.binary_media(message):
        source = {"type": "base64", "media_type": media.media_type}
        source["data"] = history.base64_of(media)
        kind = "document" if media.media_type == history.PDF else "image"
        title = {"title": media.name} if kind == "document" and media.name else {}
        blocks.append({"type": kind, "source": source, **title})
    if (text := history.full_text(message)).strip():
        blocks.append({"type": "text", "text": text})
    if message.role == "user":
        return blocks or [_BLANK]
    call_id = history.call_id(history.answered(message), message, model)
    result: Json = {"type": "tool_result", "tool_use_id": call_id, "content": blocks}
    if message.is_error:
        result |= {"content": blocks or [_BLANK], "is_error": True}
    return [result]


def _assistant_blocks(message: Message, model: str) -> list[Json]:
    blocks: list[Json] = []
    for piece, fields in replay(message, model, NAME):
        if piece is None:
            blocks.append(fields)
        elif isinstance(piece, Call):
            use = {"type": "tool_use", "id": history.call_id(piece, message, model)}
            arguments = history.arguments_object(piece)
            blocks.append({**use, "name": wire_name(piece.name), "input": arguments})
        elif piece.strip():
            blocks.append({"type": "text", "text": piece, **fields})
    while blocks and blocks[-1]["type"].endswith("thinking"):  # Refused as a message's last block.
        blocks.pop()
    return blocks
