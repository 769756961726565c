"""Lists turns, in SQL that suits both stores.

Neither database is trusted to choose an index: `+ 0` hides a column from its planner.
"""

from collections.abc import Callable, Sequence
from functools import partial

from turnkeep import v1
from turnkeep_server.core.log import lifecycle
from turnkeep_server.core.log.records import set_time
from turnkeep_server.core.log.turn_index import UNFINISHED
from turnkeep_server.store.rows import TurnPlace, TurnQuery
from turnkeep_server.store.sql import Fetch, Values

_FEW = (
    20_000  # A label or user with fewer turns than this is followed, and its turns are then sorted.
)
_ENDED = {lifecycle.COMPLETED, lifecycle.INTERRUPTED, lifecycle.FAILED, lifecycle.STOPPED}
_STATE = f"""CASE WHEN t.state <> {UNFINISHED} THEN t.state
    WHEN t.start_time IS NULL THEN {lifecycle.QUEUED}
    ELSE (SELECT state FROM $schema.sessions WHERE position = t.session) END"""
# It jumps from one owner to the next in the index, however many labels each has.
_OWNERS = """WITH RECURSIVE found (name) AS (
        SELECT min(owner) FROM $schema.labels UNION ALL
        SELECT (SELECT min(owner) FROM $schema.labels WHERE owner > name) FROM found
        WHERE name IS NOT NULL)
    SELECT name FROM found"""
_LABEL_BYTES = 10  # What a label takes in a response, besides its text.


_Sessions = Callable[[Values], str]  # Writes a query for some sessions' positions.


async def list_turns(
    fetch: Fetch, query: TurnQuery
) -> tuple[list[v1.TurnSummary], TurnPlace | None]:
    """As `Store.turns`."""
    values = Values()
    sql = _page_query(query, None if query.session_id else await _rare(fetch, query), values)
    rows = await fetch(sql, *values) if sql else []
    page: list[tuple[TurnPlace, v1.TurnSummary]] = []
    size = 0
    for row in rows[: query.limit]:
        place, turn = TurnPlace(*row[:3]), _summary(*row[4:])
        set_time(turn.create_time, place.time)
        size += turn.ByteSize() + (row[3] or 0)
        if page and size > query.max_bytes:
            break
        page.append((place, turn))
    await _add_labels(fetch, page)
    return [turn for _, turn in page], page[-1][0] if len(page) < len(rows) else None


def _summary(
    state: v1.AgentState.ValueType,
    start_time: int | None,
    opening: bytes,
    ending: bytes | None,
    retried_by: str | None,
    session_id: str,
    session_key: str | None,
    user_id: str,
    owner: str,
) -> v1.TurnSummary:
    turn = v1.TurnSummary(
        session_id=session_id,
        session_key=session_key or "",
        user_id=user_id,
        owner=owner,
        state=state,
        retried_by_turn_id=retried_by or "",
    )
    turn.MergeFromString(opening + (ending or b""))
    if start_time is not None:
        set_time(turn.start_time, start_time)
    return turn


async def _add_labels(fetch: Fetch, page: Sequence[tuple[TurnPlace, v1.TurnSummary]]) -> None:
    labels: dict[int, dict[str, str]] = {place.session: {} for place, _ in page}
    if labels:
        sql = f"SELECT session, key, value FROM $schema.labels WHERE session IN ({_list(*labels)})"
        for session, key, value in await fetch(sql):
            labels[session][key] = value.decode()
    for place, turn in page:
        turn.labels.update(labels[place.session])


async def _rare(fetch: Fetch, query: TurnQuery) -> _Sessions | None:
    """The query's user, or one of its labels, if that has few turns."""
    choices: list[_Sessions] = [partial(_of_user, query)] if query.user_id else []
    for sessions in choices + [partial(_labelled, query, key) for key in query.labels]:
        values = Values()
        sql = f"""SELECT count(*) FROM (
            SELECT 1 FROM ({sessions(values)} LIMIT {_FEW}) AS l
            LEFT JOIN $schema.turns AS t ON t.session = l.session LIMIT {_FEW}) AS some_turns"""
        [(count,)] = await fetch(sql, *values)
        if count < _FEW:
            return sessions
    return None


def _of_user(query: TurnQuery, values: Values) -> str:
    owner = "TRUE" if query.owner is None else f"owner = {values.mark(query.owner)}"
    return f"""SELECT position AS session FROM $schema.sessions
        WHERE user_id = {values.mark(query.user_id)} AND user_id <> '' AND {owner}"""


