"""Gemini's streamGenerateContent."""

import itertools
import operator
import re
import urllib.parse
from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeep import v1
from turnkeep_server.core.log.messages import Call, Message
from turnkeep_server.models.model import Prompt
from turnkeep_server.models.wire import history, schemas
from turnkeep_server.models.wire.assembly import Assembly, Ending, argument_text
from turnkeep_server.models.wire.failures import malformed, reported
from turnkeep_server.models.wire.format import Format, Json, Target
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import replay

NAME = "gemini"
_SIGNATURE = "thoughtSignature"
_UNSIGNED = "skip_thought_signature_validator"  # Google's stand-in, for calls it did not make.
_BEFORE_3 = re.compile(r"gemini-[12]\.")
_THINKS = re.compile(r"gemini-(2\.5|[3-9])")
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 16_384}
_LARGEST_BUDGET = 24_576
_LEVELS = {"none": "MINIMAL", "max": "XHIGH"}
_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
    *("ESCALATION", "PUP_LIMITED_DISABLED", "MODEL_ARMOR"),
)
_MALFORMED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL")
_ENDINGS = {"STOP": Ending.NORMAL, "MAX_TOKENS": Ending.CUT, "CONTINUATION": Ending.CUT}


def _path(base: str, model: str) -> str:
    version = "" if re.search(r"/v1(alpha|beta)?\d?(/|$)", base) else "/v1beta"
    name = urllib.parse.quote(model.removeprefix("models/"), safe="")
    return f"{base}{version}/models/{name}:streamGenerateContent"


def _body(target: Target, prompt: Prompt) -> Json:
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
    if prompt.system:
        body["systemInstruction"] = {"parts": [{"text": prompt.system}]}
    turns = history.with_tool_media(prompt.messages, target.full_name, _parts, _tool_media)
    body["contents"] = history.array(
        b'{"role":"%b","parts":[%b]}'
        % (b"model" if role == "assistant" else b"user", b",".join([parts for _, parts in run]))
        for role, run in itertools.groupby(turns, operator.itemgetter(0))
    )
    if prompt.tools and prompt.tool_choice != "auto":
        choice: Json = {"mode": "NONE" if prompt.tool_choice == "none" else "ANY"}
        if prompt.tool_choice not in ("none", "required"):
            choice["allowedFunctionNames"] = [wire_name(prompt.tool_choice)]
        body["toolConfig"] = {"functionCallingConfig": choice}
    if config := _generation_config(target, prompt):
        body["generationConfig"] = config
    return body


def _generation_config(target: Target, prompt: Prompt) -> Json:
    config: Json = {}
    before_3 = _BEFORE_3.search(target.name)
    if prompt.temperature is not None:
        config["temperature"] = prompt.temperature
    if prompt.max_output_tokens is not None:
        config["maxOutputTokens"] = prompt.max_output_tokens
    effort = prompt.reasoning_effort
    if effort or _THINKS.search(target.name):
        thinking: Json = {"includeThoughts": effort != "none"}
        if effort and before_3:
            thinking["thinkingBudget"] = _BUDGETS.get(effort, _LARGEST_BUDGET)
        elif effort:
            thinking["thinkingLevel"] = _LEVELS.get(effort, effort.upper())
        config["thinkingConfig"] = thinking
    schema = schemas.output_schema(prompt.output_schema_json)
    if schema and not (before_3 and prompt.tools):
        config |= {"responseMimeType": "application/json", "responseJsonSchema": schema}
    return config


def _parts(message: Message, model: str) -> list[Json]:
    if message.role == "assistant":
        return _model_parts(message, model)
    text = history.full_text(message)
    if message.role == "user":
        return _media(message) + ([{"text": text}] if text else [])
    response = {"error" if message.is_error else "output": text}
    named = _named(history.answered(message), message, model)
    return [{"functionResponse": {**named, "response": response}}]


def _model_parts(message: Message, model: str) -> list[Json]:
    parts: list[Json] = []
    # Gemini 3 and later want a signature on a reply's first call.
    stand_in = {} if _BEFORE_3.search(model) else {_SIGNATURE: _UNSIGNED}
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


class _FunctionCall(Struct, gc=False):
    id: str | None = None
    name: str | None = None
    args: Raw = Raw()


class _Part(Struct, gc=False, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _FunctionCall | None = None


class _Content(Struct, gc=False):
    parts: list[_Part] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None


class _Usage(Struct, gc=False, rename="camel"):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0


class _Feedback(Struct, gc=False, rename="camel"):
    block_reason: str | None = None


class _Chunk(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class _Reader:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._in_plain_text = False
        self._usage = _Usage()

    def read(self, frame: bytes) -> None:
        assembly = self._assembly
        chunk = _decode(frame)
        if chunk.error:
            raise reported(chunk.error)
        self._usage = chunk.usage_metadata or self._usage
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            assembly.ending = Ending.REFUSED
        if not chunk.candidates:
            return
        candidate = chunk.candidates[0]
        if candidate.content:
            for part in candidate.content.parts or ():
                self._read_part(part)
        if (reason := candidate.finish_reason) and reason != "FINISH_REASON_UNSPECIFIED":
            if reason in _MALFORMED:
                raise malformed(f"ended its reply with {reason}")
            otherwise = Ending.REFUSED if reason in _REFUSALS else Ending.OTHER
            assembly.ending = _ENDINGS.get(reason, otherwise)

    def _read_part(self, part: _Part) -> None:
        assembly = self._assembly
        signature, text = part.thought_signature, part.text or ""
        if function := part.function_call:
            call = assembly.add_call(function.id or "", function.name or "")
            assembly.add_arguments(call, argument_text(function.args))
        elif part.thought:
            assembly.add_reasoning(text)
            if signature:
                assembly.keep(assembly.add_part("block"), {"text": text, "thought": True})
        elif text or signature:
            # A signature belongs to its own part, which must not merge with its neighbours.
            if signature or not self._in_plain_text:
                assembly.add_part("text")
            assembly.add_text(text)
        if signature:
            assembly.keep(assembly.parts[-1], {_SIGNATURE: signature})
        if signature or function or (text and not part.thought):
            self._in_plain_text = not (signature or function)

    def close(self) -> None:
        usage = self._usage
        self._assembly.usage = v1.Usage(
            input_tokens=usage.prompt_token_count + usage.tool_use_prompt_token_count,
            output_tokens=usage.candidates_token_count + usage.thoughts_token_count,
            cached_input_tokens=usage.cached_content_token_count,
            reasoning_tokens=usage.thoughts_token_count,
        )


FORMAT = Format(
    name=NAME,
    base_url="https://generativelanguage.googleapis.com",
    base_url_variable="GOOGLE_GEMINI_BASE_URL",
    key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),  # Google's own order.
    headers=lambda key: {"x-goog-api-key": key} if key else {},
    path=_path,
    query="alt=sse",
    body=_body,
    reader=_Reader,
)
