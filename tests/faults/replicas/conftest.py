import pytest

from tests.support.proxy import DatabaseProxy


@pytest.fixture
def store_url(postgres):
    return postgres.new_database()


@pytest.fixture
async def proxy(store_url):
    """Ask for it before `serve` or `spawn`, so that it outlives the server that uses it."""
    async with DatabaseProxy(store_url) as proxy:
        yield proxy


@pytest.fixture
async def holder(proxy, serve):
    """A replica behind `proxy`, with short leases. Its model calls show the key `holder`."""
    yield await serve(store=proxy.url, environ={"OPENAI_API_KEY": "holder"}, lease_seconds=1)
    proxy.heal()


@pytest.fixture
async def pair(proxy, serve):
    """Two replicas whose leases outlast the test. The first is behind `proxy`."""
    yield await serve(store=proxy.url, lease_seconds=60), await serve(lease_seconds=60)
    proxy.heal()
