import re

from tests.support.outside import ROOT
from turnkeep_server.config.load import load_config


def test_the_example_file_loads(tmp_path):
    path = tmp_path / "turnkeep.toml"
    manual = (ROOT / "docs/guides/deployment.md").read_text()
    path.write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    url = "postgresql://app@127.0.0.1/app"
    assert load_config({"DATABASE_URL": url}, path).store.url == url
