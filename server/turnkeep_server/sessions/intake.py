"""Admits messages, each exactly once however often it is retried."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import draining, session_not_found
from turnkeep_server.core.log.tool_names import MESSAGE_PEER
from turnkeep_server.core.rules import admission
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.commands import end_users, updates
from turnkeep_server.core.rules.configs import merging
from turnkeep_server.engine.endings import PendingEndings
from turnkeep_server.engine.engine import Command, Engine
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.engine.user_quotas import UserQuotas
from turnkeep_server.sessions.cursors import check_cursor
from turnkeep_server.sessions.ids import new_id
from turnkeep_server.sessions.policy import ConfigPolicy
from turnkeep_server.sessions.request_ids import (
    Caller,
    ConfigMoved,
    encoded,
    fingerprint,
    once,
    require_same,
)
from turnkeep_server.sessions.screening import Screening
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Origin


@dataclass(frozen=True, slots=True)
class Target:
    """The session that a message is for. With neither name, a new one."""

    session_id: str = ""
    session_key: str = ""
    may_create: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)
    user_id: str = ""  # A new session gets it, and one that exists must have it.
    cursor: int = 0  # The caller's place in the log, which must exist.
    after_turn_id: str = ""  # It must be the session's latest.

    def origin(self, caller: Caller, config: v1.AgentConfig | None) -> Origin:
        return Origin(
            owner=caller.owner,
            user_id=self.user_id,
            from_user=caller.user is not None,
            session_key=self.session_key,
            labels=self.labels,
            config=config,
        )


@dataclass(frozen=True, slots=True)
class Admitted:
    """A context manager: the turn's tree stays pinned until it is left."""

    trees: Trees
    live: LiveTree
    session_id: str
    turn_id: str
    sequence: int  # Where the log stood when the caller joined.
    answered_at: int = 0  # The sequence of its message, if that has just answered a question.

    def __enter__(self) -> "Admitted":
        return self

    def __exit__(self, *_: object) -> None:
        self.trees.unpin(self.live)


