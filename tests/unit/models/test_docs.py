"""The examples in docs/guides/models.md."""

import re
from pathlib import Path

import pytest

from turnkeep_server.config.load import load_config
from turnkeep_server.models.catalog import Models

PAGE = (Path(__file__).resolve().parents[3] / "docs/guides/models.md").read_text(encoding="utf-8")
ENVIRON = {"AZURE_OPENAI_API_KEY": "dummy", "GATEWAY_KEY": "dummy"}


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))
def test_each_example_gives_a_usable_provider(example, tmp_path):
    path = tmp_path / "turnkeep.toml"
    path.write_text(example)
    config = load_config(ENVIRON, path)
    (name,) = config.providers
    Models(config, ENVIRON).check(f"{name}:some-model")
