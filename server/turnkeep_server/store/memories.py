"""End users' memories. Both stores share the reads, and each has its own writes.

The full text index holds no word. It holds digests of terms, under a random salt that is stored
only in that user's rows. So a search reads no other user's part of the index, and what an index
keeps of deleted rows until it is merged means nothing once the user's last row is gone.
"""

import hashlib
import json
import secrets
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple, Protocol

from turnkeep import v1
from turnkeep_server.base import search_terms
from turnkeep_server.core.log.records import set_time
from turnkeep_server.store.sql import Fetch

_SHOWN = "m.id, m.text, m.session_id, m.create_time"
_OF_USER = "m.owner = $1 AND m.user_id = $2"


class User(NamedTuple):
    owner: str
    id: str


class MemoryRow(NamedTuple):
    owner: str
    user_id: str
    id: str  # The same for the same fact.
    salt: bytes
    session_id: str
    create_time: int
    text: str
    terms: str  # Their digests, with spaces between.


class Saving(StrEnum):
    SAVED = auto()
    KNOWN = auto()
    FULL = auto()
    SESSION_GONE = auto()  # So a call that outlives an erasure saves nothing.
    OTHER_SALT = auto()  # Another first memory was saved meanwhile.


class MemoryWrites(Protocol):
    async def add(self, row: MemoryRow) -> Saving: ...

    async def delete(self, user: User, ids: Sequence[str]) -> int:
        """Gives how many of them there were."""


def gist(text: str) -> str:
    """What two texts have in common if they are the same fact."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".。")


@dataclass(frozen=True)
class MemoryTable:
    _fetch: Fetch
    _hits: str  # Gives a `term` and a `place` for each match of a term in the JSON array $3.
    writes: MemoryWrites

    async def save(self, user: User, session_id: str, text: str, now: int) -> tuple[str, Saving]:
        """Gives the memory's id. The same fact is saved only once."""
        while True:
            salt = await self._salt(user) or secrets.token_bytes(16)
            terms = " ".join(_digests(salt, search_terms.terms(text)))
            row = MemoryRow(*user, _id_for(salt, text), salt, session_id, now, text, terms)
            if (outcome := await self.writes.add(row)) is not Saving.OTHER_SALT:
                return row.id, outcome

    async def named(self, user: User, id_or_text: str) -> v1.Memory | None:
        """The memory that has this id, or this whole text."""
        if (salt := await self._salt(user)) is None:
            return None
        sql = f"SELECT {_SHOWN} FROM $schema.memories AS m WHERE {_OF_USER} AND id IN ($3, $4)"
        rows = await self._fetch(sql, *user, id_or_text, _id_for(salt, id_or_text))
        return next(map(_memory, rows), None)

    async def count(self, user: User) -> int:
        sql = f"SELECT count(*) FROM $schema.memories AS m WHERE {_OF_USER}"
        return int((await self._fetch(sql, *user))[0][0])

    async def page(
        self, user: User, limit: int, before: int | None = None
    ) -> tuple[list[v1.Memory], int | None]:
        """The newest first and, if there are more, the place of the last."""
        rows = await self._fetch(
            f"""SELECT {_SHOWN}, place FROM $schema.memories AS m WHERE {_OF_USER} AND place < $3
            ORDER BY place DESC LIMIT {limit + 1:d}""",
            *user,
            1 << 62 if before is None else before,
        )
        return list(map(_memory, rows[:limit])), rows[limit - 1][-1] if len(rows) > limit else None

    async def search(self, user: User, query: str, limit: int) -> list[v1.Memory]:
        """The best match first. The fewer of the user's memories have a term, the more it counts.

        Neither database's own ranking is used, so that both give the same order.
        """
        terms = search_terms.query_terms(query)
        if not terms or (salt := await self._salt(user)) is None:
            return []
        rows = await self._fetch(
            f"""SELECT {_SHOWN} FROM (
                SELECT place, sum(weight) AS score FROM (
                    SELECT hit.place, 1000000 / count(*) OVER (PARTITION BY term) AS weight
                    FROM ({self._hits}) AS hit) AS weighed
                GROUP BY place) AS scored
            CROSS JOIN $schema.memories AS m WHERE m.place = scored.place AND {_OF_USER}
            ORDER BY score DESC, m.place DESC LIMIT {limit:d}""",
            *user,
            json.dumps(_digests(salt, terms)),
        )
        return list(map(_memory, rows))

    async def _salt(self, user: User) -> bytes | None:
        sql = f"SELECT salt FROM $schema.memories AS m WHERE {_OF_USER} LIMIT 1"
        return next((salt for (salt,) in await self._fetch(sql, *user)), None)


def _digests(salt: bytes, terms: Iterable[str]) -> list[str]:
    return [hashlib.blake2s(term.encode(), key=salt, digest_size=6).hexdigest() for term in terms]


def _id_for(salt: bytes, text: str) -> str:
    return "mem_" + hashlib.blake2s(gist(text).encode(), key=salt, digest_size=8).hexdigest()


def _memory(row: Sequence[Any]) -> v1.Memory:
    memory = v1.Memory(memory_id=row[0], text=row[1], session_id=row[2])
    set_time(memory.create_time, row[3])
    return memory
