"""The trees that this server is running, and the tasks that do their work."""

import asyncio
import math
from collections.abc import Callable

from turnkeep_server.engine.resident.live import Lease, LiveTree
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.store.rows import low_priority_share
from turnkeep_server.store.store import Store


class Leases:
    def __init__(
        self, store: Store, trees: Trees, capacity: int, on_drop: Callable[[], None]
    ) -> None:
        self._store = store
        self._trees = trees
        self._capacity = capacity
        self.held: dict[str, LiveTree] = {}
        self.is_draining = False
        self.is_leaving = False  # The drain's time is up, so work that can be parked must be.
        self._reserved = 0  # Being taken: the store has not answered yet.
        self._fewer = asyncio.Event()  # Set when a lease or a reservation ends.
        self._has_backlog = False  # Trees may be waiting for room, and they come first.
        self._has_low_backlog = False  # The same for low priority, which holds up only its like.
        self._on_drop = on_drop

    @property
    def room(self) -> int:
        return 0 if self.is_draining else max(0, self._capacity - len(self.held) - self._reserved)

    @property
    def may_take(self) -> bool:
        return self.room > 0 and not self._has_backlog

    @property
    def low_priority_room(self) -> int:
        return max(0, self.room - self._capacity + low_priority_share(self._capacity))

    @property
    def may_take_low_priority(self) -> bool:
        return self.low_priority_room > 0 and not self._has_low_backlog

    def note_backlog(self) -> bool:
        """Called once all that fits has been claimed. Returns whether more may be waiting."""
        self._has_backlog = not self.room
        self._has_low_backlog = not self.low_priority_room
        return self._has_backlog

    def stop_taking(self) -> None:
        self.is_draining = True
        for live in self.held.values():
            live.wake()

    def leave(self) -> None:
        self.is_leaving = True
        self.stop_taking()

    async def all_ended(self) -> None:
        while self.held or self._reserved:
            await self._fewer.wait()
            self._fewer.clear()

    def reserve(self, count: int) -> None:
        """Keeps room for leases that are being taken, until `unreserve`."""
        self._reserved += count

    def unreserve(self, count: int) -> None:
        self._reserved -= count
        self._fewer.set()

    def trust_from(self, asked_at: float) -> float:
        """How long a lease is surely ours, if the store granted it on a request made then."""
        cluster = self._store.cluster
        return asked_at + 0.8 * cluster.lease_seconds if cluster else math.inf

    def take(self, live: LiveTree, generation: int, asked_at: float) -> Lease:
        self._trees.pin(live.root_id)
        self.drop(live)
        self.held[live.root_id] = live
        live.lease = Lease(generation, self.trust_from(asked_at))
        return live.lease

    def drop(self, live: LiveTree) -> None:
        """Stops all work on the tree. It does not tell the store."""
        lease, live.lease = live.lease, None
        if lease is None:
            return
        for task in lease.tasks:
            if task is not asyncio.current_task():
                task.cancel()
        if lease.timer is not None:
            lease.timer.cancel()
        del self.held[live.root_id]
        live.wake()
        self._trees.unpin(live)
        self._fewer.set()
        self._on_drop()

    def follow_head(self, live: LiveTree) -> bool:
        """Makes the lease agree with a head that was just read. True if that takes it to recover.

        This is the fence: every commit follows the version at which this was last called.
        """
        head, lease = live.head, live.lease
        is_ours = head.holder == self._store.replica and not live.gone
        if lease is not None and not (is_ours and head.generation == lease.generation):
            self.drop(live)
        if live.lease is None and is_ours and not self.is_draining:
            # The commit or claim that took this lease got no reply.
            self.take(live, head.generation, -math.inf).recovering = True
            return True
        return False
