import pytest

from tests.behaviour.access.conftest import deploy, either_store, guarded, issuer
from tests.support.plans import Follower

__all__ = ["deploy", "either_store", "guarded", "issuer"]


@pytest.fixture(autouse=True)
def follower(model):
    model.respond = follower = Follower()
    return follower
