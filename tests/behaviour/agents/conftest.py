import pytest

from tests.support.effects import Effects
from tests.support.plans import Follower


def pytest_generate_tests(metafunc):
    """A test that asks for `both_stores` runs on each, and the others on SQLite."""
    if "both_stores" in metafunc.fixturenames:
        metafunc.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
    elif "shared_store" in metafunc.fixturenames:
        metafunc.parametrize("store_url", ["postgres"], indirect=True)


@pytest.fixture
def both_stores(store_url):
    pass


@pytest.fixture
def shared_store(store_url):
    pass


@pytest.fixture
def model(model):
    model.respond = Follower()
    return model


@pytest.fixture
async def effects():
    async with Effects() as effects:
        yield effects
