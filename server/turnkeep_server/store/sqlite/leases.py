"""Which trees are due, and who holds them.

A claim first marks the trees whose time has come as `due`. Going round the owners then visits
only those that have work, however many others have trees that wait.
"""

import sqlite3
from collections.abc import Collection
from itertools import zip_longest

from turnkeep_server.base.limits import SUSPECT_CRASHES
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.records import FORMAT
from turnkeep_server.store.rows import ClaimRules
from turnkeep_server.store.sqlite.reads import head_from

_WAITING = "holder = '' AND wake_time NOT NULL AND NOT due"
_ORDINARY = f"crashes < {SUSPECT_CRASHES} AND format <= {FORMAT}"


def void_leases(db: sqlite3.Connection, now: int) -> None:
    """For start-up: whoever had the file before is dead."""
    db.execute(
        """UPDATE trees INDEXED BY trees_held
        SET holder = '', crashes = crashes + 1, wake_time = ? WHERE holder != ''""",
        (now,),
    )


def next_wake_time(db: sqlite3.Connection) -> int | None:
    time: int | None = db.execute(f"""
        SELECT coalesce(
            (SELECT wake_time FROM trees INDEXED BY trees_due WHERE due AND {_ORDINARY}),
            (SELECT wake_time FROM trees INDEXED BY trees_waiting
                WHERE {_WAITING} AND {_ORDINARY} ORDER BY wake_time))
    """).fetchall()[0][0]
    return time


def any_unfinished(db: sqlite3.Connection) -> bool:
    """Whether any tree is running, or waits for its turn or for a deadline."""
    [(found,)] = db.execute(f"""
        SELECT EXISTS (SELECT 1 FROM trees INDEXED BY trees_held WHERE holder != '')
            OR EXISTS (SELECT 1 FROM trees INDEXED BY trees_due WHERE due)
            OR EXISTS (SELECT 1 FROM trees INDEXED BY trees_waiting WHERE {_WAITING})
    """).fetchall()
    return bool(found)


def occupancy(
    db: sqlite3.Connection, owner: str, is_low_priority: bool = False
) -> tuple[int, bool]:
    [(held, due)] = db.execute(
        f"""SELECT
            (SELECT count(*) FROM trees INDEXED BY trees_held WHERE holder != '' AND owner = :o),
            EXISTS (SELECT 1 FROM trees INDEXED BY trees_due
                WHERE due AND {_ORDINARY} AND is_low_priority IN (0, :low) AND owner = :o)""",
        {"o": owner, "low": is_low_priority},
    ).fetchall()
    return held, bool(due)


class Leases:
    """One server has the file, so a tree whose home is another's has nobody to wait for."""

    def __init__(self, replica: str) -> None:
        self._replica = replica
        self._last_owners = {False: "", True: ""}  # By `is_low_priority`.

    def claim(
        self,
        db: sqlite3.Connection,
        limit: int,
        low_limit: int,
        suspects: bool,
        rules: ClaimRules,
        now: int,
    ) -> list[Head]:
        db.execute(
            f"""UPDATE trees INDEXED BY trees_waiting SET due = 1
            WHERE {_WAITING} AND wake_time <= ?""",
            (now,),
        )
        if suspects:
            return self._take(db, _suspects(db, limit))
        heads = self._take_in_turn(db, limit, rules, is_low=False)
        low_rules = rules.for_low_priority()
        return heads + self._take_in_turn(db, low_limit - len(heads), low_rules, is_low=True)

    def _take_in_turn(
        self, db: sqlite3.Connection, limit: int, rules: ClaimRules, *, is_low: bool
    ) -> list[Head]:
        if heads := self._take(db, self._in_turn(db, limit, rules, is_low)):
            self._last_owners[is_low] = heads[-1].owner
        return heads

    def _take(self, db: sqlite3.Connection, root_ids: list[str]) -> list[Head]:
        if not root_ids:
            return []
        rows = db.execute(
            f"""UPDATE trees
            SET holder = ?, due = 0, version = version + 1, generation = generation + 1
            WHERE root_id IN ({",".join("?" * len(root_ids))})
            RETURNING root_id, owner, version, generation, holder, crashes, format, home,
                is_low_priority""",
            [self._replica, *root_ids],
        )
        heads = {row[0]: head_from(row) for row in rows}
        return [heads[root_id] for root_id in root_ids]

    def hand_back(self, db: sqlite3.Connection, root_ids: Collection[str], now: int) -> None:
        db.executemany(
            """UPDATE trees SET holder = '', version = version + 1, wake_time = ?
            WHERE root_id = ? AND +holder = ?""",
            [(now, root_id, self._replica) for root_id in root_ids],
        )

    def _in_turn(
        self, db: sqlite3.Connection, limit: int, rules: ClaimRules, is_low: bool
    ) -> list[str]:
        due = f"due AND is_low_priority = {is_low:d} AND {_ORDINARY}"
        rooms: dict[str, int] = {}
        owner: str | None = self._last_owners[is_low]
        with_room = 0
        while with_room < limit:
            (owner,) = db.execute(
                f"""SELECT coalesce(
                    (SELECT owner FROM trees INDEXED BY trees_due
                        WHERE {due} AND owner > ? ORDER BY owner),
                    (SELECT owner FROM trees INDEXED BY trees_due
                        WHERE {due} ORDER BY owner))""",
                (owner,),
            ).fetchall()[0]
            if owner is None or owner in rooms:
                break
            most = rules.max_running_by_owner.get(owner, rules.max_running)
            rooms[owner] = limit if most is None else most - occupancy(db, owner)[0]
            with_room += rooms[owner] > 0
        queues = [
            db.execute(
                f"""SELECT root_id FROM trees INDEXED BY trees_due
                WHERE {due} AND owner = ? ORDER BY wake_time LIMIT ?""",
                (owner, min(room, limit - with_room + 1)),
            ).fetchall()
            for owner, room in rooms.items()
            if room > 0
        ]
        return [row[0] for rank in zip_longest(*queues) for row in rank if row][:limit]


def _suspects(db: sqlite3.Connection, limit: int) -> list[str]:
    rows = db.execute(
        f"""SELECT root_id FROM trees INDEXED BY trees_crashed
        WHERE due AND crashes >= {SUSPECT_CRASHES} AND crashes > 0 AND format <= {FORMAT}
        ORDER BY crashes, wake_time LIMIT ?""",
        (max(limit, 0),),
    )
    return [root_id for (root_id,) in rows]
