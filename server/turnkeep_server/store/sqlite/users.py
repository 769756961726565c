"""`UserWrites` on SQLite."""

import sqlite3
from dataclasses import dataclass

from turnkeep_server.store.sqlite.transactions import Growth
from turnkeep_server.store.sqlite.writer import Writer
from turnkeep_server.store.users import UserToken

_ROWS_AT_ONCE = 50  # A token may hold a large context, and a full disk has only its reserve.


@dataclass(frozen=True)
class SqliteUserWrites:
    _writer: Writer

    async def add_token(self, token: UserToken) -> None:
        def add(db: sqlite3.Connection) -> None:
            db.execute("INSERT INTO user_tokens VALUES (?, ?, ?, ?, ?)", token)

        await self._writer.submit(Growth(add))

    async def erase_tokens(self, owner: str, user_id: str) -> None:
        await self._delete("user_tokens", "digest", "owner = ? AND user_id = ?", owner, user_id)

    async def forget(self, expired_before: int, first_tally: str, end_tally: str) -> None:
        await self._delete("user_tokens", "digest", "expire_time < ?", expired_before)
        await self._delete(
            "tallies", "name, owner", "name >= ? AND name < ?", first_tally, end_tally
        )

    async def _delete(self, table: str, key: str, test: str, *values: object) -> None:
        statement = f"""DELETE FROM {table} WHERE ({key}) IN (
            SELECT {key} FROM {table} WHERE {test} LIMIT {_ROWS_AT_ONCE})"""
        while await self._writer.submit(
            lambda db: db.execute(statement, values).rowcount == _ROWS_AT_ONCE
        ):
            pass
