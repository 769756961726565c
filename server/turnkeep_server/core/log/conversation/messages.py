"""The conversation as a model sees it, in no provider's format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from turnkeep import v1
from turnkeep_server.base import limits

Role = Literal["user", "assistant", "tool"]

_CUT = "\n[... The middle of this text was cut, because it is too long to show. ...]\n"


@dataclass(slots=True)
class Media:
    """An attachment: an image, a PDF, or UTF-8 text."""

    media_type: str
    name: str
    blob_id: str = ""
    data: bytes = b""

    @property
    def is_text(self) -> bool:
        return not self.media_type.startswith(("image/", "application/pdf"))


@dataclass(slots=True)
class Call:
    id: str  # Ours: `call_` and then ASCII letters, digits and `_`; 40 characters at most.
    name: str
    arguments: str  # Always the text of a JSON object.
    provider_id: str = ""  # Empty if the provider gave none, or gave one that it had used before.
    blob_id: str = ""


@dataclass(slots=True, eq=False)
class Message:
    """A history holds no blob's content. A model is handed a copy that has it loaded."""

    role: Role
    text: str = ""
    attachments: tuple[Media, ...] = ()

    calls: tuple[Call, ...] = ()
    # The `provider:name` that wrote an assistant message, or asked for a tool message's call.
    model: str = ""
    native: bytes = b""  # `Reply.native`. It means nothing to any other model.

    answers: Call | None = None
    is_error: bool = False

    is_passing: bool = False  # Later turns' prompts lack it, so what they share ends before it.
    sequence: int = 0  # Of the event that gave it its place in the history.
    blob_id: str = ""  # Holds the whole text, of which `text` is a preview until it is loaded.
    suffix: str = ""  # What follows that blob's text.
    limit: int = 0  # If not 0, the text is cut to this many characters.
    # Adapters keep their encoding here, so that a turn does not encode the whole history again.
    encoded: dict[str, bytes] = field(default_factory=dict)

    @property
    def has_blobs(self) -> bool:
        return bool(self.blob_id or self.attachments) or any(call.blob_id for call in self.calls)


def clipped(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = limit - len(_CUT)
    return text[: kept - kept // 4] + _CUT + text[-(kept // 4) :]


def instructions_note(text: str) -> str:
    return f"[Instructions for this turn, from the application and not from the user:]\n{text}"


def is_empty(message: Message) -> bool:
    return not (message.text.strip() or message.attachments or message.blob_id)


def media_of(attachments: Sequence[v1.Attachment]) -> tuple[Media, ...]:
    if not attachments:
        return ()
    return tuple(Media(each.media_type, each.name, each.blob_id) for each in attachments)


def result_message(result: v1.ToolResult) -> Message:
    return Message(
        "tool",
        result.content,
        media_of(result.attachments),
        is_error=result.is_error,
        blob_id=result.content_blob_id,
        limit=limits.RESULT_CHARACTERS,
    )
