"""Builds what a model is sent from a session's config and history."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from turnkeep_server.base.limits import RESULT_CHARACTERS
from turnkeep_server.core.log.conversation import shedding
from turnkeep_server.core.log.conversation.messages import Message, clipped, instructions_note
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.engine.blobs import blob_part, blob_size, whole_blob
from turnkeep_server.engine.job import Reading, outlasting_trouble
from turnkeep_server.models.model import Prompt, ToolDefinition

_END_BYTES = 4 * RESULT_CHARACTERS  # Holds all that a cut keeps of either end of a text.


def prompt_for(
    session: SessionState,
    messages: Sequence[Message],
    tools: Sequence[ToolDefinition],
    tool_instructions: str,
) -> Prompt:
    config = session.config
    system = config.system_prompt
    if tool_instructions:
        system += f"\n\n{tool_instructions}"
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
        options_json=config.provider_options_json,
        cache_key=session.id,
        owner=session.origin.owner,
    )


def with_instructions(prompt: Prompt, turn: Turn | None) -> Prompt:
    """They follow the earlier turns, since in the system prompt they would spoil all the cache."""
    if turn is None or not turn.instructions:
        return prompt
    messages = list(prompt.messages)
    place = bisect_left(messages, turn.start_sequence, key=lambda each: each.sequence)
    messages.insert(place, Message("user", instructions_note(turn.instructions), is_passing=True))
    return prompt._replace(messages=messages)


async def loaded_history(reading: Reading, session_id: str) -> list[Message]:
    return await with_blobs(reading, session_id, await bounded_history(reading, session_id))


async def bounded_history(reading: Reading, session_id: str) -> list[Message]:
    """What is to be sent, with no blob loaded yet. The tree then knows the size of each."""
    history = reading.live.folded(session_id).history
    messages = list(history.messages)
    if not history.has_blobs:
        return messages
    for blob_id in [each for message in messages for each in shedding.blob_ids(message)]:
        await outlasting_trouble(
            partial(blob_size, reading.store, reading.live, session_id, blob_id)
        )
    return shedding.bounded(messages, reading.live.blob_sizes)


async def with_blobs(
    reading: Reading, session_id: str, messages: Sequence[Message]
) -> list[Message]:
    """Loads into copies, so that the history keeps none of it alive."""
    files: dict[str, bytes] = {}

    async def loaded(message: Message) -> Message:
        for media in message.attachments:
            if media.blob_id not in files:
                files[media.blob_id] = await whole_blob(reading, session_id, media.blob_id)
        attachments = [replace(media, data=files[media.blob_id]) for media in message.attachments]
        calls = [
            replace(call, arguments=(await whole_blob(reading, session_id, call.blob_id)).decode())
            if call.blob_id
            else call
            for call in message.calls
        ]
        text = await _stored_text(reading, session_id, message) if message.blob_id else message.text
        return replace(
            message, text=text, attachments=tuple(attachments), calls=tuple(calls), encoded={}
        )

    return [await loaded(message) if message.has_blobs else message for message in messages]


async def _stored_text(reading: Reading, session_id: str, message: Message) -> str:
    size, end = reading.live.blob_sizes[message.blob_id], _END_BYTES
    if message.limit and size > 2 * end:  # Its middle will be cut, so that is not read.
        ends = [
            await blob_part(reading, session_id, message.blob_id, at, end) for at in (0, size - end)
        ]
        text = "".join(each.decode(errors="ignore") for each in ends)
    else:
        text = (await whole_blob(reading, session_id, message.blob_id)).decode()
    text += message.suffix
    return clipped(text, message.limit) if message.limit else text
