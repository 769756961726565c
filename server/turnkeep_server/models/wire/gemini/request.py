"""Writes a request in Gemini's format."""

import functools
import itertools
import operator

from turnkeep_server.core.log.conversation.messages import Call, Message
from turnkeep_server.models.model import Prompt
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire import history, schemas
from turnkeep_server.models.wire.format import Json, Target
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import replay

NAME = "gemini"
_SIGNATURE = "thoughtSignature"
_UNSIGNED = "skip_thought_signature_validator"  # Google's stand-in, for calls it did not make.
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 16_384}
_LARGEST_BUDGET = 24_576


def request_body(target: Target, prompt: Prompt) -> Json:
    quirks = target.quirks
    body: Json = {}
    if prompt.tools:
        functions = [
            {
                "name": wire_name(tool.name),
                "description": tool.description,
                "parametersJsonSchema": schemas.tool_schema(tool.schema_json),
            }
            for tool in prompt.tools
        ]
        body["tools"] = [{"functionDeclarations": functions}]
    searches = prompt.web_search and prompt.tool_choice != "none"
    if searches:
        body.setdefault("tools", []).append({"googleSearch": {}})
    if prompt.system:
        body["systemInstruction"] = {"parts": [{"text": prompt.system}]}
    parts_of = functools.partial(_parts, quirks)
    turns = history.with_tool_media(prompt.messages, target.full_name, parts_of, _tool_media)
    body["contents"] = history.array(
        b'{"role":"%b","parts":[%b]}'
        % (b"model" if role == "assistant" else b"user", b",".join([parts for _, parts in run]))
        for role, run in itertools.groupby(turns, operator.itemgetter(0))
    )
    if prompt.tools and (config := _tool_config(quirks, prompt, searches)):
        body["toolConfig"] = config
    if config := _generation_config(quirks, prompt):
        body["generationConfig"] = config
    if target.continuation:
        body["continuationToken"] = target.continuation
    return body


def _tool_config(quirks: Quirks, prompt: Prompt, searches: bool) -> Json:
    calling: Json = {}
    if prompt.tool_choice != "auto":
        calling["mode"] = "NONE" if prompt.tool_choice == "none" else "ANY"
    if prompt.tool_choice not in ("auto", "none", "required"):
        calling["allowedFunctionNames"] = [wire_name(prompt.tool_choice)]
    if quirks.takes("streamFunctionCallArguments"):
        calling["streamFunctionCallArguments"] = True
    config: Json = {"functionCallingConfig": calling} if calling else {}
    if searches and quirks.takes("includeServerSideToolInvocations"):
        config["includeServerSideToolInvocations"] = True  # Or search cannot go with functions.
    return config


def _generation_config(quirks: Quirks, prompt: Prompt) -> Json:
    config: Json = {}
    if prompt.temperature is not None:
        config["temperature"] = prompt.temperature
    if prompt.max_output_tokens is not None:
        config["maxOutputTokens"] = prompt.max_output_tokens
    effort = prompt.reasoning_effort
    if effort or quirks.reasons_by_default:
        thinking: Json = {"includeThoughts": effort != "none"}
        if effort and quirks.thinks_by_budget:
            thinking["thinkingBudget"] = _BUDGETS.get(effort, _LARGEST_BUDGET)
        elif effort:
            thinking["thinkingLevel"] = effort.upper()
        config["thinkingConfig"] = thinking
    schema = schemas.output_schema(prompt.output_schema_json)
    if schema and (quirks.schema_with_tools or not (prompt.tools or prompt.web_search)):
        config |= {"responseMimeType": "application/json", "responseJsonSchema": schema}
    return config


def _parts(quirks: Quirks, message: Message, model: str) -> list[Json]:
    if message.role == "assistant":
        return _model_parts(quirks, message, model)
    text = history.full_text(message)
    if message.role == "user":
        return _media(message) + ([{"text": text}] if text else [])
    response = {"error" if message.is_error else "output": text}
    named = _named(history.answered(message), message, model)
    return [{"functionResponse": {**named, "response": response}}]


def _model_parts(quirks: Quirks, message: Message, model: str) -> list[Json]:
    parts: list[Json] = []
    # Gemini 3 and later want a signature on a reply's first call.
    stand_in = {_SIGNATURE: _UNSIGNED} if quirks.signed_calls else {}
    for piece, fields in replay(message, model, NAME):
        if piece is None:
            parts.append(fields)
        elif isinstance(piece, Call):
            call = {**_named(piece, message, model), "args": history.arguments_object(piece)}
            parts.append({"functionCall": call, **stand_in, **fields})
            stand_in = {}
        elif piece or fields:
            parts.append({"text": piece, **fields})
    return parts


def _named(call: Call, message: Message, model: str) -> Json:
    call_id = history.own_id(call, message, model)
    return {"name": wire_name(call.name)} | ({"id": call_id} if call_id else {})


def _tool_media(message: Message, model: str) -> list[Json]:
    return [{"text": history.media_caption(message)}, *_media(message)]


def _media(message: Message) -> list[Json]:
    return [
        {"inlineData": {"mimeType": media.media_type, "data": history.base64_of(media)}}
        for media in history.binary_media(message)
    ]
