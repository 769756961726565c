"""Reads the body of a request to /v1/chat/completions."""

from typing import Literal

from msgspec import Struct, field

from turnkeep import v1
from turnkeep_server.api.http.openai import asks
from turnkeep_server.api.http.openai.asks import Ask, Format, Function, Options, Part, Tokens
from turnkeep_server.base.errors import invalid

_ONLY_AS: dict[str, list[object]] = {
    "n": [1],
    "top_p": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "stop": [[]],
    "modalities": [["text"]],
    "verbosity": ["medium"],
}
_ROLES = {"assistant": v1.ROLE_ASSISTANT, "tool": v1.ROLE_TOOL}


class _Called(Struct):
    name: str
    arguments: str = ""


class _Call(Struct):
    id: str
    function: _Called


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Tool(Struct):
    type: Literal["function"]
    function: Function


class _Format(Format):
    json_schema: Format = field(default_factory=Format)


class _StreamOptions(Struct):
    include_usage: bool = False


class Body(Options):
    messages: list[_Message] = []
    tools: list[_Tool] = []
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    response_format: _Format = field(default_factory=_Format)
    reasoning_effort: str | None = None
    max_completion_tokens: Tokens | None = None
    max_tokens: Tokens | None = None
    stream_options: _StreamOptions = field(default_factory=_StreamOptions)


def read(text: str) -> Ask:
    body = asks.read_body(text, Body, _ONLY_AS)
    choice, output = body.tool_choice, body.response_format
    config = asks.config_of(
        body,
        [tool.function for tool in body.tools],
        choice if isinstance(choice, str) else choice.function.name,
        Format(output.type, output.json_schema.schema),
        body.max_completion_tokens or body.max_tokens,
        body.reasoning_effort,
    )
    system: list[v1.AgentMessage] = []
    messages: list[v1.AgentMessage] = []
    for index, given in enumerate(body.messages):
        role = _ROLES.get(given.role, v1.ROLE_USER)
        message = asks.message_of(role, given.content, f"messages[{index}].content")
        message.tool_call_id = given.tool_call_id or ""
        for call in given.tool_calls or ():
            called = call.function
            message.tool_calls.add(id=call.id, name=called.name, arguments_json=called.arguments)
        (system if given.role in ("system", "developer") else messages).append(message)
    body.messages = []
    ask = Ask(config, body, asks.instructions_of(system, "messages"))
    ask.take(messages)
    if not (ask.message or ask.results):
        raise invalid("messages", "must end with a user's message, or with the results of calls")
    return ask
