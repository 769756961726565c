import pytest

from tests.support.fake_backend import ENVIRON, section
from turnkeep_server.backends import link


@pytest.fixture(autouse=True)
def short_interrupts(monkeypatch):
    """The fake CLI never answers an interrupt, so each would be waited out in full."""
    monkeypatch.setattr(link, "INTERRUPT_SECONDS", 0.05)


@pytest.fixture
def toml(workspace):
    return workspace + section() + section("acp", "other")


@pytest.fixture
async def api(serve, toml):
    return (await serve(toml, environ=ENVIRON)).api
