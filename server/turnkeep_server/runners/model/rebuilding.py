"""Rebuilds the request behind a reply, by folding the log as far as that reply."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, quoted, too_large
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import consults
from turnkeep_server.engine.blobs import whole_blob
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.job import Reading
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.memory import Memory
from turnkeep_server.engine.resident.pages import stored_records
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.model import ModelError
from turnkeep_server.runners.model import offers
from turnkeep_server.runners.model.call_memory import CallMemory
from turnkeep_server.runners.model.prompts import prompt_for, with_instructions
from turnkeep_server.runners.toolsets import Toolsets, client_tools_of
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Record

_AT_ONCE = 2  # Each holds a second fold of its session.
_UNRECORDED = (
    "no checksum was stored with this reply, because it was cut off, is a fork's copy whose source "
    "is gone, or is from an older server; the server's tools are shown as they are now"
)
_DIFFERENT = (
    "it does not have the checksum of what was sent; the provider's settings or the server's "
    "version may have changed since"
)
_SHORTENED = f"its longest texts are shortened, to fit {limits.PAGE_BYTES // limits.MIB} MiB"


class ModelRequests:
    def __init__(
        self,
        store: Store,
        engine: Engine,
        models: Callable[[], Models],
        toolsets: Toolsets,
        memory: Memory,
    ) -> None:
        self._store, self._engine, self._memory = store, engine, memory
        self._models, self._toolsets = models, toolsets
        self._places = asyncio.Semaphore(_AT_ONCE)

    async def get(self, owner: str, session_id: str, message_id: str) -> v1.GetModelRequestResponse:
        async with self._engine.opened(owner, session_id) as live, self._places:
            past, record = await self._folded_before(live, session_id, message_id)
            answer = await self._rebuilt(Reading(past, self._store), record)
        source_id = past.tree.session(session_id).origin.forked_from_session_id
        if source_id and not record.HasField("sent"):
            with suppress(Refusal):  # A fork's copy of a reply was asked for in its source.
                return await self.get(owner, source_id, message_id)
        return answer

    async def _folded_before(
        self, live: LiveTree, session_id: str, message_id: str
    ) -> tuple[LiveTree, Record]:
        past, last = LiveTree(live.root_id), live.folded(session_id).state.sequence
        past.head = live.head
        # The others may hold blobs that this one refers to.
        past.tree.sessions = {
            id_: it for id_, it in live.tree.sessions.items() if id_ != session_id
        }
        async for record, _ in stored_records(self._store, session_id, last):
            if record.event.assistant_message.message_id == message_id:
                return past, record
            past.tree.replay(record)
        text = f"this session has no reply {quoted(message_id)}"
        raise Refusal(v1.ERROR_REASON_MESSAGE_NOT_FOUND, text, field="message_id")

    async def _rebuilt(self, past: Reading, record: Record) -> v1.GetModelRequestResponse:
        session = past.live.tree.session(record.event.session_id)
        if session.config.backend:
            raise consults.unsupported("makes its own requests, which are not kept", "message_id")
        model = record.event.assistant_message.model or session.config.model
        offer = await self._offer(past, session, record)
        tools = [*client_tools_of(session.config), *offer.tools]
        with CallMemory(self._memory, past, session.id) as memory:
            prompt = prompt_for(session, await memory.load_history(), tools, offer.instructions)
            options = prompt.options_json if model == session.config.model else ""
            prompt = prompt._replace(web_search=offer.web_search, options_json=options)
            try:
                rebuilt = await self._models().rebuilt(
                    model, with_instructions(prompt, session.active), record.sent
                )
            except ModelError as error:
                text = f"the request cannot be rebuilt, since {model} {error}"
                raise Refusal(v1.ERROR_REASON_PROVIDER_NOT_CONFIGURED, text) from None
            body = await asyncio.to_thread(_fitted, rebuilt.body_json)
        if not record.HasField("sent"):
            why = _UNRECORDED
        elif not rebuilt.has_checksum:
            why = _DIFFERENT
        else:
            why = "" if body == rebuilt.body_json else _SHORTENED
        return v1.GetModelRequestResponse(
            body_json=body, model=model, exact=not why, inexact_reason=why
        )

    async def _offer(self, past: Reading, session: SessionState, record: Record) -> offers.Offer:
        if blob_id := record.sent.offer_blob_id:
            return offers.unpacked(await whole_blob(past, session.id, blob_id))
        if not record.HasField("sent"):
            config = session.config
            with suppress(Refusal):
                tools = await self._toolsets.definitions(config, None)
                servers = tuple(tools[len(config.client_tools) :])
                return offers.Offer(servers, "", self._toolsets.searches_web(config))
        return offers.Offer()


def _fitted(body_json: str) -> str:
    """It must fit one response, though its attachments alone may be many times that."""
    if (size := len(body_json.encode())) <= limits.PAGE_BYTES:
        return body_json
    body = msgspec.json.decode(body_json)
    for most in (1_000_000, 100_000, 10_000, 1_000, 100):
        if len(data := msgspec.json.encode(_cut(body, most))) <= limits.PAGE_BYTES:
            return data.decode()
    raise too_large("message_id", size, limits.PAGE_BYTES, "bytes in its request")


def _cut(value: object, most: int) -> object:
    if isinstance(value, dict):
        return {name: _cut(each, most) for name, each in value.items()}
    if isinstance(value, list):
        return [_cut(each, most) for each in value]
    if isinstance(value, str) and len(value) > most:
        return f"{value[:most]}[... {len(value) - most:,} more characters]"
    return value
