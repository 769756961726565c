"""Where a model's reply goes while it is being written."""

import asyncio
from collections.abc import Callable

from turnkeep_server.base.limits import TOOL_NAME_CHARACTERS
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import work
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.job import Job
from turnkeep_server.engine.resident.draft import FIRST_CALL, REASONING, TEXT

_HOLD_SECONDS = 0.1


class DraftWriter:
    """Into the session's draft, for its readers."""

    def __init__(self, job: Job, session_id: str) -> None:
        self._job = job
        self._session_id = session_id
        self._draft = job.live.drafts[session_id]
        self._wait_reason = job.live.tree.session(session_id).wait_reason
        self._arguments: dict[int, list[str]] = {}  # Not yet in the draft, by channel.
        self._timer: asyncio.TimerHandle | None = None

    @property
    def message_id(self) -> str:
        return self._draft.message_id

    @property
    def size(self) -> int:
        return sum(map(len, self._draft.channels.values()))

    def add_text(self, text: str) -> None:
        self._draft.add(TEXT, text)

    def add_reasoning(self, text: str) -> None:
        self._draft.add(REASONING, text)

    def add_arguments(self, index: int, name: str, text: str) -> None:
        """They are held for a moment, so a reply that ends within it costs readers no deltas."""
        channel = FIRST_CALL + index
        if channel not in self._draft.channels and channel not in self._arguments:
            self._arguments[channel] = [" ".join(name[:TOOL_NAME_CHARACTERS].split("\n")) + "\n"]
        self._arguments.setdefault(channel, []).append(text)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, self._show_arguments)

    def _show_arguments(self) -> None:
        for channel, pieces in self._arguments.items():
            self._draft.add(channel, "".join(pieces))
        self.close()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._arguments, self._timer = {}, None

    async def discard(self, reason: str) -> None:
        self.close()
        if not self._draft.is_empty:
            await self.record(
                lambda change, at, draft: work.discard_draft(change, at, draft, reason)
            )
        await self._job.wait_until_trusted()
        self._draft = self._job.live.drafts[self._session_id]

    async def restart(self, reason: str) -> None:
        await self.discard(reason)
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


class HoldingWriter(DraftWriter):
    """Keeps from readers what guards have yet to pass. They get it once it is stored."""

    def __init__(self, job: Job, session_id: str, *, holds_text: bool) -> None:
        super().__init__(job, session_id)
        self._holds_text = holds_text
        self._held = 0

    @property
    def size(self) -> int:
        return super().size + self._held

    def add_text(self, text: str) -> None:
        if self._holds_text:
            self._held += len(text)
        else:
            super().add_text(text)

    def add_reasoning(self, text: str) -> None:
        if self._holds_text:
            self._held += len(text)
        else:
            super().add_reasoning(text)

    def add_arguments(self, index: int, name: str, text: str) -> None:
        self._held += len(text)

    async def discard(self, reason: str) -> None:
        self._held = 0
        await super().discard(reason)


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
