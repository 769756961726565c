"""docs/guides/security.md says what the server does."""

import re

from tests.behaviour.access.rpcs import MAY_CALL, METHODS
from tests.support.outside import ROOT
from turnkeep_server.api.access.rules import RULES
from turnkeep_server.config.load import load_config

MANUAL = (ROOT / "docs/guides/security.md").read_text()


def rpcs_in(pattern):
    return set(re.findall(r"`(\w+)`", re.search(pattern, MANUAL, re.DOTALL)[1])) & set(METHODS)


def test_the_example_loads(config_file):
    config = load_config({}, config_file(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]))
    assert config.auth.tokens[0].owner in config.owners


def test_each_scopes_rpcs_are_listed():
    listed = {scope: rpcs_in(rf"\n\| `{scope}` \|(.*?)\n") for scope in MAY_CALL}
    for scope, names in MAY_CALL.items():
        assert listed[scope] | (set() if scope == "work" else listed["read"]) == set(names.split())


def test_the_urgent_rpcs_are_listed():
    assert rpcs_in(r"a rate of its own:(.*?)\.") == {name for name in RULES if RULES[name].urgent}
