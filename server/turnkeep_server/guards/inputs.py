"""Input guards over what a caller brings. Its own request is never changed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.conversation.messages import Media
from turnkeep_server.core.rules.guarding import INPUT
from turnkeep_server.guards.screen import Blocked, Screen, is_object

ReadBlob = Callable[[str], Awaitable[bytes]]

_USUAL_TYPES = ("text/plain", "text/csv", "text/markdown", "text/html", "application/json")


async def passed_attachments(
    screen: Screen, given: Sequence[v1.Attachment], read_blob: ReadBlob | None, place: str = ""
) -> list[v1.Attachment]:
    """Raises `Blocked`. Guards take text, so of images and PDFs they see only the names."""
    return [
        await _attachment(screen, each, read_blob, f"{place}attachments[{index}]")
        for index, each in enumerate(given)
    ]


async def _attachment(
    screen: Screen, given: v1.Attachment, read_blob: ReadBlob | None, place: str
) -> v1.Attachment:
    passed = v1.Attachment()
    passed.CopyFrom(given)
    if Media(given.media_type, given.name).is_text:
        data = await read_blob(given.blob_id) if read_blob and given.blob_id else given.data
        text = data.decode(errors="replace")
        if (left := await screen.text(INPUT, text, place)) != text:
            passed.data = left.encode()  # This also clears `blob_id`.
        # A model is shown a text's type, and one that is made up may spell anything.
        kind = "" if given.media_type in _USUAL_TYPES else given.media_type
        if await screen.text(INPUT, kind, f"{place}.media_type") != kind:
            passed.media_type = "text/plain"
    name = await screen.text(INPUT, given.name, f"{place}.name")
    passed.name = name.encode()[: limits.IDENTIFIER_BYTES].decode(errors="ignore")
    return passed


async def passed_history(screen: Screen, given: Sequence[v1.AgentMessage]) -> list[v1.AgentMessage]:
    """Raises `Blocked`. The caller wrote all of it, whatever role each message claims."""
    passed, waiting = list(given), enumerate(given if screen.binding(INPUT) else ())

    async def check_some() -> None:
        for index, message in waiting:
            passed[index] = await _imported(screen, message, f"messages[{index}]")

    try:
        async with asyncio.TaskGroup() as checks:
            for _ in range(limits.IMPORTS_GUARDED_AT_ONCE):
                checks.create_task(check_some())
    except* Blocked as blocks:
        first = blocks.exceptions[0]
    else:
        return passed
    raise first


async def _imported(screen: Screen, given: v1.AgentMessage, place: str) -> v1.AgentMessage:
    message = v1.AgentMessage(
        role=given.role,
        tool_call_id=given.tool_call_id,
        text=await screen.text(INPUT, given.text, place),
        reasoning=await screen.text(INPUT, given.reasoning, f"{place}.reasoning"),
        attachments=await passed_attachments(screen, given.attachments, None, f"{place}."),
        tool_calls=given.tool_calls,
    )
    for index, call in enumerate(message.tool_calls):
        left = await screen.text(INPUT, call.arguments_json, f"{place}.tool_calls[{index}]")
        if left != call.arguments_json:  # No provider would take arguments that are not JSON.
            call.arguments_json = left if is_object(left) else "{}"
    return message
