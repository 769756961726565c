"""The examples in the guides to models, hosts and prices."""

import re
from pathlib import Path

import pytest

from turnkeep_server.config.load import load_config
from turnkeep_server.models.catalog import Models

GUIDES = Path(__file__).resolve().parents[3] / "docs/guides"
PAGE = "".join((GUIDES / f"{name}.md").read_text("utf-8") for name in ("models", "hosts", "prices"))
ENVIRON = dict.fromkeys(("AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GATEWAY_KEY"), "dummy")


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))
def test_each_example_gives_a_usable_provider(example, tmp_path):
    path = tmp_path / "turnkeep.toml"
    path.write_text(example)
    config = load_config(ENVIRON, path)
    (name,) = config.providers
    Models(config, ENVIRON).check(f"{name}:some-model")
