"""Opens the store that a URL names."""

from turnkeep_server.base.errors import SetupError
from turnkeep_server.store.sqlite.store import open_sqlite
from turnkeep_server.store.store import Store


async def open_store(url: str, *, lease_seconds: float) -> Store:
    """Raises `SetupError` if the store cannot be used. No message shows a password."""
    url = url.strip()
    if url.startswith("sqlite:"):
        return await open_sqlite(url)
    if url.startswith(("postgres://", "postgresql://")):
        from turnkeep_server.store.postgres.store import open_postgres

        return await open_postgres(url, lease_seconds)
    raise SetupError(
        "the store's URL must look like sqlite:///turnkeep.db or postgresql://user@host/database"
    )
