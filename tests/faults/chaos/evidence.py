"""What the clients, their tools and the database hold at the end of a fault run."""

import json
from collections import Counter
from dataclasses import dataclass, field

import asyncpg

from turnkeep import v1
from turnkeep_server.core.log.records import parse_record


@dataclass(frozen=True)
class Effect:
    """One run of a tool. `deed` names what the model asked for, whatever the call's id."""

    tool: str
    deed: str
    call_id: str
    session_id: str  # Whose model asked: a root, or a subagent.


@dataclass
class Stream:
    """The events of one call to `Watch`, `RunStream` or `ListEvents`, serialised."""

    after: int
    turn_id: str = ""  # Set if it shows that turn alone.
    events: list[bytes] = field(default_factory=list)


@dataclass
class Diary:
    """The clients' own record of one session."""

    session_id: str = ""
    acknowledged: dict[str, str] = field(default_factory=dict)  # Each message's turn.
    delayed: dict[str, int] = field(default_factory=dict)  # Each delayed turn's `start_time`.
    refused: list[str] = field(default_factory=list)
    results: list[tuple[str, int, str]] = field(default_factory=list)  # Turn, state and output.
    streams: list[Stream] = field(default_factory=list)
    # The turn and the last sequence of each `RunStream` that ended before its turn.
    early_ends: list[tuple[str, int]] = field(default_factory=list)
    allowed: set[str] = field(default_factory=set)  # Its subagents' calls too.
    released: bool = False
    signs_of_life: list[str] = field(default_factory=list)  # After its release.


@dataclass
class Timetable:
    """One schedule, as it was first put and as it ended."""

    first: v1.Schedule
    last: v1.Schedule = field(default_factory=v1.Schedule)
    turns: dict[int, str] = field(default_factory=dict)  # By time, from the stored request ids.


@dataclass
class Evidence:
    diaries: list[Diary] = field(default_factory=list)
    logs: dict[str, list] = field(default_factory=dict)  # Stored records, by session id.
    effects: list[Effect] = field(default_factory=list)
    feeds: list[list] = field(default_factory=list)  # Each reader's responses that had an event.
    # The session, sequence and id of each request that the webhook took.
    webhooks: list[tuple[str, int, str]] = field(default_factory=list)
    timetables: dict[str, Timetable] = field(default_factory=dict)  # By schedule id.
    invalid_histories: list[str] = field(default_factory=list)
    # Whatever else must not happen: an error in a server's log, a status that no doc promises.
    surprises: list[str] = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    calls: Counter = field(default_factory=Counter)
    streams: Counter = field(default_factory=Counter)  # Those batched, and the others.
    retries: int = 0


def read_effects(journal):
    lines = journal.read_text().splitlines() if journal.exists() else []
    return [Effect(*json.loads(line)) for line in lines]


async def read_logs(url):
    """Straight from the tables. Records that have lost their session are under the empty id."""
    connection = await asyncpg.connect(url)
    try:
        rows = await connection.fetch(
            """SELECT coalesce(id, ''), sequence, data
            FROM turnkeep.records FULL JOIN turnkeep.sessions ON session = position
            ORDER BY session, sequence"""
        )
    finally:
        await connection.close()
    logs = {}
    for session_id, sequence, data in rows:
        log = logs.setdefault(session_id, [])
        if data is not None:
            log.append(parse_record(data, session_id, sequence))
    return logs
