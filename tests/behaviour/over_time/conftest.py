import pytest

from tests.support.effects import Effects
from tests.support.plans import Follower


@pytest.fixture(autouse=True)
def follower(model):
    model.respond = follower = Follower()
    return follower


@pytest.fixture
async def effects():
    async with Effects() as listening:
        yield listening
