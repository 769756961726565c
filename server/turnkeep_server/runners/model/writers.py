"""Where a model's reply goes while it is being written."""

from collections.abc import Callable

from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import work
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.draft import REASONING, TEXT
from turnkeep_server.engine.job import Job


class DraftWriter:
    """Into the session's draft, for its readers."""

    def __init__(self, job: Job, session_id: str) -> None:
        self._job = job
        self._session_id = session_id
        self._draft = job.live.drafts[session_id]
        self._wait_reason = ""

    def add_text(self, text: str) -> None:
        self._draft.add(TEXT, text)

    def add_reasoning(self, text: str) -> None:
        self._draft.add(REASONING, text)

    def add_arguments(self, index: int, name: str, text: str) -> None:
        pass

    async def restart(self, reason: str) -> None:
        if not self._draft.is_empty:
            await self.record(
                lambda change, at, draft: work.discard_draft(change, at, draft, reason)
            )
        await self._job.wait_until_trusted()
        self._draft = self._job.live.drafts[self._session_id]
        await self.waiting("")

    async def waiting(self, reason: str) -> None:
        if reason != self._wait_reason:
            self._wait_reason = reason
            await self.record(lambda change, at, draft: work.waiting(change, at, draft, reason))
        await self._job.wait_until_trusted()

    async def record(self, decide: Callable[[Change, SessionState, str], None]) -> None:
        """`decide` is given the session, and the draft's message id."""
        await self._job.record(
            lambda change: decide(change, change.session(self._session_id), self._draft.message_id)
        )


class SilentWriter:
    """Nowhere, for a reply that is no part of the conversation."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def add_text(self, text: str) -> None:
        pass

    def add_reasoning(self, text: str) -> None:
        pass

    def add_arguments(self, index: int, name: str, text: str) -> None:
        pass

    async def restart(self, reason: str) -> None:
        await self._job.wait_until_trusted()

    async def waiting(self, reason: str) -> None:
        await self._job.wait_until_trusted()
