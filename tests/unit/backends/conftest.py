import pytest

from tests.support.recording import processes_in
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.config.load import load_config
from turnkeep_server.sandbox.sandbox import Sandbox


@pytest.fixture
async def configure(tmp_path):
    """`configure(toml, environ)` gives `Backends`. The test fails if it leaves a process behind."""
    made = []

    def make(toml, environ):
        path = tmp_path / "turnkeep.toml"
        path.write_text(f'[server]\ndata_dir = "data"\n{toml}')
        config = load_config({}, path)
        made.append(Backends(config, environ, Sandbox(config, environ)))
        return made[-1]

    yield make
    for backends in made:
        await backends.close()
    assert processes_in(tmp_path) == []
