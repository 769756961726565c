"""What the operator, and an owner, learn when PostgreSQL refuses a commit."""

import asyncio

import pytest

from tests.unit.store.trees import Tree, listed
from turnkeep import v1
from turnkeep_server.base.errors import Refusal


async def test_a_failed_commit_says_why_without_its_row_and_fails_alone(
    opened, postgres, postgres_url
):
    store = await opened(postgres_url)
    postgres.sql("ALTER TABLE turnkeep.trees ADD CONSTRAINT rule CHECK (owner < 'b')", postgres_url)
    good, error = await asyncio.gather(
        Tree(store).commit(), Tree(store, owner="private").commit(), return_exceptions=True
    )
    assert '23514: new row for relation "trees" violates check constraint "rule"' in str(error)
    assert "private" not in str(error)
    assert await listed(store) == [good.id]


@pytest.mark.parametrize("when", ["NOT DEFERRABLE", "INITIALLY DEFERRED"])
@pytest.mark.parametrize(
    ("condition", "reason"),
    [("io_error", v1.ERROR_REASON_STORE_UNAVAILABLE), ("disk_full", v1.ERROR_REASON_STORE_FULL)],
)
async def test_a_refusal_keeps_the_databases_message_for_the_operator(
    opened, postgres, postgres_url, when, condition, reason
):
    store = await opened(postgres_url)
    postgres.sql(
        f"""CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN RAISE {condition} USING MESSAGE = 'could not write base/1/2'; END $$;
        CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON turnkeep.trees {when}
            FOR EACH ROW EXECUTE FUNCTION fail()""",
        postgres_url,
    )
    with pytest.raises(Refusal) as raised:
        await Tree(store).commit()
    assert (raised.value.reason, raised.value.detail) == (reason, "could not write base/1/2")
    assert "base/" not in str(raised.value)
