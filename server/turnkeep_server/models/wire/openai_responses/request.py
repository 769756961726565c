"""Writes a request in OpenAI's Responses format."""

import msgspec

from turnkeep_server.core.log.conversation.messages import Call, Media, Message
from turnkeep_server.models.model import Prompt
from turnkeep_server.models.wire import history, schemas
from turnkeep_server.models.wire.format import Json, Target
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import replay
from turnkeep_server.models.wire.openai_chat.request import output_format

NAME = "openai-responses"
_LEAST_OUTPUT_TOKENS = 16


def request_body(target: Target, prompt: Prompt) -> Json:
    quirks = target.quirks
    body: Json = {"model": target.name, "stream": True, "store": False}
    if quirks.takes("include"):
        body["include"] = ["reasoning.encrypted_content"]
    if prompt.tools:
        body["tools"] = [
            {
                "type": "function",
                "name": wire_name(tool.name),
                "description": tool.description,
                "parameters": schemas.tool_schema(tool.schema_json),
                "strict": False,  # Left out, it would make optional arguments required.
            }
            for tool in prompt.tools
        ]
    if prompt.web_search:
        body.setdefault("tools", []).append({"type": "web_search"})
    items = [history.encoded(message, target.full_name, _items) for message in prompt.messages]
    if prompt.system and quirks.system_as_input:
        system = {"type": "message", "role": "system", "content": prompt.system}
        items.insert(0, msgspec.json.encode(system))
    elif prompt.system:
        body["instructions"] = prompt.system
    body["input"] = history.array(items)

    if "tools" in body and prompt.tool_choice in ("none", "required"):
        body["tool_choice"] = prompt.tool_choice
    elif prompt.tools and prompt.tool_choice != "auto":
        body["tool_choice"] = {"type": "function", "name": wire_name(prompt.tool_choice)}
    if prompt.temperature is not None:
        body["temperature"] = prompt.temperature
    if prompt.max_output_tokens is not None:
        body["max_output_tokens"] = max(prompt.max_output_tokens, _LEAST_OUTPUT_TOKENS)
    if effort := prompt.reasoning_effort:
        body["reasoning"] = {"effort": effort}
        if effort != "none" and quirks.takes("summary"):
            body["reasoning"]["summary"] = "auto"
    if output := output_format(quirks, prompt):
        body["text"] = {"format": {"type": "json_schema", **output}}
    if prompt.cache_key and quirks.takes("prompt_cache_key"):
        body["prompt_cache_key"] = history.cache_key(prompt.cache_key)
    return body


def _items(message: Message, model: str) -> list[Json]:
    if message.role == "assistant":
        return _output_items(message, model)
    text = history.result_text(message)
    content: str | list[Json] = text
    if media := history.binary_media(message):
        content = [{"type": "input_text", "text": text}] if text else []
        content += map(_media, media)
    if message.role == "user":
        return [{"type": "message", "role": "user", "content": content}]
    call_id = history.call_id(history.answered(message), message, model)
    return [{"type": "function_call_output", "call_id": call_id, "output": content}]


def _output_items(message: Message, model: str) -> list[Json]:
    items: list[Json] = []
    for piece, fields in replay(message, model, NAME):
        if piece is None:
            items.append(fields)
        elif isinstance(piece, Call):
            call = {"type": "function_call", "call_id": history.call_id(piece, message, model)}
            call |= {"name": wire_name(piece.name), "arguments": piece.arguments}
            items.append(call | fields)
        elif piece:
            content = [{"type": "output_text", "text": piece, "annotations": []}]
            head = {"type": "message", "role": "assistant", "status": "completed"}
            items.append({**head, "content": content, **fields})
    while items and items[-1]["type"] == "reasoning":  # Refused without the item that it led to.
        items.pop()
    return items


def _media(media: Media) -> Json:
    url = history.data_url(media)
    if media.media_type == history.PDF:
        return {"type": "input_file", "filename": media.name or "document.pdf", "file_data": url}
    return {"type": "input_image", "image_url": url, "detail": "auto"}
