"""Writes a request in the Chat Completions format."""

import base64
import functools
import hashlib
import re

import msgspec

from turnkeep_server.core.log.conversation.messages import Call, Media, Message
from turnkeep_server.models.model import Prompt
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire import history, schemas
from turnkeep_server.models.wire.closed_schemas import closed
from turnkeep_server.models.wire.format import Json, Target
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import replay

NAME = "openai"
_SHORT_ID = re.compile(r"[a-zA-Z0-9]{9}")
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def output_format(quirks: Quirks, prompt: Prompt) -> Json | None:
    schema = schemas.output_schema(prompt.output_schema_json)
    if not schema or (prompt.tools and not quirks.schema_with_tools):
        return None
    strict = closed(schema, all_required=True)
    if (strict or schema).get("type") != "object":
        return None
    return {"name": "output", "schema": strict or schema, "strict": bool(strict)}


def request_body(target: Target, prompt: Prompt) -> Json:
    quirks = target.quirks
    body: Json = {"model": target.name, "stream": True}
    if quirks.takes("stream_options"):
        body["stream_options"] = {"include_usage": True}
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
    if prompt.web_search and prompt.tool_choice != "none":
        if quirks.search == "openrouter":
            body.setdefault("tools", []).append({"type": "openrouter:web_search"})
        else:
            body["web_search_options"] = {}
    body["messages"] = history.array(_messages(target, prompt))

    if prompt.tools and prompt.tool_choice in ("none", "required"):
        body["tool_choice"] = prompt.tool_choice
    elif prompt.tools and prompt.tool_choice != "auto":
        function = {"name": wire_name(prompt.tool_choice)}
        body["tool_choice"] = {"type": "function", "function": function}
    if prompt.temperature is not None:
        body["temperature"] = prompt.temperature
    if prompt.max_output_tokens is not None:
        body[quirks.max_tokens_field] = prompt.max_output_tokens
    if prompt.reasoning_effort:
        body["reasoning_effort"] = prompt.reasoning_effort
    if output := output_format(quirks, prompt):
        body["response_format"] = {"type": quirks.output_format}
        if quirks.output_format == "json_schema":
            body["response_format"]["json_schema"] = output
    if prompt.cache_key and quirks.takes("prompt_cache_key"):
        body["prompt_cache_key"] = history.cache_key(prompt.cache_key)
    return body


def _messages(target: Target, prompt: Prompt) -> list[bytes]:
    quirks = target.quirks
    system = {"role": "system", "content": prompt.system}
    messages = [msgspec.json.encode(system)] if prompt.system else []
    encode = functools.partial(_message, quirks)
    variant = f"{quirks.short_call_ids:d}{quirks.reasoning_on_calls:d}"
    turns = history.with_tool_media(prompt.messages, target.full_name, encode, _tool_media, variant)
    messages += (encoding for _, encoding in turns)
    if quirks.cache_marks and quirks.takes("cache_control"):
        # One breakpoint ends what sessions share, and one follows the conversation's end.
        for index in (0, -1) if prompt.system.strip() else (-1,):
            messages[index] = _with_breakpoint(messages[index])
    return messages


def _with_breakpoint(encoding: bytes) -> bytes:
    message = msgspec.json.decode(encoding)
    content = message["content"]
    if isinstance(content, list):
        content[-1] |= _BREAKPOINT
    elif content and content.strip():
        message["content"] = [{"type": "text", "text": content, **_BREAKPOINT}]
    return msgspec.json.encode(message)


def _message(quirks: Quirks, message: Message, model: str) -> list[Json]:
    if message.role == "user":
        return [_user(history.full_text(message), history.binary_media(message))]
    if message.role == "tool":
        call_id = _call_id(quirks, history.answered(message), message, model)
        return [{"role": "tool", "tool_call_id": call_id, "content": history.result_text(message)}]
    encoding: Json = {"role": "assistant", "content": message.text or None}
    for piece, fields in replay(message, model, NAME):
        if isinstance(piece, Call):
            function = {"name": wire_name(piece.name), "arguments": piece.arguments}
            call = {"id": _call_id(quirks, piece, message, model), "type": "function"}
            encoding.setdefault("tool_calls", []).append({**call, "function": function, **fields})
        else:
            encoding.update(fields)
    if message.calls and quirks.reasoning_on_calls:
        encoding.setdefault("reasoning_content", "")
    return [encoding]


def _call_id(quirks: Quirks, call: Call, message: Message, model: str) -> str:
    call_id = history.call_id(call, message, model)
    if not quirks.short_call_ids or _SHORT_ID.fullmatch(call_id):
        return call_id
    return base64.b32encode(hashlib.sha256(call.id.encode()).digest())[:9].decode()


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
