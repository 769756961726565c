"""Input guards over what a caller brings. Its own request is never changed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.messages import Media
from turnkeep_server.core.rules.guarding import INPUT
from turnkeep_server.guards.screen import Blocked, Screen, is_object

ReadBlob = Callable[[str], Awaitable[bytes]]


async def passed_attachments(
    screen: Screen, given: Sequence[v1.Attachment], read_blob: ReadBlob | None, place: str = ""
) -> list[v1.Attachment]:
    """Raises `Blocked`. Guards take text, so images and PDFs pass unseen."""
    passed = list(given)
    for index, each in enumerate(given):
        if Media(each.media_type, each.name).is_text:
            data = await read_blob(each.blob_id) if read_blob and each.blob_id else each.data
            text = data.decode(errors="replace")
            left = await screen.text(INPUT, text, f"{place}attachments[{index}]")
            if left != text:
                passed[index] = v1.Attachment(
                    media_type=each.media_type, name=each.name, data=left.encode()
                )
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
