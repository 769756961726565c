"""What a request asks for, and the parts of a body that both APIs share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from turnkeep import v1
from turnkeep_server.api.http.data_urls import attachment_of
from turnkeep_server.base.errors import invalid

# At a time-out the model is called again, and many callers never answer a call.
FUNCTION_SECONDS = 30 * 86_400
BETWEEN_TEXTS = "\n\n"
OWN_LABELS = "openai."

Tokens = Annotated[int, Meta(ge=1, lt=2**31)]
# Fields that tune OpenAI's own servers, and change no answer.
_HINTS = ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")


@dataclass
class Ask:
    config: v1.AgentConfig
    body: "Options"
    instructions: str = ""
    history: list[v1.AgentMessage] = field(default_factory=list)  # Through the last reply.
    # What follows that reply.
    message: v1.AgentMessage | None = None
    results: list[v1.ToolResult] = field(default_factory=list)
    decisions: list[v1.ConfirmToolCallRequest] = field(default_factory=list)
    previous_id: str = ""
    conversation: str = ""  # A session's id or key.

    @property
    def user_id(self) -> str:
        return self.body.safety_identifier or self.body.user

    @property
    def answered(self) -> set[str]:
        return {each.tool_call_id for each in self.results} | {
            each.tool_call_id for each in self.decisions
        }

    def is_found_by_words(self, is_end_user: bool) -> bool:
        """Whether a history that answers no call may go on in a session that holds it."""
        return bool(is_end_user or self.user_id) and self.body.store is not False

    def to_import(self) -> list[v1.AgentMessage]:
        said = [m for m in self.history if m.text.strip() or m.attachments or m.tool_calls]
        return said + [
            v1.AgentMessage(
                role=v1.ROLE_TOOL,
                tool_call_id=result.tool_call_id,
                text=result.content,
                attachments=result.attachments,
            )
            for result in self.results
        ]

    def take(self, messages: list[v1.AgentMessage]) -> None:
        """Divides a conversation at its last reply."""
        replies = (n for n, each in enumerate(messages, 1) if each.role == v1.ROLE_ASSISTANT)
        end = max(replies, default=0)
        self.history, new = messages[:end], messages[end:]
        self.results = [
            v1.ToolResult(tool_call_id=m.tool_call_id, content=m.text, attachments=m.attachments)
            for m in new
            if m.role == v1.ROLE_TOOL
        ]
        if said := [each for each in new if each.role == v1.ROLE_USER]:
            self.message = v1.AgentMessage(
                role=v1.ROLE_USER,
                text=BETWEEN_TEXTS.join(each.text for each in said if each.text),
                attachments=[file for each in said for file in each.attachments],
            )


class Options(Struct, kw_only=True, forbid_unknown_fields=True):
    model: str = ""
    stream: bool = False
    store: bool | None = None
    temperature: float | None = None
    parallel_tool_calls: bool = True
    metadata: dict[str, str] = {}
    user: str = ""
    safety_identifier: str = ""
    service_tier: Literal["auto", "default", "flex"] = "auto"


class Function(Struct):
    name: str = ""
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema: dict[str, Any] | None = None


class Image(Struct):
    url: str = ""


class File(Struct):
    file_data: str | None = None
    filename: str | None = None


class Part(File):
    type: str = ""
    text: str = ""
    refusal: str = ""
    image_url: str | Image | None = None
    file: File | None = None


Body = TypeVar("Body", bound=Options)


def read_body(text: str, kind: type[Body], only_as: Mapping[str, Sequence[object]]) -> Body:
    """`only_as` has the fields that cannot be honoured, with the values that ask for nothing."""
    given = {}
    for name, value in msgspec.json.decode(text, type=dict[str, Any]).items():
        if value is None or name in _HINTS or value in only_as.get(name, ()):
            continue
        if name not in kind.__struct_fields__:
            raise invalid(name[:100], "this server cannot honour that; leave it out")
        given[name] = value
    body = msgspec.convert(given, kind)
    if any(key.startswith(OWN_LABELS) for key in body.metadata):
        raise invalid("metadata", f"keys that start with {OWN_LABELS} are the server's own")
    return body


def message_of(
    role: v1.Role.ValueType, content: str | list[Part] | None, place: str
) -> v1.AgentMessage:
    if not isinstance(content, list):
        return v1.AgentMessage(role=role, text=content or "")
    texts, files = [], []
    for index, part in enumerate(content):
        if part.type in ("text", "input_text", "output_text", "refusal"):
            texts.append(part.text or part.refusal)
        else:
            files.append(_attachment(part, f"{place}[{index}]"))
    return v1.AgentMessage(role=role, text=BETWEEN_TEXTS.join(texts), attachments=files)


def _attachment(part: Part, place: str) -> v1.Attachment:
    file = part.file or part
    if part.type in ("input_image", "image_url"):
        url = part.image_url.url if isinstance(part.image_url, Image) else part.image_url
    elif part.type in ("input_file", "file"):
        url = file.file_data
        if url and not url.startswith("data:"):  # Bare base64. Every PDF's begins alike.
            media_type = "application/pdf" if url.startswith("JVBERi") else "text/plain"
            url = f"data:{media_type};base64,{url}"
    else:
        raise invalid(place, "must be text, an image or a file")
    return attachment_of(url or "", place, file.filename or "")


def instructions_of(messages: Iterable[v1.AgentMessage], place: str) -> str:
    texts = []
    for message in messages:
        if message.attachments:
            raise invalid(place, "a system or developer message may hold only text")
        texts.append(message.text)
    return BETWEEN_TEXTS.join(filter(None, texts))


def config_of(
    body: Options,
    functions: Iterable[Function],
    tool_choice: str,
    output: Format,
    max_output_tokens: int | None,
    reasoning_effort: str | None,
) -> v1.AgentConfig:
    config = v1.AgentConfig(
        agent_id=body.model or None,
        temperature=body.temperature,
        max_output_tokens=max_output_tokens,
        reasoning_effort=reasoning_effort,
        tool_choice=None if tool_choice == "auto" else tool_choice,
    )
    for function in functions:
        tool = config.client_tools.add(
            name=function.name,
            description=function.description,
            input_schema_json=_json(function.parameters) if function.parameters else "",
            sequential=not body.parallel_tool_calls,
        )
        tool.timeout.seconds = FUNCTION_SECONDS
    if output.type == "json_schema" and output.schema is None:
        raise invalid("schema", "is required with the format json_schema")
    if output.type != "text":
        config.output_schema_json = _json(output.schema or {"type": "object"})
    return config


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
