import pytest

from tests.support.postgres import PostgresCluster, with_ports
from tests.support.proxy import DatabaseProxy


@pytest.fixture
def standby(postgres, postgres_url):
    with PostgresCluster(standby_of=postgres, fsync="off") as standby:
        yield standby


@pytest.fixture
async def twice(postgres, postgres_url):
    """Two ways to the database, and a URL that names both."""
    async with DatabaseProxy(postgres_url) as first, DatabaseProxy(postgres_url) as second:
        yield first, second, with_ports(postgres_url, *first.ports, *second.ports)