def _labelled(query: TurnQuery, key: str, values: Values) -> str:
    owners = _OWNERS if query.owner is None else values.mark(query.owner)
    return f"""SELECT session FROM $schema.labels WHERE owner IN ({owners})
        AND key = {values.mark(key)} AND value = {values.mark(query.labels[key].encode())}"""


def _page_query(query: TurnQuery, rare: _Sessions | None, values: Values) -> str:
    """Merges the newest turns of each range of an index. Empty if nothing can match."""
    if query.session_id:
        session = (
            f"SELECT position FROM $schema.sessions WHERE id = {values.mark(query.session_id)}"
        )
        ranges, hidden = [f"t.session = ({session})"], " + 0"
    elif rare is not None:
        ranges, hidden = [f"t.session IN ({rare(values)})"], " + 0"
    else:
        ranges, hidden = _ranges_by_time(query), ""
    tests = " AND ".join(_tests(query, values, hidden))
    newest = " UNION ALL ".join(
        f"""SELECT * FROM (
            SELECT t.create_time, t.session, t.sequence, t.state, t.start_time, t.opening, t.ending,
                t.retried_by, t.owner
            FROM $schema.turns AS t
            WHERE {each} AND {tests}
            ORDER BY t.create_time{hidden} DESC, t.session DESC, t.sequence DESC
            LIMIT {query.limit + 1:d}) AS one_range"""
        for each in ranges
    )
    if not newest:
        return ""
    # No join: PostgreSQL may expect one turn, and then scan the sessions for each that it finds.
    return f"""
        SELECT t.create_time, t.session, t.sequence,
            (SELECT sum(length(value) + 4 * length(key) + {_LABEL_BYTES}) FROM $schema.labels
                WHERE session = t.session),
            {_STATE}, t.start_time, t.opening, t.ending, t.retried_by,
            (SELECT id FROM $schema.sessions WHERE position = t.session),
            (SELECT session_key FROM $schema.sessions WHERE position = t.session),
            (SELECT user_id FROM $schema.sessions WHERE position = t.session), t.owner
        FROM ({newest} ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT {query.limit + 1:d}) AS t
        ORDER BY 1 DESC, 2 DESC, 3 DESC"""


def _ranges_by_time(query: TurnQuery) -> list[str]:
    states = {state if state in _ENDED else UNFINISHED for state in query.states}
    if not query.reasons:
        return [f"t.state = {state:d}" for state in sorted(states or {UNFINISHED, *_ENDED})]
    if states and lifecycle.FAILED not in states:
        return []
    return [f"t.reason = {reason:d} AND t.reason <> 0" for reason in query.reasons]


def _tests(query: TurnQuery, values: Values, hidden: str) -> list[str]:
    mark, time = values.mark, f"t.create_time{hidden}"
    # On SQLite a released session's turns are erased a moment after its own row.
    tests = ["(SELECT 1 FROM $schema.sessions WHERE position = t.session) = 1"]
    if query.owner is not None:
        owner = "t.owner || ''" if hidden else "t.owner"
        tests.append(f"{owner} = {mark(query.owner)}")
    if query.user_id:
        user = "(SELECT user_id FROM $schema.sessions WHERE position = t.session)"
        tests.append(f"{user} = {mark(query.user_id)}")
    # A range holds only what it was chosen for, except that unfinished turns share one.
    if query.states and (hidden or not _ENDED.issuperset(query.states)):
        tests.append(f"{_STATE} IN ({_list(*query.states)})")
    if query.reasons and hidden:
        tests.append(f"t.reason + 0 IN ({_list(*query.reasons)})")
    if query.start_time is not None:
        tests.append(f"{time} >= {mark(query.start_time)}")
    if query.before is not None:
        tests.append(f"({time}, t.session, t.sequence) < ({', '.join(map(mark, query.before))})")
    elif query.end_time is not None:
        tests.append(f"{time} < {mark(query.end_time)}")
    labels = [
        f"""(SELECT value FROM $schema.labels WHERE session = t.session AND key = {mark(key)})
            = {mark(value.encode())}"""
        for key, value in query.labels.items()
    ]
    return labels + tests


def _list(*numbers: int) -> str:
    return ",".join(f"{number:d}" for number in numbers)


async def unindexed_logs(fetch: Fetch, before: int | None, limit: int) -> list[tuple[int, str]]:
    """As `Store.unindexed_logs`."""
    rows = await fetch(
        """SELECT position, id FROM $schema.sessions
        WHERE indexed_sequence < last_sequence AND parent_id = '' AND position < $1
        ORDER BY position DESC LIMIT $2""",
        (1 << 62) if before is None else before,
        limit,
    )
    return [(position, session_id) for position, session_id in rows]
