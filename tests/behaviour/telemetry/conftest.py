import pytest

from tests.support.otlp import Collector
from tests.support.plans import Follower
from turnkeep_server.telemetry import signals


@pytest.fixture(autouse=True)
def prompt_exports(monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    # Stopping an in-process server then shows all that it had to send, on a busy machine too.
    monkeypatch.setattr(signals, "FLUSH_SECONDS", 30)


@pytest.fixture
async def collector():
    """Ask for it before `serve` or `spawn`, so that it outlives the servers."""
    async with Collector() as collector:
        yield collector


@pytest.fixture
def model(model):
    model.respond = Follower()
    return model
