"""Runs a call to one of the server's own tools, and records its result."""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from turnkeep import v1
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.tool_names import MESSAGE_PEER
from turnkeep_server.core.rules import work
from turnkeep_server.engine.blobs import blob_size, whole_blob
from turnkeep_server.engine.job import Job, outlasting_trouble
from turnkeep_server.engine.resident.memory import Claim, Pool
from turnkeep_server.runners.folder_calls import FolderCalls
from turnkeep_server.runners.memories import LentMemories
from turnkeep_server.runners.model.call_memory import TEXT_COPIES
from turnkeep_server.sessions.peers import Peers
from turnkeep_server.store.memories import User
from turnkeep_server.telemetry.current import current_span
from turnkeep_server.tools.builtin.tool import UseFolder, UseMemories
from turnkeep_server.tools.contexts import context_of
from turnkeep_server.tools.toolbox import Toolbox


@dataclass
class _Loan:
    """What a built-in tool is lent for one call."""

    _in_folders: FolderCalls
    _using_memories: WeakValueDictionary[str, asyncio.Lock]
    _job: Job
    _item: work.ToolRun
    error: v1.AgentError | None = None  # Why the turn cannot go on.

    async def in_folder(self, use: UseFolder, *, writes: bool) -> v1.ToolResult:
        outcome = await self._in_folders.run(self._job, self._item, use, writes=writes)
        self.error = outcome.error
        return outcome.result

    async def with_memories(self, use: UseMemories) -> v1.ToolResult:
        job, item = self._job, self._item
        session = job.live.folded(item.session_id).state
        turn = session.holder_of(item.call_id)
        if turn is None or not session.origin.user_id:
            return await use(None)
        user = User(session.origin.owner, session.origin.user_id)
        is_repeat = turn.calls[item.call_id].starts > 1
        async with self._using_memories.setdefault(session.id, asyncio.Lock()):
            await job.wait_until_trusted()
            return await use(LentMemories(job.store, user, session.id, is_repeat))


@dataclass(frozen=True)
class ToolRunner:
    _toolbox: Toolbox
    _peers: Peers
    _in_folders: FolderCalls
    _memory: Pool
    _using_memories: WeakValueDictionary[str, asyncio.Lock] = field(
        default_factory=WeakValueDictionary
    )

    async def perform(self, job: Job, item: work.ToolRun) -> None:
        loan = _Loan(self._in_folders, self._using_memories, job, item)
        with Claim(self._memory, job.live.head.owner) as claim:
            result = await self._run(job, item, claim, loan)
            await job.record(lambda change: work.tool_returned(change, item, result, loan.error))

    async def _run(self, job: Job, item: work.ToolRun, claim: Claim, loan: _Loan) -> v1.ToolResult:
        session = job.live.folded(item.session_id).state
        turn = session.holder_of(item.call_id)
        assert turn is not None
        call = turn.calls[item.call_id].call
        arguments = call.arguments_json
        if blob_id := call.arguments_blob_id:
            size = await outlasting_trouble(
                lambda: blob_size(job.store, job.live, session.id, blob_id)
            )
            await claim.take(size * TEXT_COPIES)
            arguments = (await whole_blob(job, session.id, blob_id)).decode()
        await job.wait_until_trusted()
        if call.name == MESSAGE_PEER:
            return await self._peers.send(session, turn, call.id, arguments)
        context = context_of(session, turn, call.id)
        current_span.set(traces.of_call(turn, call.id))
        return await self._toolbox.call(call.name, arguments, context, loan)
