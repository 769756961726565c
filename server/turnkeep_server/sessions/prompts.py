"""Builds what a model is sent from a session's config and history."""

from turnkeep_server.core.errors import session_not_found
from turnkeep_server.core.messages import Message
from turnkeep_server.core.tree import Folded
from turnkeep_server.models.model import Prompt, ToolDefinition
from turnkeep_server.sessions.live import LiveTree
from turnkeep_server.store.store import Store

ANY_OBJECT = '{"type":"object","properties":{}}'


async def build_prompt(store: Store, live: LiveTree, folded: Folded) -> Prompt:
    session, messages = folded.state, list(folded.history.messages)
    for message in messages:
        if not message.loaded:
            await _load_blobs(store, live, session.id, message)
    config = session.config
    is_first_call = session.active is not None and session.active.iteration == 1
    return Prompt(
        messages=messages,
        system=config.system_prompt,
        tools=[
            ToolDefinition(tool.name, tool.description, tool.input_schema_json or ANY_OBJECT)
            for tool in config.client_tools
        ],
        tool_choice=(is_first_call and config.tool_choice) or "auto",
        temperature=config.temperature if config.HasField("temperature") else None,
        max_output_tokens=config.max_output_tokens or None,
        reasoning_effort=config.reasoning_effort,
        cache_key=session.id,
    )


async def _load_blobs(store: Store, live: LiveTree, session_id: str, message: Message) -> None:
    async def read(blob_id: str) -> bytes:
        data = await store.blob(session_id, blob_id)
        if data is None:
            raise session_not_found()
        live.size += len(data)
        return data

    if message.blob_id:
        message.text = (await read(message.blob_id)).decode() + message.suffix
    for media in message.attachments:
        media.data = await read(media.blob_id)
    for call in message.calls:
        if call.blob_id:
            call.arguments = (await read(call.blob_id)).decode()
    message.loaded = True
