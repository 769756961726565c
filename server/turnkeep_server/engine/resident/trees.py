"""Keeps trees in memory while they are in use, and the latest few for a while after."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable

from turnkeep_server.base import limits
from turnkeep_server.base.errors import draining, session_not_found
from turnkeep_server.core.log.tree import Tree
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.memory import Claim, Pool
from turnkeep_server.store.failures import store_unavailable

IDLE_TREES = 512
IDLE_BYTES = 48 * limits.MIB


class Trees:
    def __init__(self, memory: Pool) -> None:
        self.is_closed = False  # Streams and waits are to end, so that their callers go elsewhere.
        self._memory = memory
        self.in_use: dict[str, LiveTree] = {}
        self._idle: OrderedDict[str, LiveTree] = OrderedDict()
        self._idle_bytes = 0

    def pin(self, root_id: str) -> LiveTree:
        """Keeps the tree in memory until `unpin`. It may not have been read yet."""
        live = self.in_use.get(root_id)
        if live is None:
            live = self.in_use[root_id] = self.forget(root_id) or LiveTree(root_id)
            self.weigh(live)
        live.pins += 1
        return live

    def unpin(self, live: LiveTree) -> None:
        live.pins -= 1
        if live.pins:
            return
        del self.in_use[live.root_id]
        if live.claim is not None:
            live.claim.resize(0)
        if live.gone or not live.head.version:
            return
        live.recent.clear()
        self._idle[live.root_id] = live
        self._idle_bytes += live.size
        while len(self._idle) > (1 if self._idle_bytes > IDLE_BYTES else IDLE_TREES):
            self.forget(next(iter(self._idle)))

    def weigh(self, live: LiveTree) -> None:
        """Counts a tree that is in use against the memory budget, if it is large."""
        if live.size > limits.LARGE_TREE_BYTES and live.pins:
            live.claim = live.claim or Claim(self._memory, live.head.owner)
            size = live.footprint()
            live.claim.resize(size if size > limits.LARGE_TREE_BYTES else 0)

    async def room_to_grow(self, live: LiveTree, owner: str, size: int) -> None:
        """Holds a message back while its owner's trees have taken their share.

        A small one waits only if it would lengthen the queue of a tree that is large.
        """
        size *= 2
        if live.claim is not None and live.claim.size and live.tree.root.queued:
            size += limits.MEMORY_UNCOUNTED
        if size > limits.MEMORY_UNCOUNTED:
            with Claim(self._memory, owner) as claim:
                await claim.take(size)

    def pinned(self, root_id: str) -> "Pinned":
        return Pinned(self, root_id)

    def forget(self, root_id: str) -> LiveTree | None:
        live = self._idle.pop(root_id, None)
        if live is not None:
            self._idle_bytes -= live.size
        return live

    def doubt_all(self) -> None:
        """After a failover of the database, which may have lost its latest commits."""
        for live in (*self.in_use.values(), *self._idle.values()):
            live.stale = live.doubted = True

    def wake_all(self) -> None:
        for live in self.in_use.values():
            live.wake()

    def close(self) -> None:
        self.is_closed = True
        self.wake_all()

    async def until(
        self, live: LiveTree, holds: Callable[[], object], session_id: str = ""
    ) -> None:
        tree = live.tree
        while not holds():
            await self.next_change(live, tree, session_id)

    def next_change(self, live: LiveTree, tree: Tree, session_id: str = "") -> Awaitable[None]:
        """Refuses if no change can come to `tree`, the fold that the caller has been reading."""
        if live.gone:
            raise session_not_found()
        if live.tree is not tree:
            raise store_unavailable("it lost this session's latest events in a failover")
        if self.is_closed:
            raise draining()
        return live.changed(session_id)


class Pinned:
    """Keeps a tree in memory for the length of a `with` block."""

    __slots__ = ("_live", "_root_id", "_trees")

    def __init__(self, trees: Trees, root_id: str) -> None:
        self._trees, self._root_id = trees, root_id

    def __enter__(self) -> LiveTree:
        self._live = self._trees.pin(self._root_id)
        return self._live

    def __exit__(self, *_: object) -> None:
        self._trees.unpin(self._live)
