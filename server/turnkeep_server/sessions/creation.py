"""Makes idle sessions: empty, from a history that a caller brings, or as a fork of another."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.base.errors import draining
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import admission, guarding, replays
from turnkeep_server.core.rules.commands import end_users, updates
from turnkeep_server.core.rules.configs import merging
from turnkeep_server.core.rules.copies import forks, imports
from turnkeep_server.engine.creating import PIECE_BYTES, Creator, NewTree
from turnkeep_server.engine.engine import Command, Engine
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.resident.memory import Claim, Pool
from turnkeep_server.engine.user_quotas import UserQuotas
from turnkeep_server.sessions.forking import ForkSource
from turnkeep_server.sessions.ids import new_id
from turnkeep_server.sessions.intake import Target
from turnkeep_server.sessions.policy import ConfigPolicy
from turnkeep_server.sessions.request_ids import Caller, encoded, fingerprint, once, require_same
from turnkeep_server.sessions.screening import Screening
from turnkeep_server.sessions.views import Views
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Origin

Build = Callable[[NewTree, Claim], Awaitable[None]]
_COPIES = 4  # Of a piece, on its way into the store.


@dataclass(frozen=True)
class Creation:
    _store: Store
    _leases: Leases
    _engine: Engine
    _creator: Creator
    _memory: Pool
    _policy: ConfigPolicy
    _views: Views
    _screening: Screening
    _users: UserQuotas

    async def create(
        self,
        caller: Caller,
        target: Target,
        given: v1.AgentConfig | None,
        messages: Sequence[v1.AgentMessage],
    ) -> v1.Session:
        async def build(tree: NewTree, claim: Claim) -> None:
            config, user = given, caller.user
            agents = await self._policy.agents.reached(
                caller.owner, given, user.first_config() if user else None
            )
            tree.use(agents)
            if user is not None:
                part = end_users.config_part(user, agents, given, None)
                config = part and merging.merged(v1.AgentConfig(), part)
            self._policy.check_allowed(caller.owner, config or v1.AgentConfig(), agents)
            await self._policy.check_runnable(config or v1.AgentConfig(), agents)
            origin = target.origin(caller, config)
            await import_into(tree, origin, *await self.screened(tree, claim, origin, messages))

        digest = await _digest(target, given, messages) if caller.request_id else b""
        return await self.make(caller, target, digest, build)

    async def fork(
        self, caller: Caller, source_id: str, through_turn_id: str, config: v1.AgentConfig | None
    ) -> v1.Session:
        async def build(tree: NewTree, claim: Claim) -> None:
            async with self._engine.opened(caller.owner, source_id) as live:
                folded = live.folded(source_id)
                replays.check_not_replay(folded.state, "cannot be forked")
                last = forks.last_sequence(folded.ledger, through_turn_id)
                source = ForkSource(self._store, live, source_id, last)
                last_config, largest = await source.survey()
                requested = last_config if config is None else config
                tree.use(agents := await self._policy.agents.reached(caller.owner, requested))
                self._policy.check_allowed(caller.owner, requested, agents)
                if config is not None:
                    await self._policy.check_runnable(config, agents)
                    source.check_config(agents.resolve(config))
                await claim.take(memory_for(largest))
                await source.copy_into(tree, requested)

        digest = fingerprint("fork", source_id, through_turn_id, encoded(config))
        return await self.make(caller, Target(), digest, build)

    async def screened(
        self, tree: NewTree, claim: Claim, origin: Origin, messages: Sequence[v1.AgentMessage]
    ) -> tuple[Sequence[v1.AgentMessage], Sequence[v1.GuardVerdict]]:
        """A history as the guards leave it, once there is memory to store it."""
        verdicts: Sequence[v1.GuardVerdict] = ()
        if messages and self._screening.is_needed:
            messages, verdicts = await self._screening.history(
                tree.change.root.id, origin, messages
            )
        largest = max([each.ByteSize() async for each in in_slices(messages)], default=0)
        await claim.take(memory_for(largest) if messages else 0)
        return messages, verdicts

    async def make(self, caller: Caller, target: Target, digest: bytes, build: Build) -> v1.Session:
        """Makes the session, unless its key already names one."""

        async def first() -> v1.Session:
            if self._leases.is_draining:
                raise draining()
            key = target.session_key
            existing = key and await self._store.session_for_key(caller.owner, key)
            receipt = Receipt(caller.request_id, digest, existing or new_id("ses"), "")
            if existing:
                async with self._engine.opened(caller.owner, existing) as live:
                    updates.check_user(live.tree.root, target.user_id)
                    if caller.request_id:
                        keep = Command(lambda _: None, lambda _: receipt)
                        await self._users.run(
                            self._engine, live, keep, caller.owner, caller.user_id
                        )
                    return self._views.of(live, existing)
            return self._views.of_state(await self._store_new(caller, receipt, build))

        async def repeat(receipt: Receipt) -> v1.Session:
            require_same(receipt, receipt.digest == digest)
            async with self._engine.opened(caller.owner, receipt.session_id) as live:
                return self._views.of(live, receipt.session_id)

        return await once(self._store, caller, first, repeat)

    async def _store_new(self, caller: Caller, receipt: Receipt, build: Build) -> SessionState:
        owner, user_id, session_id = caller.owner, caller.user_id, receipt.session_id

        async def build_within_limits(tree: NewTree) -> None:
            await build(tree, claim)
            if room is not None:
                room.take(tree.change, bool(caller.request_id))

        limited = self._users.room(owner, user_id, session_id, is_new=True) if user_id else None
        async with limited or nullcontext() as room:
            with Claim(self._memory, owner) as claim:
                kept = receipt if caller.request_id else None
                return await self._creator.create(session_id, build_within_limits, kept)


async def import_into(
    tree: NewTree,
    origin: Origin,
    messages: Sequence[v1.AgentMessage],
    verdicts: Sequence[v1.GuardVerdict],
) -> None:
    change = tree.change
    admission.create_session(change, change.root, origin)
    async for _ in in_slices(imports.import_messages(change, change.root, messages)):
        await tree.store_piece_if_full()
    async for verdict in in_slices(verdicts):
        guarding.record(change, change.root, "", [verdict])
        await tree.store_piece_if_full()


def memory_for(largest_item: int) -> int:
    return _COPIES * (PIECE_BYTES + largest_item)


async def _digest(
    target: Target, config: v1.AgentConfig | None, messages: Sequence[v1.AgentMessage]
) -> bytes:
    labels = [part for label in sorted(target.labels.items()) for part in label]
    history = [each.SerializeToString(deterministic=True) async for each in in_slices(messages)]
    kind = f"create for {target.user_id}" if target.user_id else "create"
    start = (kind, target.session_key, encoded(config))
    return await asyncio.to_thread(lambda: fingerprint(*start, *labels, "", *history))
