"""The usage ledger. Commits write its rows, a release leaves them, and both stores share the sums.

A row names its session only by position, so that the rows of a session that gets its user later
can become that user's.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any
from urllib.parse import quote, unquote

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.state import Tokens
from turnkeep_server.core.rules.summaries.usage import UsageEntry
from turnkeep_server.store.memories import User
from turnkeep_server.store.sql import Fetch, Values

LABEL = "label:"
GROUPS = {
    "day": f"time / {limits.DAY}",
    "model": "model",
    "agent": "agent_id",
    "user": "user_id",
    "owner": "owner",
}
AMOUNTS = "turns calls unpriced_calls input output cached reasoning cost cache_writes searches"
COLUMNS = f"session owner time user_id agent_id model labels {AMOUNTS}"
Place = Sequence[int | str]  # A row's keys, as they are stored.


def values_of(entry: UsageEntry) -> tuple[int | str, ...]:
    """For the columns from `time` on. Percent-encoded, any label suits both stores' JSON."""
    labels = ",".join([f'"{quote(key)}":"{quote(value)}"' for key, value in entry.labels.items()])
    return (
        *(entry.time, entry.user_id, entry.agent_id, entry.model, f"{{{labels}}}"),
        *(entry.turns, entry.calls, entry.unpriced_calls),
        *[amount or 0 for amount in entry.tokens],
    )


@dataclass(frozen=True, slots=True)
class UsageQuery:
    owner: str | None  # None is every owner, for an operator.
    group_by: Sequence[str] = ()
    start_time: int | None = None
    end_time: int | None = None
    after: Place = ()


@dataclass(frozen=True)
class UsageTable:
    _fetch: Fetch
    _label: str  # Gives the value of the label whose key stands in place of `{}`.
    # Takes the id and labels from some of the user's rows, and says whether there were any.
    disown: Callable[[User], Awaitable[bool]]

    async def page(self, query: UsageQuery) -> tuple[list[v1.UsageRow], Place | None]:
        """Sums in the order of their keys and, if there are more, the place of the last."""
        sql, values = self._statement(query)
        found, count = await self._fetch(sql, *values), len(query.group_by)
        rows: list[v1.UsageRow] = []
        size = 0
        for each in found:
            if len(rows) == limits.USAGE_ROWS or size > limits.PAGE_BYTES:
                return rows, tuple(found[len(rows) - 1])[:count]
            rows.append(_row(query.group_by, tuple(each)))
            size += rows[-1].ByteSize()
        return rows, None

    def _statement(self, query: UsageQuery) -> tuple[str, list[object]]:
        values = Values()
        mark = values.mark

        def label(name: str) -> str:
            return f"coalesce({self._label.format(mark(quote(name.removeprefix(LABEL))))}, '')"

        keys = [GROUPS.get(name) or label(name) for name in query.group_by]
        tests = ["TRUE" if query.owner is None else f"owner = {mark(query.owner)}"]
        if query.start_time is not None:
            tests.append(f"time >= {mark(query.start_time)}")
        if query.end_time is not None:
            tests.append(f"time < {mark(query.end_time)}")
        if query.after:
            tests.append(f"({', '.join(keys)}) > ({', '.join(map(mark, query.after))})")
        sums = [f"sum({name})" for name in AMOUNTS.split()]
        sql = f"SELECT {', '.join(keys + sums)} FROM $schema.usage WHERE {' AND '.join(tests)}"
        if order := ", ".join(str(n + 1) for n in range(len(keys))):
            sql += f" GROUP BY {order} ORDER BY {order} LIMIT {limits.USAGE_ROWS + 1}"
        return sql, values


def _row(group_by: Sequence[str], found: Sequence[Any]) -> v1.UsageRow:
    turns, calls, unpriced, *amounts = (int(each or 0) for each in found[len(group_by) :])
    usage = Tokens(*amounts).as_usage()
    if unpriced == calls and not usage.cost_micros and (calls or any(amounts)):
        usage.ClearField("cost_micros")
    keys = {name: _shown(name, key) for name, key in zip(group_by, found, strict=False)}
    return v1.UsageRow(keys=keys, usage=usage, turns=turns, calls=calls, unpriced_calls=unpriced)


def _shown(group: str, key: Any) -> str:
    if group == "day":
        return (date(1970, 1, 1) + timedelta(days=key)).isoformat()
    return unquote(key) if group.startswith(LABEL) else str(key)
