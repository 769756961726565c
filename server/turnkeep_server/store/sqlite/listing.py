"""Lists sessions. SQLite has no statistics here, so this chooses the index for it."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

from turnkeep_server.store.rows import ListedSession, SessionQuery

_FEW = 1000  # A filter that matches fewer than this is followed, whatever the others match.
_SCOPE = "s.owner = :owner AND s.parent_id = :parent"


@dataclass(frozen=True, slots=True)
class _Filter:
    test: str  # Whether session `s` passes.
    source: str  # The index that finds the sessions that pass...
    seek: str  # ...and how.
    position: str = "s.position"
    in_order: bool = True


def sessions(db: sqlite3.Connection, query: SessionQuery) -> tuple[list[ListedSession], bool]:
    values: dict[str, object] = {
        "owner": query.owner,
        "parent": query.parent_id,
        "before": (1 << 62) if query.before_position is None else query.before_position,
        "limit": query.limit + 1,
    }
    filters = _filters(query, values)
    if query.owner is None and query.terms and not query.user_id:
        lead = filters[0]
    elif query.owner is None:
        index = "INDEXED BY sessions_by_user" if query.user_id else "NOT INDEXED"
        lead = _Filter("TRUE", f"sessions AS s {index}", "TRUE")
    else:
        lead = _narrowest(db, filters, values)
    scope = "s.parent_id = :parent" if query.owner is None else _SCOPE
    tests = "".join(f" AND {other.test}" for other in filters if other is not lead)
    tests += _unindexed_tests(query, values)
    rows = db.execute(
        f"""SELECT position, summary,
            (SELECT data FROM whole_records WHERE id = (position << 32) + config_sequence), holder
        FROM sessions CROSS JOIN trees USING (root_id)
        WHERE position IN (
            SELECT {lead.position} FROM {lead.source}
            WHERE {lead.seek} AND {scope} AND {lead.position} < :before {tests}
            ORDER BY {lead.position} DESC LIMIT :limit)
        ORDER BY position DESC""",
        values,
    )
    page: list[ListedSession] = []
    size = 0
    with closing(rows):
        for position, summary, config_record, holder in rows:
            listed = ListedSession(position, summary, config_record or b"", holder)
            size += len(listed.summary) + len(listed.config_record)
            if len(page) == query.limit or (page and size > query.max_bytes):
                return page, True
            page.append(listed)
    return page, False


def _filters(query: SessionQuery, values: dict[str, object]) -> list[_Filter]:
    filters = []
    if query.terms:
        values["terms"] = " AND ".join(f"({' OR '.join(group)})" for group in query.terms)
        match = "session_terms MATCH :terms"
        filters.append(
            _Filter(
                f"(SELECT 1 FROM session_terms WHERE {match} AND rowid = s.position)",
                "session_terms CROSS JOIN sessions AS s ON s.position = session_terms.rowid",
                match,
                "session_terms.rowid",
            )
        )
    if query.user_id:
        values["user"] = query.user_id
        filters.append(_indexed("sessions_by_user", "s.user_id = :user AND s.user_id <> ''"))
    if query.has_pending_approvals:
        filters.append(_indexed("sessions_to_approve", "s.has_pending_approvals"))
    if query.states:
        states = ",".join(f"{state:d}" for state in sorted(set(query.states)))
        filters.append(_indexed("sessions_by_state", f"s.state IN ({states})"))
    for n, (key, value) in enumerate(query.labels.items()):
        values[f"key{n}"], values[f"value{n}"] = key, value.encode()
        match = f"key = :key{n} AND value = :value{n}"
        filters.append(
            _Filter(
                f"(SELECT 1 FROM labels WHERE session = s.position AND {match})",
                "labels AS l INDEXED BY labels_by_value "
                "CROSS JOIN sessions AS s ON s.position = l.session",
                f"l.owner = :owner AND {match}",
                "l.session",
            )
        )
    if query.state_before is not None:
        values["time"] = query.state_before
        filters.append(_indexed("sessions_by_time", "s.state_time < :time", in_order=False))
    if query.parent_id or query.terms or not any(one.in_order for one in filters):
        filters.append(_indexed("sessions_by_parent", "TRUE"))
    return filters


def _unindexed_tests(query: SessionQuery, values: dict[str, object]) -> str:
    values |= {"agent": query.agent_id or None, "start": query.start_time, "end": query.end_time}
    tests = {"agent": "s.agent_id =", "start": "s.create_time >=", "end": "s.create_time <"}
    return "".join(f" AND {tests[name]} :{name}" for name in tests if values[name] is not None)


def _indexed(index: str, test: str, *, in_order: bool = True) -> _Filter:
    source = f"sessions AS s INDEXED BY {index}"
    return _Filter(test, source, f"{_SCOPE} AND {test}", in_order=in_order)


def _narrowest(
    db: sqlite3.Connection, filters: list[_Filter], values: dict[str, object]
) -> _Filter:
    def cost(one: _Filter) -> tuple[int, bool]:
        matches = f"SELECT 1 FROM {one.source} WHERE {one.seek} LIMIT {_FEW}"
        count = db.execute(f"SELECT count(*) FROM ({matches})", values).fetchall()[0][0]
        return count, not one.in_order

    return filters[0] if len(filters) == 1 else min(filters, key=cost)
