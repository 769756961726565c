"""The trees that this server is running, and the tasks that do their work."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turnkeep_server.engine.live import Lease, LiveTree
from turnkeep_server.engine.trees import Trees
from turnkeep_server.store.store import Store


class Leases:
    def __init__(self, store: Store, trees: Trees, capacity: int) -> None:
        self._store = store
        self._trees = trees
        self._capacity = capacity
        self.held: dict[str, LiveTree] = {}
        self.reserved = 0  # Being taken: the store has not answered yet.
        self.fewer = asyncio.Event()  # Set when a lease or a reservation ends.
        self.backlog = False  # Trees may be waiting for room, and they come first.
        self.draining = False
        self.on_drop: Callable[[], None] = lambda: None

    @property
    def room(self) -> int:
        return 0 if self.draining else max(0, self._capacity - len(self.held) - self.reserved)

    @property
    def may_take(self) -> bool:
        return self.room > 0 and not self.backlog

    @contextmanager
    def reserving(self, count: int) -> Iterator[None]:
        self.reserved += count
        try:
            yield
        finally:
            self.reserved -= count
            self.fewer.set()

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
        for task in lease.tasks.values():
            if task is not asyncio.current_task():
                task.cancel()
        if lease.alarm is not None:
            lease.alarm.cancel()
        del self.held[live.root_id]
        live.wake()
        self._trees.unpin(live)
        self.fewer.set()
        self.on_drop()

    def drop_if_lost(self, live: LiveTree) -> None:
        """The fence. Every commit follows the version at which this was last checked."""
        lease, head = live.lease, live.head
        if lease is not None and (
            live.gone or (head.holder, head.generation) != (self._store.replica, lease.generation)
        ):
            self.drop(live)
