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


def occupancy(db: sqlite3.Connection, owner: str) -> tuple[int, bool]:
    [(held, due)] = db.execute(
        f"""SELECT
            (SELECT count(*) FROM trees INDEXED BY trees_held WHERE holder != '' AND owner = :o),
            EXISTS (SELECT 1 FROM trees INDEXED BY trees_due
                WHERE due AND {_ORDINARY} AND owner = :o)""",
        {"o": owner},
    ).fetchall()
    return held, bool(due)


class Leases:
    """One server has the file, so a tree whose home is another's has nobody to wait for."""

    def __init__(self, replica: str) -> None:
        self._replica = replica
        self._last_owner = ""

    def claim(
        self, db: sqlite3.Connection, limit: int, suspects: bool, rules: ClaimRules, now: int
    ) -> list[Head]:
        db.execute(
            f"""UPDATE trees INDEXED BY trees_waiting SET due = 1
            WHERE {_WAITING} AND wake_time <= ?""",
            (now,),
        )
        root_ids = _suspects(db, limit) if suspects else self._in_turn(db, limit, rules)
        if not root_ids:
            return []
        rows = db.execute(
            f"""UPDATE trees
            SET holder = ?, due = 0, version = version + 1, generation = generation + 1
            WHERE root_id IN ({",".join("?" * len(root_ids))})
            RETURNING root_id, owner, version, generation, holder, crashes, format, home""",
            [self._replica, *root_ids],
        )
        heads = {row[0]: Head(*row) for row in rows}
        if not suspects:
            self._last_owner = heads[root_ids[-1]].owner
        return [heads[root_id] for root_id in root_ids]

    def hand_back(self, db: sqlite3.Connection, root_ids: Collection[str], now: int) -> None:
        db.executemany(
            """UPDATE trees SET holder = '', version = version + 1, wake_time = ?
            WHERE root_id = ? AND +holder = ?""",
            [(now, root_id, self._replica) for root_id in root_ids],
        )

    def _in_turn(self, db: sqlite3.Connection, limit: int, rules: ClaimRules) -> list[str]:
        rooms: dict[str, int] = {}
        owner: str | None = self._last_owner
        with_room = 0
        while with_room < limit:
            (owner,) = db.execute(
                f"""SELECT coalesce(
                    (SELECT owner FROM trees INDEXED BY trees_due
                        WHERE due AND {_ORDINARY} AND owner > ? ORDER BY owner),
                    (SELECT owner FROM trees INDEXED BY trees_due
                        WHERE due AND {_ORDINARY} ORDER BY owner))""",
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
                WHERE due AND {_ORDINARY} AND owner = ? ORDER BY wake_time LIMIT ?""",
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
