"""Noticing that the database may no longer have what it had."""

from contextlib import suppress

from tests.support.postgres import with_ports
from tests.support.proxy import DatabaseProxy
from tests.unit.store.postgres.listening import Ears, unavailable, until
from tests.unit.store.trees import Tree
from turnkeep_server.base.errors import Refusal

HISTORY_CHANGED = ("history_changed", None)


async def stored_at_last(store):
    async def attempt():
        with suppress(Refusal):
            return await Tree(store).commit()

    return await until(attempt)


async def test_a_commit_decided_before_a_failover_is_not_written_after_it(
    opened, postgres, postgres_url, standby
):
    async with DatabaseProxy(postgres_url) as old:
        url = with_ports(postgres_url, *old.ports, standby.port)
        store = await opened(url)
        tree = await Tree(store).commit()
        postgres.wait_for_standby()
        standby.promote()
        other = await opened(with_ports(postgres_url, standby.port))
        ears = Ears(store)
        old.cut()
        commit = tree.next(tree.append(b"from the old history"))
        while not ears.heard:  # The first try may only find that its connection is gone.
            async with unavailable():
                await store.commit(commit)
        assert ears.heard == {HISTORY_CHANGED}
    assert await other.records(tree.id, 0, 9, 999) == [b"config"]


async def test_a_new_connection_to_the_same_server_is_no_change_of_history(opened, twice):
    first, _, url = twice
    store = await opened(url)
    ears = Ears(store)
    await Tree(store).commit()
    first.cut()
    await stored_at_last(store)
    assert not ears.heard


async def test_a_failover_behind_a_pooler_is_noticed(opened, postgres, postgres_url, standby):
    with postgres.pgbouncer(admin_users="turnkeep") as port:
        store = await opened(with_ports(postgres_url, port))
        ears = Ears(store)
        await store.cluster.renew([])
        assert not ears.heard
        postgres.wait_for_standby()
        standby.promote()
        config = (postgres.folder / "pgbouncer.ini").read_text()
        postgres.file("pgbouncer.ini", config.replace(f"={postgres.port}", f"={standby.port}"))
        postgres.sql("RELOAD", with_ports(postgres.url("pgbouncer"), port))
        await store.cluster.renew([])
        assert ears.heard == {HISTORY_CHANGED}
