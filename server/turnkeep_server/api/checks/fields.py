"""Checks of single request fields. Each refusal names its field."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from google.protobuf.duration_pb2 import Duration

from turnkeep import v1
from turnkeep_server.api.checks.attachments import check_attachment
from turnkeep_server.base import limits
from turnkeep_server.base.errors import invalid, quoted, too_large
from turnkeep_server.core.log.records import micros
from turnkeep_server.schemas.checks import mismatch

ReadBlob = Callable[[str], Awaitable[bytes]]


def text(field: str, value: str, limit: int) -> str:
    if len(value) * 4 > limit and (size := len(value.encode())) > limit:
        raise too_large(field, size, limit)
    return value


def identifier(field: str, value: str, *, required: bool = False) -> str:
    if required and not value:
        raise invalid(field, "is required")
    if "\0" in value:
        raise invalid(field, "must not contain NUL")
    return text(field, value, limits.IDENTIFIER_BYTES)


def session_id(value: str) -> str:
    return identifier("session_id", value, required=True)


def user_id(value: str, *, required: bool = False) -> str:
    return identifier("user_id", text("user_id", value, limits.USER_ID_BYTES), required=required)


def session_names(by_id: str, by_key: str, *, required: bool) -> None:
    identifier("session_id", by_id)
    identifier("session_key", by_key)
    if by_id and by_key:
        raise invalid("session_key", "give session_id or session_key, not both")
    if required and not (by_id or by_key):
        raise invalid("session_id", "is required, unless session_key is given")


def not_negative(field: str, value: int) -> int:
    if value < 0:
        raise invalid(field, f"must not be negative, but is {value}")
    return value


def page_size(value: int, default: int) -> int:
    return min(not_negative("page_size", value), limits.PAGE_SIZE) or default


def count(field: str, found: int, limit: int) -> None:
    if found > limit:
        raise too_large(field, found, limit, "entries")


def duration(field: str, value: Duration) -> None:
    if not 0 <= value.nanos < 10**9 or not 0 < micros(value) <= limits.LONGEST_WAIT:
        raise invalid(field, "must be above zero, and at most 366 days")


def labels(given: Mapping[str, str]) -> dict[str, str]:
    if not given:
        return {}
    count("labels", len(given), limits.LABELS)
    for key, value in given.items():
        if not key:
            raise invalid("labels", "a label's key must not be empty")
        identifier("labels", key)
        text(f"labels[{quoted(key, 24)}]", value, limits.IDENTIFIER_BYTES)
    return dict(given)


def attempt(given: v1.Attempt) -> v1.Attempt:
    identifier("attempt.task_id", given.task_id, required=True)
    identifier("attempt.attempt_id", given.attempt_id)
    if given.dispatch_generation <= 0:
        raise invalid("attempt.dispatch_generation", "must be above 0")
    given.DiscardUnknownFields()
    return given


async def json_text(field: str, value: str, limit: int) -> str:
    if text(field, value, limit) and (problem := await mismatch("", value)):
        raise invalid(field, problem)
    return value


async def attachments(field: str, given: Sequence[v1.Attachment], read_blob: ReadBlob) -> None:
    """Also puts each as it is to be stored: under its usual media type, and text as UTF-8."""
    count(field, len(given), limits.ATTACHMENTS)
    total = 0
    for index, attachment in enumerate(given):
        place = f"{field}[{index}]"
        text(f"{place}.name", attachment.name, limits.IDENTIFIER_BYTES)
        identifier(f"{place}.media_type", attachment.media_type, required=True)
        if attachment.HasField("blob_id"):
            data = await read_blob(
                identifier(f"{place}.blob_id", attachment.blob_id, required=True)
            )
        elif attachment.HasField("data"):
            data = attachment.data
        else:
            raise invalid(place, "needs data or a blob_id")
        if (total := total + len(data)) > limits.REQUEST_BYTES:
            raise too_large(field, total, limits.REQUEST_BYTES)
        attachment.media_type, utf8 = await check_attachment(
            attachment.media_type, data, place, is_stored=attachment.HasField("blob_id")
        )
        if utf8 is not None:
            if (total := total - len(data) + len(utf8)) > limits.REQUEST_BYTES:
                raise too_large(field, total, limits.REQUEST_BYTES, "bytes as UTF-8")
            attachment.data = utf8  # This also clears `blob_id`.
