"""Makes sessions and admits messages, each exactly once however often it is retried."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import draining, session_not_found
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.rules import admission, consults, imports, merging
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.core.rules.agents import MESSAGE_PEER
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.live import LiveTree
from turnkeep_server.engine.memory import Claim
from turnkeep_server.engine.trees import Trees
from turnkeep_server.runners.spending import Spending
from turnkeep_server.sessions.commands import Controlling
from turnkeep_server.sessions.forking import RECORD_COPIES, ForkSource
from turnkeep_server.sessions.queries import Reading, check_cursor
from turnkeep_server.sessions.request_ids import (
    Caller,
    ConfigMoved,
    fingerprint,
    once,
    require_same,
)
from turnkeep_server.store.rows import Receipt
from turnkeep_server.stored.v1.record_pb2 import Origin


@dataclass(frozen=True, slots=True)
class Target:
    """The session that a message is for. With neither name, a new one."""

    session_id: str = ""
    session_key: str = ""
    may_create: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)
    cursor: int = 0  # The caller's place in the log, which must exist.


@dataclass(frozen=True, slots=True)
class Admitted:
    """A context manager: the turn's tree stays pinned until it is left."""

    trees: Trees
    live: LiveTree
    session_id: str
    turn_id: str
    sequence: int  # Where the log stood when the caller joined.

    def __enter__(self) -> "Admitted":
        return self

    def __exit__(self, *_: object) -> None:
        self.trees.unpin(self.live)


def new_id(prefix: str) -> str:
    # The time comes first, so that an index grows at its end.
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{secrets.token_hex(9)}"


