"""The `UsageTable` on SQLite."""

from turnkeep_server.store.memories import User
from turnkeep_server.store.sql import Fetch
from turnkeep_server.store.sqlite.writer import Writer
from turnkeep_server.store.usage import UsageTable

# A path starts with a dollar sign, which a query for both stores cannot hold.
_LABEL = """json_extract(labels, char(36) || '."' || {} || '"')"""
# Few enough for the reserve of a full disk.
_DISOWN = """UPDATE usage SET user_id = '', labels = '{}', session = 0 WHERE rowid IN (
    SELECT rowid FROM usage INDEXED BY usage_by_user
    WHERE owner = ? AND user_id = ? AND user_id <> '' LIMIT 100)"""


def sqlite_usage(fetch: Fetch, writer: Writer) -> UsageTable:
    async def disown(user: User) -> bool:
        return bool(await writer.submit(lambda db: db.execute(_DISOWN, user).rowcount))

    return UsageTable(fetch, _LABEL, disown)
