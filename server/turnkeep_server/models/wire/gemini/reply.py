"""Reads a stream in Gemini's format."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeep import v1
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire.arguments import argument_text
from turnkeep_server.models.wire.assembly import Assembly, Ending, OpenCall, Pause
from turnkeep_server.models.wire.failures import malformed, reported
from turnkeep_server.models.wire.format import Json
from turnkeep_server.models.wire.gemini.grounding import Grounding, searches_of, sources_of
from turnkeep_server.models.wire.gemini.partial_arguments import PartialArgument, PartialArguments

_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
    *("ESCALATION", "PUP_LIMITED_DISABLED", "MODEL_ARMOR"),
)
_MALFORMED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL")
_ENDINGS = {"STOP": Ending.NORMAL, "MAX_TOKENS": Ending.CUT, "CONTINUATION": Ending.CUT}


class _FunctionCall(Struct, gc=False, rename="camel"):
    id: str | None = None
    name: str | None = None
    args: Raw = Raw()
    partial_args: list[PartialArgument] | None = None
    will_continue: bool | None = None


class _Part(Struct, gc=False, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _FunctionCall | None = None
    tool_call: Json | None = None  # The provider's own search, and its result.
    tool_response: Json | None = None


class _Content(Struct, gc=False):
    parts: list[_Part] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    grounding_metadata: Grounding | None = None


class _Usage(Struct, gc=False, rename="camel"):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0


class _Feedback(Struct, gc=False, rename="camel"):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Chunk(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class Reader:
    def __init__(self, assembly: Assembly, quirks: Quirks) -> None:
        self._assembly = assembly
        self._in_plain_text = False
        self._usage = _Usage()
        self._quirks = quirks
        self._start = assembly.text_length()
        self._streamed: tuple[OpenCall, PartialArguments] | None = None
        self._grounding = Grounding()
        self._token = ""

    def read(self, frame: bytes) -> None:
        assembly = self._assembly
        chunk = _decode(frame)
        if chunk.error:
            raise reported(chunk.error)
        self._usage = chunk.usage_metadata or self._usage
        if (feedback := chunk.prompt_feedback) and feedback.block_reason:
            assembly.ending, assembly.refuses_input = Ending.REFUSED, True
            assembly.stop_detail = feedback.block_reason_message or feedback.block_reason
        if not chunk.candidates:
            return
        candidate = chunk.candidates[0]
        if candidate.content:
            for part in candidate.content.parts or ():
                self._read_part(part)
        self._token = candidate.continuation_token or self._token
        if grounding := candidate.grounding_metadata:
            assembly.count(len(msgspec.json.encode(grounding)))
            self._grounding.extend(grounding)
        if (reason := candidate.finish_reason) and reason != "FINISH_REASON_UNSPECIFIED":
            if reason in _MALFORMED:
                raise malformed(f"ended its reply with {reason}")
            otherwise = Ending.REFUSED if reason in _REFUSALS else Ending.OTHER
            assembly.ending = _ENDINGS.get(reason, otherwise)
            assembly.stop_detail = candidate.finish_message or reason
            if reason == "CONTINUATION" and self._token:
                assembly.pause = Pause(self._token)

    def _read_part(self, part: _Part) -> None:
        assembly = self._assembly
        signature, text = part.thought_signature, part.text or ""
        if function := part.function_call:
            self._read_call(function)
        elif part.tool_call or part.tool_response:
            block = {"toolCall": part.tool_call, "toolResponse": part.tool_response}
            assembly.keep(assembly.add_part("block"), {k: v for k, v in block.items() if v})
            self._in_plain_text = False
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
            signed = assembly.calls[-1].part if function and assembly.calls else assembly.parts[-1]
            assembly.keep(signed, {"thoughtSignature": signature})
        if signature or function or (text and not part.thought):
            self._in_plain_text = not (signature or function)

    def _read_call(self, function: _FunctionCall) -> None:
        """Vertex can stream a call: its name first, then its arguments, then an empty part."""
        assembly = self._assembly
        if function.name or self._streamed is None:
            self._end_call()
            whole = argument_text(function.args)
            if not (function.name or whole or function.partial_args) and assembly.calls:
                return  # The end of a call that had ended already.
            call = assembly.add_call(function.id or "", function.name or "")
            if whole not in ("", "{}") or not (function.will_continue or function.partial_args):
                assembly.add_arguments(call, whole)
                return
            self._streamed = (call, PartialArguments())
            assembly.add_arguments(call, "{")
        call, arguments = self._streamed
        for piece in function.partial_args or ():
            assembly.add_arguments(call, arguments.add(piece))
        if not function.will_continue and not arguments.is_in_a_string:
            self._end_call()

    def _end_call(self) -> None:
        """A call that stops in the middle of a string stays cut short, and so never runs."""
        if self._streamed and not self._streamed[1].is_in_a_string:
            self._assembly.set_arguments(self._streamed[0], self._streamed[1].whole())
        self._streamed = None

    def close(self) -> None:
        assembly, usage = self._assembly, self._usage
        if assembly.ending is Ending.NORMAL:
            self._end_call()
        if self._grounding.grounding_chunks:
            for source in sources_of(self._grounding, assembly.text(), self._start):
                assembly.cite(source)
        assembly.usage.MergeFrom(
            v1.Usage(
                input_tokens=usage.prompt_token_count + usage.tool_use_prompt_token_count,
                output_tokens=usage.candidates_token_count + usage.thoughts_token_count,
                cached_input_tokens=usage.cached_content_token_count,
                reasoning_tokens=usage.thoughts_token_count,
                web_searches=searches_of(self._grounding, self._quirks.bills_each_search),
            )
        )
