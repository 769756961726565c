"""Makes sessions and admits messages, each exactly once however often it is retried."""

import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from turnkeep import v1
from turnkeep_server.core import admission, consults, forks, imports
from turnkeep_server.core.admission import Incoming
from turnkeep_server.core.agents import MESSAGE_PEER
from turnkeep_server.core.change import Change
from turnkeep_server.core.errors import draining, session_not_found
from turnkeep_server.sessions.controlling import Controlling
from turnkeep_server.sessions.engine import Engine
from turnkeep_server.sessions.forking import read_for_fork
from turnkeep_server.sessions.live import LiveTree
from turnkeep_server.sessions.reading import Reading, check_cursor
from turnkeep_server.sessions.receipts import Caller, fingerprint, once, require_same
from turnkeep_server.sessions.trees import Trees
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
    ) -> None:
        self._engine = engine
        self._store = engine.store
        self._reading = reading
        self._controlling = controlling
        self._check_config = check_config

    async def admit(self, caller: Caller, target: Target, message: Incoming) -> Admitted:
        is_named = bool(target.session_id or target.session_key)
        digest = _digest(message) if caller.request_id else b""

        async def first() -> Admitted:
            # A peer's message is part of a call in flight, which a draining server finishes.
            if not message.sender:
                self._refuse_if_draining()
            await self._engine.quotas.check_spend(caller.owner)
            async with self._session_for(caller, target) as live:
                session_id = target.session_id or live.root_id
                if message.config is not None:
                    caller.permit(message.config)
                elif live.head.version:  # The operator may have taken an `allow` entry away since.
                    caller.permit(live.folded(session_id).state.requested_config)
                if message.config is not None or not live.head.version:
                    await self._check_config(message.config or v1.AgentConfig())

                def decide(change: Change) -> tuple[str, int]:
                    session = change.commanded(session_id)
                    check_cursor(session, target.cursor)
                    if message.sender and MESSAGE_PEER not in session.config.tools:
                        raise session_not_found()
                    if not session.sequence:
                        self._create(change, caller, target, message.config)
                    return admission.admit(change, session, message), session.sequence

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
            require_same(receipt, same_session and receipt.digest[:-1] == digest)
            async with self._reading.opened(caller.owner, receipt.session_id) as live:
                session = live.folded(receipt.session_id).state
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
        labels = [part for label in sorted(target.labels.items()) for part in label]
        history = [each.SerializeToString(deterministic=True) for each in messages]
        digest = fingerprint("create", target.session_key, _encoded(config), *labels, "", *history)

        async def prepare() -> Callable[[Change], None]:
            caller.permit(config or v1.AgentConfig())
            await self._check_config(config or v1.AgentConfig())

            def build(change: Change) -> None:
                self._create(change, caller, target, config)
                imports.import_messages(change, change.root, messages)

            return build

        return await self._make(caller, target, digest, prepare)

    async def fork(
        self, caller: Caller, source_id: str, through_turn_id: str, config: v1.AgentConfig | None
    ) -> v1.Session:
        async def prepare() -> Callable[[Change], None]:
            async with self._reading.opened(caller.owner, source_id) as source:
                copy = await read_for_fork(self._store, source, source_id, through_turn_id)
            caller.permit(copy.origin.config if config is None else config)
            if config is not None:
                await self._check_config(config)
                consults.check_fixed(v1.AgentConfig(), self._engine.agents.resolve(config))
                copy.origin.config.CopyFrom(config)

            def build(change: Change) -> None:
                admission.create_session(change, change.root, copy.origin)
                forks.copy_turns(change, change.root, copy.records, copy.blobs)

            return build

        digest = fingerprint("fork", source_id, through_turn_id, _encoded(config))
        return await self._make(caller, Target(), digest, prepare)

    async def _make(
        self,
        caller: Caller,
        target: Target,
        digest: bytes,
        prepare: Callable[[], Awaitable[Callable[[Change], None]]],
    ) -> v1.Session:
        """Makes an idle session, unless the target's key already names one."""

        async def first() -> v1.Session:
            self._refuse_if_draining()
            async with self._session_for(caller, target) as live:
                build = (lambda _: None) if live.head.version else await prepare()
                receipt = Receipt(caller.request_id, digest, live.root_id, "")
                await self._engine.command(
                    live, build, receipt=(lambda _: receipt) if caller.request_id else None
                )
                return self._reading.view(live, live.root_id)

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


def _digest(message: Incoming) -> bytes:
    files = [each.SerializeToString(deterministic=True) for each in message.attachments]
    return fingerprint(
        "turn", message.text, _encoded(message.config), message.context_json, message.sender, *files
    )
