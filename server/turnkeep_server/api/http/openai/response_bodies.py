"""Reads the body of a request to /v1/responses."""

from typing import Literal

from msgspec import Struct, field

from turnkeep import v1
from turnkeep_server.api.http.openai import asks
from turnkeep_server.api.http.openai.asks import Ask, Format, Function, Options, Part, Tokens
from turnkeep_server.base.errors import invalid, quoted

_ONLY_AS: dict[str, list[object]] = {
    "top_p": [1],
    "top_logprobs": [0],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "truncation": ["auto", "disabled"],  # A long conversation is compacted.
    "include": [[], ["reasoning.encrypted_content"]],  # The session keeps the reasoning.
    "stream_options": [{}, {"include_obfuscation": False}],
}


class _Item(Struct):
    type: str = "message"
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: str | list[Part] | None = None
    call_id: str = ""
    name: str | None = None
    arguments: str = ""
    output: str | list[Part] = ""
    approval_request_id: str = ""
    approve: bool | None = None
    reason: str | None = None


class _Tool(Function):
    type: str = "function"


class _Text(Struct):
    format: Format | None = None
    verbosity: Literal["medium"] | None = None


class _Reasoning(Struct, forbid_unknown_fields=True):
    effort: str | None = None
    summary: str | None = None  # Whatever reasoning the model shows is given.


class _Conversation(Struct):
    id: str


class Body(Options):
    input: str | list[_Item] = []
    instructions: str = ""
    previous_response_id: str = ""
    conversation: str | _Conversation = ""
    background: bool = False
    tools: list[_Tool] = []
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    text: _Text = field(default_factory=_Text)
    reasoning: _Reasoning = field(default_factory=_Reasoning)
    max_output_tokens: Tokens | None = None


def read(text: str) -> Ask:
    body = asks.read_body(text, Body, _ONLY_AS)
    choice = body.tool_choice
    config = asks.config_of(
        body,
        [_function(tool, "tools") for tool in body.tools],
        choice if isinstance(choice, str) else _function(choice, "tool_choice").name,
        body.text.format or Format(),
        body.max_output_tokens,
        body.reasoning.effort,
    )
    ask = Ask(config, body, body.instructions, previous_id=body.previous_response_id)
    named = body.conversation
    ask.conversation = named if isinstance(named, str) else named.id
    items, body.input = body.input, []
    _take_items(ask, [_Item(role="user", content=items)] if isinstance(items, str) else items)
    if body.store is False and (body.background or ask.previous_id):
        raise invalid("store", "must not be false with background or previous_response_id")
    if ask.conversation and (ask.previous_id or ask.history or body.store is False):
        text = "takes only new input, and goes with neither previous_response_id nor store false"
        raise invalid("conversation", text)
    if ask.previous_id and ask.history:
        raise invalid("input", "with previous_response_id, send only what follows that response")
    if not (ask.message or ask.answered or ask.previous_id):
        raise invalid("input", "must end with a user's message, or with answers to calls")
    return ask


def _function(tool: _Tool, place: str) -> Function:
    if tool.type != "function":
        text = f"takes only functions, not {quoted(tool.type)}; the agent has its own other tools"
        raise invalid(place, text)
    return tool


def _take_items(ask: Ask, items: list[_Item]) -> None:
    messages: list[v1.AgentMessage] = []
    system = [v1.AgentMessage(text=ask.instructions)]
    for index, item in enumerate(items):
        place = f"input[{index}]"
        match item.type, item.role:
            case "message", "user":
                messages.append(asks.message_of(v1.ROLE_USER, item.content, f"{place}.content"))
            case "message", "system" | "developer":
                system.append(asks.message_of(v1.ROLE_USER, item.content, f"{place}.content"))
            case "function_call_output", _:
                messages.append(asks.message_of(v1.ROLE_TOOL, item.output, f"{place}.output"))
                messages[-1].tool_call_id = item.call_id
            case "mcp_approval_response", _:
                decision = v1.ConfirmToolCallRequest(
                    tool_call_id=item.approval_request_id,
                    allow=item.approve,
                    reason=item.reason or "",
                )
                ask.decisions.append(decision)
            case ("message", "assistant") | ("function_call" | "mcp_approval_request", _):
                ask.decisions.clear()
                _add_to_reply(messages, item, place)
            case "reasoning", _:
                pass
            case _:
                raise invalid(place, "must be a message with a role, a call, or a call's answer")
    ask.instructions = asks.instructions_of(system, "input")
    ask.take(messages)


def _add_to_reply(messages: list[v1.AgentMessage], item: _Item, place: str) -> None:
    """A reply's text and each of its calls are items of their own."""
    is_replying = messages and messages[-1].role == v1.ROLE_ASSISTANT
    if not is_replying or (item.type == "message" and not messages[-1].tool_calls):
        messages.append(v1.AgentMessage(role=v1.ROLE_ASSISTANT))
    if item.type == "message":
        messages[-1].text += asks.message_of(v1.ROLE_ASSISTANT, item.content, place).text
    elif item.type == "function_call":
        messages[-1].tool_calls.add(id=item.call_id, name=item.name, arguments_json=item.arguments)
