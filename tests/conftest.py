import contextlib
import itertools
import signal

import pytest
from hypothesis import HealthCheck, settings
from structlog.testing import capture_logs

from tests.support.scripted import ScriptedModel
from tests.support.servers import InProcess, Process, write_config

pytest_plugins = ["tests.support.command", "tests.support.postgres"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

_SLOW_FIXTURES = {"postgres", "postgres_url", "spawn", "turnkeep"}
_SLOW_WORDS = ("postgres", "two replicas")  # In a test's path, name or parameters.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks as slow the tests that need PostgreSQL, a turnkeep process or a group's set-up."""
    for item in items:
        if (
            _SLOW_FIXTURES.intersection(item.fixturenames)
            or any(word in item.nodeid for word in _SLOW_WORDS)
            or item.get_closest_marker("xdist_group")
        ):
            item.add_marker("slow")


@pytest.fixture
async def model():
    """A scripted model server. The test fails if it was sent a history that a provider refuses."""
    async with ScriptedModel() as scripted:
        yield scripted
    assert scripted.violations == []


@pytest.fixture
def store_url(request, tmp_path):
    """SQLite, unless the test is parametrised, indirectly, with "postgres"."""
    if getattr(request, "param", "sqlite") == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path}/turnkeep.db"


@pytest.fixture
def config_file(tmp_path):
    numbers = itertools.count()
    return lambda toml: write_config(tmp_path / f"server-{next(numbers)}.toml", toml)


@pytest.fixture
def server_log():
    """What in-process servers log. An error fails the test, unless the test takes it out."""
    with capture_logs() as entries:
        yield entries
    assert [entry for entry in entries if entry["log_level"] == "error"] == []


@pytest.fixture
async def serve(model, store_url, config_file, server_log):
    """Starts an in-process server: `await serve(toml, environ={...}, **server_settings)`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(toml="", *, environ=None, store=store_url, **server_settings):
            environ = model.environ | (environ or {})
            server = InProcess(config_file(toml), environ, store, **server_settings)
            stack.push_async_callback(server.close)
            return await server.start()

        yield start


@pytest.fixture
async def server(serve):
    return await serve()


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
async def spawn(model, store_url, config_file):
    """Starts a `turnkeep serve` process: `await spawn(toml, flags=[...], environ={...})`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(toml="", *, environ=None, store=store_url, **options):
            process = Process(config_file(toml), model.environ | (environ or {}), store, **options)
            stack.push_async_callback(process.close)
            return await process.start()

        yield start
