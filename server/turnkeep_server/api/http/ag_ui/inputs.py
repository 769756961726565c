"""Reads AG-UI's `RunAgentInput`."""

import base64
import itertools
from typing import Annotated, Any, Literal

import msgspec

from turnkeep import v1
from turnkeep_server.api.http.chats.posts import NULL, Message, Post, json_text, tool_spec
from turnkeep_server.api.http.data_urls import attachment_of
from turnkeep_server.base.errors import invalid, quoted

_Id = Annotated[str, msgspec.Meta(min_length=1, max_length=512)]


class _Shape(msgspec.Struct, rename="camel"):
    pass


class _Source(_Shape):
    type: str
    value: str
    mime_type: str = ""


class _Part(_Shape):
    type: str
    text: str = ""
    source: _Source | None = None


class _Call(_Shape):
    id: str


class _Message(_Shape):
    id: str
    role: str
    content: msgspec.Raw = NULL
    tool_calls: list[_Call] | None = None
    tool_call_id: str = ""
    error: str | None = None


class _Tool(_Shape):
    name: str
    description: str = ""
    parameters: msgspec.Raw = NULL


class _Context(_Shape):
    description: str
    value: str


class _Decision(_Shape):
    approved: bool
    reason: str = ""
    edited_args: msgspec.Raw = NULL


class _Resumption(_Shape):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: _Decision | None = None


class _Input(_Shape):
    thread_id: _Id
    run_id: _Id
    messages: list[_Message] = []
    tools: list[_Tool] = []
    context: list[_Context] = []
    resume: list[_Resumption] | None = None
    state: Any = None


def read_input(text: str) -> tuple[dict[str, str], Post, set[str]]:
    """The run's ids, what may be new, and the ids that the page holds of the last answer."""
    given = msgspec.json.decode(text, type=_Input)
    if given.state:
        raise invalid("state", "an agent shares no state with its page; send it as context")
    post = Post(
        tools=[tool_spec(each.name, each.description, each.parameters) for each in given.tools],
        context="\n\n".join(f"{each.description}:\n{each.value}" for each in given.context),
        decisions=[_decision(each) for each in given.resume or ()],
    )
    messages = [each for each in given.messages if each.role in ("user", "assistant", "tool")]
    if messages and messages[-1].role == "user":
        last = messages.pop()
        post.message = Message(last.id, *_content(last))
    held: set[str] = set()
    for message in itertools.takewhile(lambda each: each.role != "user", reversed(messages)):
        held.update([message.id], (call.id for call in message.tool_calls or ()))
        if message.role == "tool":
            held.add(result_id(message.tool_call_id))
            post.results.append(_result(message))
    return {"threadId": given.thread_id, "runId": given.run_id}, post, held


def result_id(call_id: str) -> str:
    return f"{call_id}_result"


def _content(message: _Message) -> tuple[str, list[v1.Attachment]]:
    content: str | list[_Part] = msgspec.json.decode(message.content, type=str | list[_Part])
    if isinstance(content, str):
        return content, []
    text = "\n".join(part.text for part in content if part.type == "text")
    return text, [_attachment(part) for part in content if part.type != "text"]


def _attachment(part: _Part) -> v1.Attachment:
    match part.source:
        case _Source("data", value, media_type):
            return v1.Attachment(media_type=media_type, data=base64.b64decode(value, validate=True))
        case _Source("url", value):
            return attachment_of(value, "messages")
    raise invalid("messages", f"a part of type {quoted(part.type)} needs a source of type data")


def _result(message: _Message) -> v1.ToolResult:
    text, attachments = _content(message)
    return v1.ToolResult(
        tool_call_id=message.tool_call_id,
        content="\n".join(filter(None, (text, message.error))),
        is_error=bool(message.error),
        attachments=attachments,
    )


def _decision(entry: _Resumption) -> v1.ConfirmToolCallRequest:
    if entry.status == "cancelled":
        return v1.ConfirmToolCallRequest(tool_call_id=entry.interrupt_id, allow=False)
    if entry.payload is None:
        raise invalid("resume", 'a resolved entry needs a payload such as {"approved": true}')
    return v1.ConfirmToolCallRequest(
        tool_call_id=entry.interrupt_id,
        allow=entry.payload.approved,
        reason=entry.payload.reason,
        arguments_json=json_text(entry.payload.edited_args),
    )
