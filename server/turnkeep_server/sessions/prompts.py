"""Builds what a model is sent from a session's config and history."""

from collections.abc import Sequence

from turnkeep_server.core.messages import Message
from turnkeep_server.core.state import SessionState
from turnkeep_server.models.model import Prompt, ToolDefinition
from turnkeep_server.sessions.blobs import whole_blob
from turnkeep_server.sessions.job import Job

# A tool result is cut to this. A cut to fit a window is a compaction's, so the log records it.
RESULT_CHARACTERS = 200_000
_CUT = "\n[... The middle of this text was cut, because it is too long to show. ...]\n"


def prompt_for(
    session: SessionState, messages: Sequence[Message], tools: Sequence[ToolDefinition]
) -> Prompt:
    config = session.config
    system = config.system_prompt
    if schema := config.output_schema_json:
        system += f"\n\nYour final answer must be only JSON that matches this schema:\n{schema}"
    is_first_call = session.active is not None and session.active.iteration == 1
    return Prompt(
        messages=messages,
        system=system.removeprefix("\n\n"),
        tools=tools,
        tool_choice=(is_first_call and config.tool_choice) or "auto",
        temperature=config.temperature if config.HasField("temperature") else None,
        max_output_tokens=config.max_output_tokens or None,
        reasoning_effort=config.reasoning_effort,
        output_schema_json=schema,
        cache_key=session.id,
        owner=session.origin.owner,
    )


async def loaded_history(job: Job, session_id: str) -> list[Message]:
    messages = list(job.live.folded(session_id).history.messages)
    for message in messages:
        if not message.loaded:
            await _load(job, session_id, message)
    return messages


async def _load(job: Job, session_id: str, message: Message) -> None:
    if message.blob_id:
        message.text = (
            await whole_blob(job, session_id, message.blob_id)
        ).decode() + message.suffix
    if message.role == "tool" or message.limit:
        message.text = clipped(
            message.text, min(RESULT_CHARACTERS, message.limit or RESULT_CHARACTERS)
        )
    for media in message.attachments:
        media.data = await whole_blob(job, session_id, media.blob_id)
    for call in message.calls:
        if call.blob_id:
            call.arguments = (await whole_blob(job, session_id, call.blob_id)).decode()
    message.loaded = True


def clipped(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = limit - len(_CUT)
    return text[: kept - kept // 4] + _CUT + text[-(kept // 4) :]
