import sys

import pytest

from tests.behaviour.guards import functions
from tests.support.plans import Follower


@pytest.fixture(autouse=True)
def follower(model, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for each in (functions.seen, functions.refunds, functions.holding):
        each.clear()
    model.respond = follower = Follower()
    return follower


@pytest.fixture
def stored(tmp_path):
    """All the bytes of the SQLite store."""
    return lambda: b"".join(each.read_bytes() for each in tmp_path.glob("turnkeep.db*"))
