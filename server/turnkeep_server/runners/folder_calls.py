"""Lends a session's folder to one call of a built-in tool at a time, and stores what it wrote.

The files are stored before the call's result, so they hold all that the log says was done.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from weakref import WeakValueDictionary

from turnkeep import v1
from turnkeep_server.backends.backend import BackendError
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.places import Places
from turnkeep_server.core.log.tree import Tree
from turnkeep_server.core.rules.work import ToolRun
from turnkeep_server.engine.job import Job
from turnkeep_server.runners.failures import Failures
from turnkeep_server.runners.folders import SessionFolders
from turnkeep_server.sandbox.paths import WorkPaths
from turnkeep_server.sandbox.sandbox import Sandbox
from turnkeep_server.tools import results
from turnkeep_server.tools.builtin.tool import Folder, UseFolder

_CUT = (
    "The outcome of this call is unknown: the turn ended first. It may or may not have taken "
    "effect, so check before you repeat it."
)


@dataclass(frozen=True, slots=True)
class Outcome:
    result: v1.ToolResult
    error: v1.AgentError | None = None  # The folder could not be made or stored, so the turn fails.


class FolderCalls:
    def __init__(self, folders: SessionFolders, sandbox: Sandbox, failures: Failures) -> None:
        self._folders = folders
        self._sandbox = sandbox
        self._failures = failures
        self._in_use = WeakValueDictionary[str, asyncio.Lock]()
        self._places = Places(2 * limits.COMMANDS_AT_ONCE, for_each_owner=limits.COMMANDS_AT_ONCE)

    async def run(self, job: Job, item: ToolRun, use: UseFolder, *, writes: bool) -> Outcome:
        session_id = _whose_folder(job.live.tree, item.session_id)
        try:
            async with asyncio.timeout(None) as limit:
                watching = asyncio.create_task(_cut_short_at_ending(job, item, limit))
                try:
                    return await self._run(job, item, session_id, use, writes=writes)
                finally:
                    watching.cancel()
        except TimeoutError:
            if not limit.expired():
                raise
        if writes:
            with contextlib.suppress(BackendError, Refusal):  # The turn has its ending already.
                await self._folders.save(job, session_id)
        return Outcome(v1.ToolResult(outcome=v1.TOOL_OUTCOME_UNKNOWN, is_error=True, content=_CUT))

    async def _run(
        self, job: Job, item: ToolRun, session_id: str, use: UseFolder, *, writes: bool
    ) -> Outcome:
        async with self._in_use.setdefault(session_id, asyncio.Lock()):
            with self._places.in_line(job.live.head.owner) as place:
                await place
                try:
                    result = await self._use(job, session_id, use)
                except (BackendError, Refusal) as error:
                    return Outcome(results.not_run(str(error)), self._error(item, error))
                try:
                    if writes:
                        await self._folders.save(job, session_id)
                except (BackendError, Refusal) as error:
                    result.content += f"\n[The call ran, but its work may not be stored: {error}]"
                    return Outcome(result, self._error(item, error))
                return Outcome(result)

    async def _use(self, job: Job, session_id: str, use: UseFolder) -> v1.ToolResult:
        await job.wait_until_trusted()
        place = await self._folders.open(job, session_id)
        await job.wait_until_trusted()  # A clone may have outlasted the lease.
        async with self._sandbox.confined(place.grants) as box:
            result = await use(Folder(box, WorkPaths(box.work, place.cwd)))
        if place.notice:
            result.content = f"{place.notice}\n{result.content}"
        return result

    def _error(self, item: ToolRun, error: BackendError | Refusal) -> v1.AgentError:
        reason = v1.ERROR_REASON_WORKSPACE_UNAVAILABLE
        return self._failures.error(item, reason, str(error), error.detail, retryable=False)


async def _cut_short_at_ending(job: Job, item: ToolRun, limit: asyncio.Timeout) -> None:
    """A turn that is asked to end waits for its call to stop, and to store what it has written."""
    while (turn := job.live.tree.session(item.session_id).holder_of(item.call_id)) is not None:
        if turn.ending is not None:
            limit.reschedule(0)
            return
        await job.live.changed()


def _whose_folder(tree: Tree, session_id: str) -> str:
    """A subagent works in its caller's folder, unless it names a workspace of its own."""
    session = tree.session(session_id)
    while session.origin.parent_session_id and not session.config.workspace.name:
        session = tree.session(session.origin.parent_session_id)
    return session.id
