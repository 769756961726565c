"""Releases whose procedures differ share a database."""

import asyncio

import pytest

from tests.unit.store.trees import Tree
from turnkeep_server.store.postgres import routines

DEFINITIONS = """SELECT proname, md5(prosrc) FROM pg_proc
    WHERE pronamespace = 'turnkeep'::regnamespace"""


@pytest.fixture
def next_release(monkeypatch):
    """Call it to become a release with a change in one procedure."""

    def become():
        script = routines.routines_script().replace("SQLERRM", "'changed'")
        monkeypatch.setattr(routines, "routines_script", lambda: script)
        monkeypatch.setattr(
            "turnkeep_server.store.postgres.startup.routines_script", lambda: script
        )
        routines.routines_prefix.cache_clear()

    yield become
    routines.routines_prefix.cache_clear()


async def test_a_changed_procedure_is_installed_beside_the_one_in_use(
    opened, postgres, postgres_url, next_release
):
    await opened(postgres_url)
    postgres.sql("ALTER TABLE turnkeep.trees ADD CHECK (owner = 'ann')", postgres_url)
    before = set(postgres.sql(DEFINITIONS, postgres_url).splitlines())
    next_release()
    store, *_ = await asyncio.gather(*(opened(postgres_url) for _ in range(4)))
    with pytest.raises(RuntimeError, match="23514: changed"):
        await Tree(store, owner="bob").commit()
    assert before < set(postgres.sql(DEFINITIONS, postgres_url).splitlines())
