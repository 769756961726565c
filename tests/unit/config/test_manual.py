import re
from pathlib import Path

import msgspec.inspect

from turnkeep_server.config.load import OVERRIDES, load_config
from turnkeep_server.config.schema import Config

MANUAL = (Path(__file__).parents[3] / "docs/reference/configuration.md").read_text()


def test_the_example_file_loads(tmp_path):
    path = tmp_path / "turnkeep.toml"
    path.write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    config = load_config({}, path)
    assert config.server.model.partition(":")[0] in config.providers


def keys_of(kind):
    for inner in (*getattr(kind, "types", ()), getattr(kind, "value_type", None)):
        if inner:
            yield from keys_of(inner)
    for field in getattr(kind, "fields", ()):
        yield field.encode_name
        yield from keys_of(field.type)


def test_every_key_and_variable_is_documented():
    names = [*keys_of(msgspec.inspect.type_info(Config))]
    names += [f"TURNKEEP_{name.upper()}" for name in OVERRIDES]
    assert "idle_timeout" in names
    assert [name for name in names if not re.search(rf"[`\[]{name}[`\].]", MANUAL)] == []
