import pytest

from tests.support import tenants
from tests.support.issuer import Issuer


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request, store_url):
    if request.param == "sqlite":
        return store_url
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def guarded(serve):
    """Starts a server with a token for each owner and scope: `await guarded(toml, **settings)`."""
    return lambda toml="", **settings: serve(
        f"{toml}\n{tenants.TOML}", environ=tenants.ENVIRON, **settings
    )


@pytest.fixture(params=["sqlite", "postgres", "two replicas"])
def deploy(request, store_url, guarded):
    """Gives two servers, which are the same one unless there are two replicas."""
    if request.param != "sqlite":
        store_url = request.getfixturevalue("postgres").new_database()

    async def start(toml="", **settings):
        first = await guarded(toml, store=store_url, **settings)
        if request.param != "two replicas":
            return first, first
        return first, await guarded(toml, store=store_url, **settings)

    return start


@pytest.fixture
async def issuer():
    async with Issuer() as started:
        yield started
