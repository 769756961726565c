import pytest

from tests.support.plans import Follower
from tests.support.webhooks import Receiver


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, store_url):
    if request.param == "sqlite":
        return store_url
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def model(model):
    model.respond = Follower()
    return model


@pytest.fixture
async def receiver():
    async with Receiver() as started:
        yield started
    assert started.forged == []
