"""Erasures that are under way, and what they look for. Both stores share the reads.

While a user has one, a commit that would give that user a root session is refused.
"""

import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from turnkeep_server.store.memories import User
from turnkeep_server.store.rows import REPLAYS
from turnkeep_server.store.sql import Fetch

_ROWS_AT_ONCE = 200  # Few enough for the reserve of a full disk.
_POSITIONS_AT_ONCE = 20_000  # Of the feed, which has no index by session: each turn would pay.
_ROOTS = """FROM $schema.sessions
    WHERE owner = $1 AND user_id = $2 AND user_id <> '' AND id = root_id"""


class Erasure(NamedTuple):
    id: str  # A later erasure of the same user has another.
    owner: str
    user_id: str

    @property
    def user(self) -> User:
        return User(self.owner, self.user_id)


class ErasureWrites(Protocol):
    async def begin(self, erasure: Erasure, wake_time: int) -> str:
        """Gives its id, or that of the one which the user has already."""

    async def hold(self, erasure_id: str, wake_time: int, session_ids: Sequence[str]) -> bool:
        """Moves its wake time, and notes these sessions as its own. False if it has finished."""

    async def spend_request_id(self, owner: str, request_id: str) -> None:
        """Unless it has been used, makes it count as that of a released session."""

    async def blank_entries(self, positions: Sequence[int]) -> None:
        """Of these feed entries only the places are left, at which cursors may stand."""

    async def drop_deliveries(self, ids: Sequence[str]) -> None: ...

    async def finish(self, erasure_id: str) -> None: ...


@dataclass(frozen=True)
class ErasureTable:
    _fetch: Fetch
    writes: ErasureWrites

    async def due(self, now: int) -> list[Erasure]:
        sql = f"""SELECT id, owner, user_id FROM $schema.erasures WHERE wake_time <= $1
            ORDER BY wake_time LIMIT {_ROWS_AT_ONCE}"""
        return [Erasure(*row) for row in await self._fetch(sql, now)]

    async def roots(self, user: User, limit: int) -> dict[str, bool]:
        """The ids of some of the user's trees, each with whether it has been stored whole."""
        rows = await self._fetch(f"SELECT id, parent_id {_ROOTS} LIMIT {limit:d}", *user)
        return {session_id: parent_id in ("", REPLAYS) for session_id, parent_id in rows}

    async def session_names(self, user: User) -> tuple[set[str], set[str]]:
        """The ids and the keys of the user's root sessions."""
        rows = await self._fetch(f"SELECT id, session_key {_ROOTS}", *user)
        return {row[0] for row in rows}, {row[1] for row in rows if row[1]}

    async def sessions_in_deliveries(self, user: User) -> AsyncIterator[list[str]]:
        """Those of the user's that have deliveries, which outlast a session's release."""
        sql = f"""SELECT place, session_id, body FROM $schema.deliveries
            WHERE owner = $1 AND place > $2 AND replace(body, $3, '') <> body
            ORDER BY place LIMIT {_ROWS_AT_ONCE}"""
        place, as_json = 0, json.dumps(user.id, ensure_ascii=False)
        while rows := await self._fetch(sql, user.owner, place, as_json):
            yield [row[1] for row in rows if json.loads(row[2])["data"].get("user_id") == user.id]
            place = rows[-1][0]

    async def deliveries(self, erasure: Erasure) -> list[str]:
        """The ids of some of those of its sessions."""
        sql = f"""SELECT d.id FROM $schema.erased_sessions AS e CROSS JOIN $schema.deliveries AS d
            WHERE e.erasure = $1 AND d.session_id = e.session_id LIMIT {_ROWS_AT_ONCE}"""
        return [delivery_id for (delivery_id,) in await self._fetch(sql, erasure.id)]

    async def entries(self, erasure: Erasure, first: int, last: int) -> AsyncIterator[list[int]]:
        """The positions of its sessions' feed entries, a piece at a time. One may be empty."""
        sql = f"""SELECT position FROM $schema.feed AS f
            WHERE owner = $2 AND position >= $3 AND position < $3 + {_POSITIONS_AT_ONCE}
                AND EXISTS (SELECT 1 FROM $schema.erased_sessions AS e
                    WHERE e.erasure = $1 AND e.session_id = f.session_id)
            ORDER BY position LIMIT {_ROWS_AT_ONCE}"""
        while first <= last:
            found = [each for (each,) in await self._fetch(sql, erasure.id, erasure.owner, first)]
            yield found
            first = found[-1] + 1 if len(found) == _ROWS_AT_ONCE else first + _POSITIONS_AT_ONCE
