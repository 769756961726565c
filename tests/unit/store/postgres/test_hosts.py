"""Finding the primary among a URL's hosts."""

import pytest

from tests.support.postgres import PostgresCluster, with_ports
from tests.unit.store.postgres.listening import unavailable
from tests.unit.store.trees import Tree, listed
from turnkeep_server.base.errors import SetupError


async def test_a_silent_host_gets_its_time_and_then_the_next_is_tried(opened, twice):
    first, second, url = twice
    first.stall()
    await Tree(await opened(f"{url}?connect_timeout=1")).commit()
    second.stall()
    with pytest.raises(SetupError, match=r"host 1: it did not answer.*host 2: it did not answer"):
        await opened(f"{url}?connect_timeout=0.1")


async def test_a_host_that_goes_silent_is_passed_even_if_it_may_take_longer_than_a_call(
    opened, twice
):
    first, _, url = twice
    store = await opened(f"{url}?connect_timeout=600", lease_seconds=1)
    first.stall()
    async with unavailable():
        await store.cluster.renew([])
    await Tree(store).commit()
    assert await store.cluster.renew([]) == {}


async def test_a_standby_is_passed_over(opened, postgres, postgres_url, standby):
    url = with_ports(postgres_url, standby.port, postgres.port)
    for options in ("", "?target_session_attrs=any"):
        await Tree(await opened(url + options)).commit()
    with pytest.raises(SetupError, match="read-only; give the primary's address"):
        await opened(with_ports(postgres_url, standby.port))


async def test_connections_to_a_primary_that_turned_read_only_are_all_dropped(opened):
    with PostgresCluster(fsync="off") as old, PostgresCluster(standby_of=old) as new:
        store = await opened(with_ports(old.url(), old.port, new.port))
        before = await Tree(store).commit()
        assert await listed(store) == [before.id]
        old.wait_for_standby()
        old.sql("ALTER SYSTEM SET default_transaction_read_only = on")
        old.sql("SELECT pg_reload_conf()")
        while old.sql("SHOW transaction_read_only") == "off":
            pass
        for call in (Tree(store).commit, before.records, lambda: store.cluster.renew([])):
            async with unavailable():
                await call()
        new.promote()
        after = await Tree(store).commit()
        assert await listed(store) == [after.id, before.id]
        await store.close()
