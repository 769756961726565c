"""Gives a session its user's memories: a selection before its model's call, and all to its tool."""

import asyncio
from dataclasses import dataclass
from functools import partial

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.rules import work
from turnkeep_server.engine.job import Job, outlasting_trouble
from turnkeep_server.store.memories import MemoryTable, Saving, User
from turnkeep_server.store.store import Store


@dataclass(frozen=True)
class LentMemories:
    """The `Memories` of one call."""

    _store: Store
    _user: User
    _session_id: str
    is_repeat: bool

    async def save(self, text: str) -> tuple[str, bool] | None:
        store = self._store
        memory_id, outcome = await outlasting_trouble(
            lambda: store.memories.save(self._user, self._session_id, text, store.now())
        )
        if outcome is Saving.SESSION_GONE:
            raise asyncio.CancelledError  # As it would be, once this server hears of the release.
        return None if outcome is Saving.FULL else (memory_id, outcome is Saving.SAVED)

    async def search(self, query: str, limit: int) -> list[v1.Memory]:
        table = self._store.memories
        if query:
            return await outlasting_trouble(partial(table.search, self._user, query, limit))
        return (await outlasting_trouble(partial(table.page, self._user, limit)))[0]

    async def named(self, id_or_text: str) -> v1.Memory | None:
        return await outlasting_trouble(partial(self._store.memories.named, self._user, id_or_text))

    async def delete(self, memory_id: str) -> None:
        delete = self._store.memories.writes.delete
        await outlasting_trouble(partial(delete, self._user, [memory_id]))


async def recall(job: Job, item: work.ModelCall) -> None:
    """Logs a selection if the session lacks one. It does so only as a turn starts, where adding it
    changes nothing that a provider has been sent."""
    folded = job.live.folded(item.session_id)
    origin, history = folded.state.origin, folded.history
    if not origin.user_id or item.iteration != 1 or history.recalled_at:
        return
    if folded.state.is_replay:
        chosen = origin.replay.memories
    else:
        user, topic = User(origin.owner, origin.user_id), history.messages[-1].text
        chosen = await outlasting_trouble(partial(_selection, job.store.memories, user, topic))
    await job.record(lambda change: work.recalled(change, item, chosen))


async def _selection(table: MemoryTable, user: User, topic: str) -> v1.MemoriesRecalled:
    """The newest or, if not all fit, those that bear on the topic and then the newest."""
    newest, has_more = await table.page(user, limits.RECALLED_MEMORIES)
    chosen, count = _fitting(newest, limits.RECALLED_CHARACTERS), len(newest)
    if has_more or len(chosen) < count:
        found = await table.search(user, topic, limits.RECALLED_MEMORIES // 2)
        bearing = _fitting(found, limits.RECALLED_CHARACTERS // 2)
        others = [each for each in newest if each not in bearing]
        chosen = _fitting(bearing + others, limits.RECALLED_CHARACTERS)
        count = await table.count(user)
    chosen.sort(key=lambda memory: memory.create_time.ToMicroseconds())
    return v1.MemoriesRecalled(memories=chosen, left_out=max(count - len(chosen), 0))


def _fitting(memories: list[v1.Memory], characters: int) -> list[v1.Memory]:
    chosen: list[v1.Memory] = []
    for memory in memories:
        if len(memory.text) <= characters and len(chosen) < limits.RECALLED_MEMORIES:
            chosen.append(memory)
            characters -= len(memory.text)
    return chosen