class Admitting:
    def __init__(
        self,
        engine: Engine,
        reading: Reading,
        controlling: Controlling,
        check_config: Callable[[v1.AgentConfig], Awaitable[None]],
        spending: Spending,
    ) -> None:
        self._engine = engine
        self._spending = spending
        self._store = engine.store
        self._reading = reading
        self._controlling = controlling
        self._check_config = check_config

    async def admit(self, caller: Caller, target: Target, message: Incoming) -> Admitted:
        is_named = bool(target.session_id or target.session_key)
        digest = _digest(message, message.merge_config) if caller.request_id else b""

        async def first() -> Admitted:
            # A peer's message is part of a call in flight, which a draining server finishes.
            if not message.sender:
                self._refuse_if_draining()
            async with self._session_for(caller, target) as live:
                if not message.sender:
                    trees = self._engine.trees
                    await trees.room_to_grow(live, caller.owner, _bytes_in_tree(message))
                    self._refuse_if_draining()
                session_id = target.session_id or live.root_id
                exists = bool(live.head.version)
                last = live.folded(session_id).state.last_requested if exists else v1.AgentConfig()
                whole = _with_whole_config(message, last)
                config = last if whole.config is None else whole.config
                caller.permit(config)  # The operator may have taken an `allow` entry away since.
                if message.config is not None or not exists:
                    await self._check_config(config)
                await self._spending.check(caller.owner, config)

                def decide(change: Change) -> tuple[str, int]:
                    session = change.commanded(session_id)
                    if message.merge_config and session.last_requested != last:
                        raise ConfigMoved
                    check_cursor(session, target.cursor)
                    if message.sender and MESSAGE_PEER not in session.config.tools:
                        raise session_not_found()
                    if not session.sequence:
                        self._create(change, caller, target, whole.config)
                    return admission.admit(change, session, whole), session.sequence

                def receipt(outcome: tuple[str, int]) -> Receipt:
                    marked = digest + bytes([is_named])
                    return Receipt(caller.request_id, marked, session_id, outcome[0])

                turn_id, sequence = await self._engine.command(
                    live, decide, receipt=receipt if caller.request_id else None
                )
                self._controlling.follow_up(live)
                return self._admitted(live, session_id, turn_id, sequence)

        async def repeat(receipt: Receipt) -> Admitted:
            named = await self._find(caller, target)
            # Once it knows the session that its first call made, a retry may name it.
            same_session = named == receipt.session_id if is_named else receipt.digest[-1] == 0
            # A client that was upgraded between two tries may have begun to merge.
            same_content = receipt.digest[:-1] in (digest, _digest(message, merges=False))
            require_same(receipt, same_session and same_content)
            async with self._reading.opened(caller.owner, receipt.session_id) as live:
                folded = live.folded(receipt.session_id)
                session, span = folded.state, folded.ledger.turns[receipt.turn_id]
                require_same(receipt, message.attempt in span.attempts)
                check_cursor(session, target.cursor)
                return self._admitted(live, session.id, receipt.turn_id, session.sequence)

        return await once(self._store, caller, first, repeat)

    async def create(
        self,
        caller: Caller,
        target: Target,
        config: v1.AgentConfig | None,
        messages: Sequence[v1.AgentMessage],
    ) -> v1.Session:
        digest = b""
        if caller.request_id:
            labels = [part for label in sorted(target.labels.items()) for part in label]
            history = [m.SerializeToString(deterministic=True) async for m in in_slices(messages)]
            start = ("create", target.session_key, _encoded(config))
            digest = await asyncio.to_thread(lambda: fingerprint(*start, *labels, "", *history))

        async def build(change: Change) -> None:
            caller.permit(config or v1.AgentConfig())
            await self._check_config(config or v1.AgentConfig())
            await claim.take(RECORD_COPIES * sum([m.ByteSize() async for m in in_slices(messages)]))
            self._create(change, caller, target, config)
            async for _ in in_slices(imports.import_messages(change, change.root, messages)):
                pass

        with Claim(self._engine.memory.work, caller.owner) as claim:
            return await self._make(caller, target, digest, build)

    async def fork(
        self, caller: Caller, source_id: str, through_turn_id: str, config: v1.AgentConfig | None
    ) -> v1.Session:
        async def build(change: Change) -> None:
            async with self._reading.opened(caller.owner, source_id) as live:
                source = ForkSource(self._store, live, source_id, through_turn_id)
                requested = await source.requested_config() if config is None else config
                caller.permit(requested)
                if config is not None:
                    await self._check_config(config)
                    consults.check_fixed(v1.AgentConfig(), self._engine.agents.resolve(config))
                await claim.take(await source.memory_needed())
                await source.copy_into(change, requested)

        digest = fingerprint("fork", source_id, through_turn_id, _encoded(config))
        with Claim(self._engine.memory.work, caller.owner) as claim:
            return await self._make(caller, Target(), digest, build)

    async def _make(
        self,
        caller: Caller,
        target: Target,
        digest: bytes,
        build: Callable[[Change], Awaitable[None]],
    ) -> v1.Session:
        """Makes an idle session, unless the target's key already names one."""

        async def first() -> v1.Session:
            self._refuse_if_draining()
            existing = await self._find(caller, target)
            receipt = Receipt(caller.request_id, digest, existing or new_id("ses"), "")
            if not existing:
                kept = receipt if caller.request_id else None
                made = await self._engine.create(receipt.session_id, build, kept)
                return self._reading.view_of(made)
            async with self._reading.opened(caller.owner, existing) as live:
                if caller.request_id:
                    await self._engine.command(live, lambda _: None, receipt=lambda _: receipt)
                return self._reading.view(live, existing)

        async def repeat(receipt: Receipt) -> v1.Session:
            require_same(receipt, receipt.digest == digest)
            async with self._reading.opened(caller.owner, receipt.session_id) as live:
                return self._reading.view(live, receipt.session_id)

        return await once(self._store, caller, first, repeat)

    def _refuse_if_draining(self) -> None:
        if self._engine.leases.draining:
            raise draining()

    def _admitted(self, live: LiveTree, session_id: str, turn_id: str, sequence: int) -> Admitted:
        trees = self._engine.trees
        return Admitted(trees, trees.pin(live.root_id), session_id, turn_id, sequence)

    async def _find(self, caller: Caller, target: Target) -> str | None:
        if target.session_key:
            return await self._store.session_for_key(caller.owner, target.session_key)
        return target.session_id

    @asynccontextmanager
    async def _session_for(self, caller: Caller, target: Target) -> AsyncIterator[LiveTree]:
        """The target's tree, which is empty if the session is yet to be made."""
        if session_id := await self._find(caller, target):
            async with self._reading.opened(caller.owner, session_id, current=False) as live:
                yield live
        elif target.may_create:
            with self._engine.trees.pinned(new_id("ses")) as live:
                live.stale = False
                yield live
        else:
            raise session_not_found()

    @staticmethod
    def _create(
        change: Change, caller: Caller, target: Target, config: v1.AgentConfig | None
    ) -> None:
        origin = Origin(
            owner=caller.owner, session_key=target.session_key, labels=target.labels, config=config
        )
        admission.create_session(change, change.root, origin)


def _encoded(config: v1.AgentConfig | None) -> bytes:
    return b"" if config is None else b"+" + config.SerializeToString(deterministic=True)


def _bytes_in_tree(message: Incoming) -> int:
    config = 0 if message.config is None else message.config.ByteSize()
    return min(len(message.text), limits.INLINE_FIELD_BYTES) + len(message.context_json) + config


def _with_whole_config(message: Incoming, last: v1.AgentConfig) -> Incoming:
    if message.config is None or not message.merge_config:
        return message
    return replace(message, config=merging.merged(last, message.config))


def _digest(message: Incoming, merges: bool) -> bytes:
    """Released servers have stored these. The message's `attempt` is compared with the log's."""
    files = [each.SerializeToString(deterministic=True) for each in message.attachments]
    kind, config = "merged turn" if merges else "turn", _encoded(message.config)
    return fingerprint(kind, message.text, config, message.context_json, message.sender, *files)