@dataclass(frozen=True)
class Intake:
    _store: Store
    _trees: Trees
    _leases: Leases
    _engine: Engine
    _endings: PendingEndings
    _policy: ConfigPolicy
    _screening: Screening
    _users: UserQuotas

    async def admit(self, caller: Caller, target: Target, message: Incoming) -> Admitted:
        digest = b""
        if caller.request_id:
            digest = _digest(message, message.merge_config) + bytes([_is_named(target)])
        return await once(
            self._store,
            caller,
            lambda: self.admit_new(caller, target, message, digest),
            lambda receipt: self._repeat(caller, target, message, receipt),
        )

    async def admit_new(
        self, caller: Caller, target: Target, message: Incoming, digest: bytes
    ) -> Admitted:
        """For a request id that has no receipt yet. The receipt that it stores has `digest`."""
        self._refuse_if_draining(message)
        async with self._tree_for(caller, target) as live:
            if not message.sender:
                await self._trees.room_to_grow(live, caller.owner, _bytes_in_tree(message))
                self._refuse_if_draining(message)
            session_id, exists = target.session_id or live.root_id, bool(live.head.version)
            last = live.folded(session_id).state.last_requested if exists else v1.AgentConfig()
            user = caller.user
            agents = await self._policy.agents.reached(
                caller.owner, last, message.config, user.first_config() if user else None
            )
            if user:
                await self._users.check_tokens(caller.owner, user.id)
                message = end_users.as_sent_by(user, agents, message, last if exists else None)
            whole = _with_whole_config(message, last)
            config = last if whole.config is None else whole.config
            # The session's own config too, since the operator may have withdrawn an `allow` entry.
            self._policy.check_allowed(caller.owner, config, agents)
            if message.config is not None or not exists:
                await self._policy.check_runnable(config, agents)
            await self._policy.check_affordable(caller.owner, config, agents)
            passed = None
            if self._screening.is_needed:
                origin = target.origin(caller, whole.config)
                passed = await self._screening.message(live, session_id, origin, whole)

            def decide(change: Change) -> tuple[str, int, int]:
                session = change.commanded(session_id)
                if message.merge_config and session.last_requested != last:
                    raise ConfigMoved
                check_cursor(session, target.cursor)
                if message.sender and MESSAGE_PEER not in session.config.tools:
                    raise session_not_found()
                if change.is_first:
                    admission.create_session(change, session, target.origin(caller, whole.config))
                updates.check_user(session, target.user_id)
                admission.check_latest(session, target.after_turn_id)
                turn_id = (
                    passed.admit(change, session)
                    if passed
                    else admission.admit(change, session, whole)
                )
                if turn_id == message.turn_id:
                    return turn_id, session.sequence, 0
                own = (each.event for each in change.records() if each.event.turn_id == turn_id)
                answers = (event for event in own if event.user_message.tool_call_id)
                return turn_id, session.sequence, next((each.sequence for each in answers), 0)

            def receipt(outcome: tuple[str, int, int]) -> Receipt:
                turn_id, _, answered_at = outcome  # A repeat's stream must start there too.
                place = f"{turn_id}@{answered_at}" if answered_at else turn_id
                return Receipt(caller.request_id, digest, session_id, place)

            command = Command(decide, receipt if caller.request_id else None, agents=agents)
            outcome = await self._users.run(
                self._engine, live, command, caller.owner, caller.user_id
            )
            self._endings.follow(live)
            return self._admitted(live, session_id, *outcome)

    async def screened(self, owner: str, target: Target, message: Incoming) -> Incoming:
        """As the input guards leave it, for a message that is kept elsewhere until it is sent."""
        if not self._screening.is_needed:
            return message
        async with self._tree_for(Caller(owner), target) as live:
            session_id, exists = target.session_id or live.root_id, bool(live.head.version)
            last = live.folded(session_id).state.last_requested if exists else v1.AgentConfig()
            whole = _with_whole_config(message, last)
            origin = target.origin(Caller(owner), whole.config)
            return (await self._screening.message(live, session_id, origin, whole)).message

    async def _repeat(
        self, caller: Caller, target: Target, message: Incoming, receipt: Receipt
    ) -> Admitted:
        digest, was_named = receipt.digest[:-1], bool(receipt.digest[-1])
        # Once it knows the session that its first call made, a retry may name it.
        if _is_named(target):
            require_same(receipt, await self._find(caller, target) == receipt.session_id)
        else:
            require_same(receipt, not was_named)
        # A client that was upgraded between two tries may have begun to merge.
        digests = (_digest(message, merges) for merges in {False, message.merge_config})
        require_same(receipt, digest in digests)
        async with self._engine.opened(caller.owner, receipt.session_id) as live:
            folded = live.folded(receipt.session_id)
            require_same(receipt, target.user_id in ("", folded.state.origin.user_id))
            turn_id, _, answered_at = receipt.turn_id.partition("@")
            require_same(receipt, message.attempt in folded.ledger.turns[turn_id].attempts)
            check_cursor(folded.state, target.cursor)
            return self._admitted(
                live, receipt.session_id, turn_id, folded.state.sequence, int(answered_at or 0)
            )

    def _refuse_if_draining(self, message: Incoming) -> None:
        # A peer's message is part of a call in flight, which a draining server finishes.
        if self._leases.is_draining and not message.sender:
            raise draining()

    def _admitted(self, live: LiveTree, session_id: str, turn_id: str, *places: int) -> Admitted:
        return Admitted(self._trees, self._trees.pin(live.root_id), session_id, turn_id, *places)

    async def _find(self, caller: Caller, target: Target) -> str | None:
        if target.session_key:
            return await self._store.session_for_key(caller.owner, target.session_key)
        return target.session_id

    @asynccontextmanager
    async def _tree_for(self, caller: Caller, target: Target) -> AsyncIterator[LiveTree]:
        """The target's tree, which is empty if the session is yet to be made."""
        if session_id := await self._find(caller, target):
            async with self._engine.opened(caller.owner, session_id, current=False) as live:
                yield live
        elif target.may_create:
            with self._trees.pinned(new_id("ses")) as live:
                live.stale = False
                yield live
        else:
            raise session_not_found()


def _is_named(target: Target) -> bool:
    return bool(target.session_id or target.session_key)


def _bytes_in_tree(message: Incoming) -> int:
    config = 0 if message.config is None else message.config.ByteSize()
    return (
        min(len(message.text), limits.INLINE_FIELD_BYTES)
        + len(message.context_json)
        + len(message.instructions)
        + config
    )


def _with_whole_config(message: Incoming, last: v1.AgentConfig) -> Incoming:
    if message.config is None or not message.merge_config:
        return message
    return replace(message, config=merging.merged(last, message.config), part=message.config)


def _digest(message: Incoming, merges: bool) -> bytes:
    """Released servers have stored these. The message's `attempt` is compared with the log's."""
    files = [each.SerializeToString(deterministic=True) for each in message.attachments]
    kind, config = "merged turn" if merges else "turn", encoded(message.config)
    if message.start_time:
        kind += f" at {message.start_time}"
    if message.instructions:
        kind += f" with {message.instructions}"
    return fingerprint(kind, message.text, config, message.context_json, message.sender, *files)
