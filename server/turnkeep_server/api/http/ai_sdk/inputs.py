"""Reads what the AI SDK's `DefaultChatTransport` posts."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import msgspec

from turnkeep import v1
from turnkeep_server.api.http.chats.narration import Opened
from turnkeep_server.api.http.chats.posts import NULL, Message, Post, tool_spec
from turnkeep_server.api.http.data_urls import attachment_of
from turnkeep_server.base.errors import invalid, quoted


class _Shape(msgspec.Struct, rename="camel"):
    pass


class _Approval(_Shape):
    approved: bool | None = None
    reason: str | None = None


class Part(_Shape):
    type: str
    text: str = ""
    state: str = ""
    url: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    provider_executed: bool | None = None
    output: msgspec.Raw = NULL
    error_text: str | None = None
    approval: _Approval | None = None


class _Message(_Shape):
    id: str
    role: str
    parts: list[Part]


class _Tool(_Shape):
    description: str = ""
    parameters: msgspec.Raw = NULL


class _Input(_Shape):
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=512)]
    messages: list[_Message]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    tools: dict[str, _Tool] = {}


class Retry(NamedTuple):
    """The page has called `regenerate`."""

    message_id: str | None


@dataclass
class Held:
    """What the page has of the answer that the stream adds to. It decides only what is resent."""

    opened: Opened | None = None
    steps: int = 0
    texts: set[str] = field(default_factory=set)
    calls: dict[str, Part] = field(default_factory=dict)


def answer_id(opened: Opened) -> str:
    return f"{opened.turn_id}.{opened.sequence}"


def read_input(text: str) -> tuple[str, Post, Held, Retry | None]:
    given = msgspec.json.decode(text, type=_Input)
    retry = Retry(given.message_id) if given.trigger == "regenerate-message" else None
    post = Post(
        tools=[tool_spec(name, t.description, t.parameters) for name, t in given.tools.items()]
    )
    messages = [each for each in given.messages if each.role != "system"]
    if messages and messages[-1].role == "user":
        if messages[-1].id == given.message_id and not retry:
            raise invalid("messageId", "a message that was sent cannot be edited; send a new one")
        post.message = _said(messages.pop())
    if not messages or messages[-1].role != "assistant":
        return given.id, post, Held(), retry
    for part in messages[-1].parts:
        _add_answer(post, part)
    return given.id, post, Held() if post.message else _held(messages[-1]), retry


def _said(message: _Message) -> Message:
    texts, attachments = [], []
    for part in message.parts:
        if part.type == "text":
            texts.append(part.text)
        elif part.type == "file":
            attachments.append(attachment_of(part.url, "messages", part.filename or ""))
        else:
            raise invalid("messages", f"a user's parts are text or file, not {quoted(part.type)}")
    return Message(message.id, "\n".join(texts), attachments)


def _add_answer(post: Post, part: Part) -> None:
    call_id, approval = part.tool_call_id, part.approval
    if part.state == "approval-responded" and approval:
        post.decisions.append(
            v1.ConfirmToolCallRequest(
                tool_call_id=call_id, allow=approval.approved, reason=approval.reason or ""
            )
        )
    elif part.state == "output-error" and not part.provider_executed:
        result = v1.ToolResult(tool_call_id=call_id, content=part.error_text or "", is_error=True)
        post.results.append(result)
    elif part.state == "output-available" and not part.provider_executed:
        output = bytes(part.output)
        text = msgspec.json.decode(output) if output.startswith(b'"') else output.decode()
        post.results.append(v1.ToolResult(tool_call_id=call_id, content=text))


def _held(message: _Message) -> Held:
    found = re.fullmatch(r"(\w{1,64})\.([1-9][0-9]{0,15})", message.id)
    if not found or any(part.state == "streaming" for part in message.parts):
        raise invalid("messages", "the last is no whole answer of this server's; call resumeStream")
    held = Held(Opened(found[1], int(found[2])))
    for part in message.parts:
        held.steps += part.type == "step-start"
        if part.type == "text":
            held.texts.add(part.text)
        elif part.tool_call_id:
            part.output = part.output.copy()  # Or it would keep the whole body.
            held.calls[part.tool_call_id] = part
    return held
