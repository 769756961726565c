"""The `Outbox` on SQLite."""

import sqlite3
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass

from turnkeep_server.store.outbox.deliveries import DeliveryReads
from turnkeep_server.store.outbox.feed import FeedReads
from turnkeep_server.store.outbox.outbox import Outbox
from turnkeep_server.store.outbox.rows import Attempt, Report
from turnkeep_server.store.sql import Fetch
from turnkeep_server.store.sqlite.writer import Writer

_ROWS_AT_ONCE = 500  # Few enough for the reserve of a full disk, and to hold up no commit.
_FIRST_OF_SESSION = """(SELECT min(place) FROM deliveries AS other INDEXED BY deliveries_by_session
    WHERE other.session_id = {} AND other.webhook = :webhook AND other.has_failed = 0)"""


def sqlite_outbox(fetch: Fetch, writer: Writer, now: Callable[[], int]) -> Outbox:
    record = "SELECT data FROM whole_records WHERE id = (s.position << 32) + f.sequence"
    return Outbox(FeedReads(fetch, record), DeliveryReads(fetch), _Writes(writer, now))


@dataclass(frozen=True)
class _Writes:
    _writer: Writer
    _now: Callable[[], int]

    async def number_entries(self) -> None:
        """With one writer, each entry has its position from the first."""

    async def trim_feed(self, before: int) -> None:
        while await self._writer.submit(lambda db: _trim_piece(db, before)):
            pass

    async def exchange(
        self, webhook: str, reports: Sequence[Report], limit: int, lease: int
    ) -> list[Attempt]:
        def write(db: sqlite3.Connection) -> list[Attempt]:
            now = self._now()
            for report in reports:
                _record(db, webhook, report, now)
            return _claim(db, webhook, limit, now, now + lease) if limit else []

        attempts: list[Attempt] = await self._writer.submit(write)
        return attempts

    async def retry(self, webhook: str, delivery_id: str) -> None:
        statement = """UPDATE deliveries SET has_failed = 0, since = ?1,
            wake_time = iif(is_sending, wake_time, ?1) WHERE id = ?2"""
        await self._writer.submit(
            lambda db: db.execute(statement, (self._now(), delivery_id)).rowcount
        )

    async def forget_deliveries(self, ids: Collection[str], before: int) -> None:
        statement = f"DELETE FROM deliveries WHERE since < ? AND id IN ({','.join('?' * len(ids))})"
        await self._writer.submit(lambda db: db.execute(statement, (before, *ids)).rowcount)


def void_claims(db: sqlite3.Connection, now: int) -> None:
    """No other server has this file, so an attempt that was under way died with the last."""
    db.execute("UPDATE deliveries SET is_sending = 0, wake_time = ? WHERE is_sending", (now,))


def _trim_piece(db: sqlite3.Connection, before: int) -> bool:
    [(last,)] = db.execute(
        f"""SELECT max(position) FROM (
            SELECT position, stamp FROM feed ORDER BY position LIMIT {_ROWS_AT_ONCE})
        WHERE stamp < ?""",
        (before,),
    ).fetchall()
    if not db.execute("DELETE FROM feed WHERE position < ?", (last,)).rowcount:
        return False
    db.execute(
        """UPDATE feed SET owner = '', session_id = '', turn_id = '', label_digests = ''
        WHERE position = ?""",
        (last,),
    )
    return True


def _record(db: sqlite3.Connection, webhook: str, report: Report, now: int) -> None:
    values = asdict(report) | {"webhook": webhook, "now": now}
    if report.error is None and report.wake_time is None:
        statement = "DELETE FROM deliveries WHERE id = :id"
    else:
        statement = """UPDATE deliveries SET wake_time = :wake_time, is_sending = :error IS NULL,
            has_failed = :wake_time IS NULL, since = iif(:wake_time IS NULL, :now, since),
            last_error = coalesce(:error, last_error)
        WHERE id = :id AND attempts = :number AND is_sending"""
    changed = db.execute(f"{statement} RETURNING session_id", values).fetchall()
    if changed and report.wake_time is None:
        db.execute(
            f"""UPDATE deliveries SET wake_time = :now
            WHERE place = {_FIRST_OF_SESSION.format(":session_id")} AND wake_time IS NULL""",
            values | {"session_id": changed[0][0]},
        )


def _claim(db: sqlite3.Connection, webhook: str, limit: int, now: int, until: int) -> list[Attempt]:
    values = {"webhook": webhook, "now": now, "until": until, "limit": limit}
    due = """SELECT place, session_id FROM deliveries WHERE webhook = :webhook AND wake_time <= :now
        ORDER BY wake_time LIMIT"""
    first = _FIRST_OF_SESSION.format("due.session_id")
    db.execute(
        f"""UPDATE deliveries SET wake_time = NULL, is_sending = 0 WHERE place IN (
            SELECT place FROM ({due} 4 * :limit) AS due WHERE place > {first})""",
        values,
    )
    rows = db.execute(
        f"""UPDATE deliveries SET wake_time = :until, is_sending = 1, attempts = attempts + 1
        WHERE place IN (SELECT place FROM ({due} :limit) AS due WHERE place = {first})
        RETURNING id, attempts, session_id, sequence, time, since, body""",
        values,
    ).fetchall()
    return [Attempt(*row) for row in rows]
