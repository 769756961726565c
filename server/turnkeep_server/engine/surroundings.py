"""Gathers what the core must be told of the world outside the log: its `Circumstances`."""

from dataclasses import replace

from turnkeep_server.core.rules import work, workers
from turnkeep_server.core.rules.change import Circumstances, Heartbeats
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.core.rules.summaries import heads
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.readiness import Readiness
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.stored_agents import StoredAgents
from turnkeep_server.store.store import Store


class Surroundings:
    def __init__(
        self, store: Store, leases: Leases, readiness: Readiness, agents: StoredAgents, home: str
    ) -> None:
        self._store = store
        self._leases = leases
        self._readiness = readiness
        self._agents = agents
        self._home = home if store.cluster else None

    def of(
        self,
        live: LiveTree,
        agents: Agents | None,
        *,
        has_room: bool = True,
        owner_has_room: bool = True,
        may_revoke: bool = False,
    ) -> Circumstances:
        lease, tree = live.lease, live.tree
        decider = heads.Decider(
            lease_generation=lease.generation if lease else 0,
            has_room=has_room and self._leases.may_take,
            is_draining=self._leases.is_draining,
            home=self._home,
            owner_has_room=owner_has_room,
            may_revoke=may_revoke,
        )
        in_turn = in_background = False
        if live.head.version:
            in_turn = work.is_turn_at_work(tree)
            if tree.root.background and not in_turn:
                in_background = bool(lease) or work.is_at_work_in_background(tree.root)
        is_busy = bool(lease) or in_turn or in_background
        standing = heads.standing(live.head, is_busy, decider, in_background=in_background)
        return Circumstances(
            self._store.now(),
            (agents or self._agents.of_file()).asking,
            generation=standing.generation,
            can_run=standing.can_run,
            leased_elsewhere=standing.leased_elsewhere,
            draft=live.freeze_draft,
            holds_lease=standing.holds_lease,
            cannot_run_because=standing.cannot_run_because,
            revokes_lease=standing.revokes_lease,
            heartbeats=live.heartbeats,
        )

    async def read_agent(self, live: LiveTree, agents: Agents, reference: str) -> Agents:
        return await self._agents.added(agents, live.head.owner, [reference])

    async def read_heartbeats(self, live: LiveTree) -> None:
        """Reads workers' heartbeats, but only once those that are known would lose a worker."""
        now, tree = self._store.now(), live.tree
        since = min(self._readiness.reachable_since, now)
        live.heartbeats = known = replace(live.heartbeats, audible_since=since)
        interval = self._agents.of_file().heartbeat_interval
        lapse = workers.next_lapse(tree, known, interval)
        if lapse <= now:
            live.heartbeats = Heartbeats(now, await self._store.heartbeats(live.root_id), since)
