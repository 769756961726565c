import pytest

from turnkeep_server.store.opening import open_store


@pytest.fixture
async def opened():
    """Opens stores, and closes them when the test ends."""
    stores = []

    async def open_one(url, lease_seconds=60):
        stores.append(await open_store(url, lease_seconds=lease_seconds))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def sqlite_url(path):
    return f"sqlite:///{path}"


@pytest.fixture
def postgres_url(request):
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
async def store(url, opened):
    return await opened(url)
