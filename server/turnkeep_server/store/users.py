"""What a store keeps for end users, beside their sessions. Its reads suit both stores."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from turnkeep_server.store.sql import Fetch


class UserToken(NamedTuple):
    digest: bytes  # Of the token, which is itself stored nowhere.
    owner: str
    user_id: str
    expire_time: int
    data: bytes  # The `CreateUserTokenRequest` that says what it may do.


class UserWrites(Protocol):
    async def add_token(self, token: UserToken) -> None: ...

    async def erase_tokens(self, owner: str, user_id: str) -> None:
        """From when this returns, no replica accepts them."""

    async def forget(self, expired_before: int, first_tally: str, end_tally: str) -> None:
        """Deletes old tokens, and the tallies whose names are in that range."""


@dataclass(frozen=True)
class Users:
    _fetch: Fetch
    writes: UserWrites

    async def token(self, digest: bytes) -> UserToken | None:
        columns = ", ".join(UserToken._fields)
        sql = f"SELECT {columns} FROM $schema.user_tokens WHERE digest = $1"
        return next((UserToken(*row) for row in await self._fetch(sql, digest)), None)

    async def sessions_at_work(self, owner: str, user_id: str, besides: str) -> int:
        """How many of the user's root sessions are queued, running or calling tools."""
        [(count,)] = await self._fetch(
            """SELECT count(*) FROM $schema.sessions WHERE owner = $1 AND user_id = $2
            AND user_id <> '' AND parent_id = '' AND state IN (2, 3, 4) AND id <> $3""",
            *(owner, user_id, besides),
        )
        return int(count)

    async def sessions(self, owner: str, user_id: str) -> int:
        """How many root sessions the user has."""
        sql = """SELECT count(*) FROM $schema.sessions
            WHERE owner = $1 AND user_id = $2 AND user_id <> '' AND parent_id = '' """
        return int((await self._fetch(sql, owner, user_id))[0][0])

    async def has_session(self, owner: str, user_id: str, session_id: str) -> bool:
        """Whether it is one of the user's root sessions."""
        sql = """SELECT 1 FROM $schema.sessions
            WHERE id = $3 AND owner || '' = $1 AND user_id || '' = $2 AND parent_id = '' """
        return bool(await self._fetch(sql, owner, user_id, session_id))
