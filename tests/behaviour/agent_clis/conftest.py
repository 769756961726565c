import pytest

from tests.support.clis import make_repository
from tests.support.recording import processes_in


@pytest.fixture
def workspace(tmp_path):
    """The TOML of a git workspace `shop`, with clones kept in `data`."""
    make_repository(tmp_path / "shop", {"old.txt": "old\n"})
    yield '[server]\ndata_dir = "data"\n[workspaces.shop]\ngit = "./shop"\n'
    assert processes_in(tmp_path / "data") == []
