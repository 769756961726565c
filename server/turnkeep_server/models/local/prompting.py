"""Turns a prompt into plain chat messages, and finds the tool calls in the answer.

Tools are described, called and answered in the `<tool_call>` convention, inside the messages' text.
So they work with any chat template, including those that know nothing of tools.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence

import msgspec

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.conversation.messages import Call, Media, Message
from turnkeep_server.core.log.conversation.replies import RequestedCall
from turnkeep_server.models.local.protocol import Request
from turnkeep_server.models.model import ModelError, Prompt, ToolDefinition

DEFAULT_OUTPUT_TOKENS = 1024
# Small models wander at the temperature of 1 that the engine would take.
DEFAULT_TEMPERATURE = 0.2
# Far over any context window that runs here; the engine would take gigabytes to find that out.
PROMPT_CHARACTERS = 1 * limits.MIB

_Schema = dict[str, object] | bool

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_TEXT_RULE = "/([^<]|<[^t]|<t[^o])(?s:.*)/"  # Whatever does not start like a call.
_NAME = re.compile(r'"name"\s*:\s*("(?:[^"\\]|\\["\\])+")')


def request_for(prompt: Prompt, *, knows_tools: bool) -> Request:
    """A model not trained on tools is shown examples, and held to the real tools' schemas."""
    tools = () if prompt.tool_choice == "none" else prompt.tools
    is_coached = bool(tools) and not knows_tools
    system = [prompt.system]
    if tools:
        system.append(_tool_instructions(prompt))
    if prompt.output_schema_json:
        system.append(f"Answer with JSON that matches this schema: {prompt.output_schema_json}")
    turns = [("system", [part for part in system if part])] if any(system) else []
    for message in (*(_demonstration() if is_coached else ()), *prompt.messages):
        # Some templates insist that user and assistant take turns.
        role = "assistant" if message.role == "assistant" else "user"
        if not turns or turns[-1][0] != role:
            turns.append((role, []))
        turns[-1][1].append(_content(message))
    messages = [{"role": role, "content": "\n\n".join(parts)} for role, parts in turns]
    if sum(len(message["content"]) for message in messages) > PROMPT_CHARACTERS:
        raise ModelError(
            v1.ERROR_REASON_CONTEXT_OVERFLOW,
            f"the conversation is over an embedded model's {PROMPT_CHARACTERS:,} characters",
        )
    return Request(
        messages,
        max_tokens=prompt.max_output_tokens or DEFAULT_OUTPUT_TOKENS,
        temperature=DEFAULT_TEMPERATURE if prompt.temperature is None else prompt.temperature,
        grammar=_grammar(prompt, tools, is_coached, _json_rule),
        loose_grammar=_grammar(prompt, tools, is_coached, _loose_json_rule),
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _call_start(name: str) -> str:
    return f'{_OPEN}\n{{"name": {_quoted(name)}, "arguments": '


_CALL_END = f"}}\n{_CLOSE}"


def _tool_instructions(prompt: Prompt) -> str:
    listing = "\n".join(
        f'{{"name": {_quoted(tool.name)}, "description": {_quoted(tool.description)},'
        f' "parameters": {msgspec.json.format(tool.schema_json, indent=-1)}}}'
        for tool in prompt.tools
    )
    example = _call_start("tool_name") + '{"argument": "value"}' + _CALL_END
    return (
        f"You can use these tools:\n<tools>\n{listing}\n</tools>\n\n"
        f"If a tool helps, call it in this form, then answer from its response:\n{example}"
    )


def _demonstration() -> Iterator[Message]:
    """Small models pass over instructions, but they do continue a pattern."""
    yield Message("user", "What is the largest ocean?")
    yield Message("assistant", "The largest ocean is the Pacific.")
    for question, name, arguments, result, answer in (
        ("Where is parcel 7?", "track_parcel", '{"id": 7}', "In Lima", "Parcel 7 is in Lima."),
        ("How old is Ann?", "get_age", '{"person": "Ann"}', "34", "Ann is 34 years old."),
    ):
        yield Message("user", question)
        yield Message("assistant", calls=(Call("call_example", name, arguments),))
        yield Message("tool", result)
        yield Message("assistant", answer)


def _content(message: Message) -> str:
    parts = [_inlined(media) for media in message.attachments]
    if message.text:
        parts.append(message.text)
    parts += [_call_start(call.name) + call.arguments + _CALL_END for call in message.calls]
    text = "\n".join(parts)
    if message.role == "tool":
        return f"<tool_response>\n{'Error: ' if message.is_error else ''}{text}\n</tool_response>"
    return text


def _inlined(media: Media) -> str:
    if not media.is_text:
        raise ModelError(
            v1.ERROR_REASON_ATTACHMENT_REJECTED,
            f"an embedded model reads only text, not {media.media_type}: use a hosted model",
        )
    return f"<file name={_quoted(media.name)}>\n{media.data.decode('utf-8-sig')}\n</file>"


def _grammar(
    prompt: Prompt,
    tools: Sequence[ToolDefinition],
    is_coached: bool,
    json_rule: Callable[[_Schema], str],
) -> str | None:
    """What the engine lets the model write; None is anything."""
    must_call = bool(tools) and prompt.tool_choice != "auto"
    if not (must_call or is_coached or prompt.output_schema_json):
        return None
    if prompt.tool_choice not in ("auto", "required"):
        tools = [tool for tool in tools if tool.name == prompt.tool_choice]
    choices = [_call_rule(tool, json_rule) for tool in tools]
    if not must_call:
        schema = prompt.output_schema_json
        choices.append(json_rule(json.loads(schema)) if schema else _TEXT_RULE)
    rules = {f"choice_{index}": rule for index, rule in enumerate(choices)}
    return "\n".join([f"start: {' | '.join(rules)}", *(f"{n}: {r}" for n, r in rules.items())])


def _call_rule(tool: ToolDefinition, json_rule: Callable[[_Schema], str]) -> str:
    schema = {"type": "object"} | json.loads(tool.schema_json)
    return f"{json.dumps(_call_start(tool.name))} {json_rule(schema)} {json.dumps(_CALL_END)}"


def _json_rule(schema: _Schema) -> str:
    # Lenient skips keywords that the engine lacks. The server checks the result in full anyway.
    layout = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    rules = schema if isinstance(schema, dict) else {}
    if "properties" in rules:  # Given the chance, a small model invents properties without end.
        rules.setdefault("additionalProperties", False)
    return "%json " + json.dumps(rules | {"x-guidance": layout | {"lenient": True}})


def _loose_json_rule(schema: _Schema) -> str:
    return _json_rule(_outline(schema))


def _outline(schema: object) -> dict[str, object]:
    """Only the schema's types and property names."""
    if not isinstance(schema, dict):
        return {}
    outline = {keyword: schema[keyword] for keyword in ("type", "required") if keyword in schema}
    if "properties" in schema:
        named = dict.fromkeys(schema.get("required", ())) | schema["properties"]
        outline["properties"] = {name: _outline(part) for name, part in named.items()}
    return outline


class _WrittenCall(msgspec.Struct):
    name: str
    arguments: msgspec.Raw = msgspec.Raw(b"{}")


class CallSplitter:
    """Passes a streamed answer's text through, and keeps back its tool calls."""

    def __init__(self, *, enabled: bool) -> None:
        self.calls: list[RequestedCall] = []
        self._enabled = enabled
        self._held = ""

    def feed(self, piece: str) -> str:
        """The text that is now known to be no part of a call."""
        if not self._enabled:
            return piece
        self._held += piece
        text = ""
        while True:
            before, opened, rest = self._held.partition(_OPEN)
            if not opened:
                start = before.rfind("<")
                if start < 0 or not _OPEN.startswith(before[start:]):
                    start = len(before)
                sure = before[:start].rstrip()  # Space may turn out to lead up to a call.
                self._held = before[len(sure) :]
                return text + sure
            text += before.rstrip()
            body, closed, after = rest.partition(_CLOSE)
            if not closed:
                self._held = opened + rest
                return text
            self._add_call(body)
            self._held = after

    def finish(self) -> str:
        held, self._held = self._held, ""
        if held.startswith(_OPEN):
            self._add_call(held.removeprefix(_OPEN))
            return ""
        return held.rstrip()

    def _add_call(self, body: str) -> None:
        try:
            call = msgspec.json.decode(body, type=_WrittenCall)
        except (msgspec.DecodeError, RecursionError):
            # Never repaired. With its tag it cannot pass for JSON, so the model is told of it.
            found = _NAME.search(body)
            name = json.loads(found[1], strict=False) if found else "unknown"
            self.calls.append(RequestedCall(name, _OPEN + body))
        else:
            self.calls.append(RequestedCall(call.name, bytes(call.arguments).decode()))
