"""Builds commits for the stores' tests."""

import uuid
from dataclasses import replace

from turnkeep import v1
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.turn_index import TurnEntry
from turnkeep_server.store.outbox.rows import Entry, NewDelivery, Outgoing
from turnkeep_server.store.rows import Append, Commit, NewSession, SessionQuery

EVERYTHING = 1 << 40


class Tree:
    """Keeps a tree's head and sequences, as the server does."""

    def __init__(self, store, owner="ann", key="", labels=None):
        self.store = store
        self.id = str(uuid.uuid4())
        self.head = Head(self.id, owner, format=1)
        self.sequences = {}
        self.root = NewSession(key, "", labels or {})

    def append(self, *records, session=None, new=None, **fields):
        session = session or self.id
        last = self.sequences.get(session, 0)
        self.sequences[session] = last + len(records)
        if not last:
            new = new or (self.root if session == self.id else NewSession("", self.id, {}))
        defaults = {"state": 1, "state_time": 1, "has_pending_approvals": False, "blobs": {}}
        defaults |= {"config_sequence": 1, "summary": session.encode()}
        return Append(session, last + 1, records, new=new, **defaults | fields)

    def next(self, *appends, wake_time=None, receipt=None, calls=None, tallies=None, **head):
        if not appends and not self.sequences:
            appends = [self.append(b"config")]
        self.head = replace(self.head, version=self.head.version + 1, **head)
        return Commit(self.head, appends, wake_time, receipt, calls, tallies or {})

    async def commit(self, *appends, **fields):
        await self.store.commit(self.next(*appends, **fields))
        return self

    async def add(self, *records, **fields):
        return await self.commit(self.append(*records, **fields))

    async def records(self):
        return await self.store.records(self.id, 0, 100_000, EVERYTHING)

    async def release(self, **tallies):
        await self.store.release(self.id, self.head.version, tallies)


def entry(time, sequence=1, state=v1.AGENT_STATE_COMPLETED, reason=0):
    """A new turn, whose id is its time."""
    opening = v1.TurnSummary(turn_id=str(time)).SerializeToString()
    return TurnEntry(sequence, time, opening, state=state, reason=reason)


async def listed(store, owner="ann", limit=100, **filters):
    page, _ = await store.sessions(SessionQuery(owner, limit, EVERYTHING, **filters))
    return [session.summary.decode() for session in page]


def publishing(commit):
    """Adds each record of the root to the feed, and for the webhook `hook`."""
    root = commit.appends[0]
    sequences = range(root.first_sequence, root.first_sequence + len(root.records))
    events = [(commit.head.owner, root.session_id, "t", each, "kind", 1) for each in sequences]
    deliveries = [NewDelivery(f"{each[1]} {each[3]}", "hook", *each, "{}") for each in events]
    return replace(commit, outgoing=Outgoing([Entry(*each, "") for each in events], deliveries))
