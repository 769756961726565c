"""Which sandbox applies, what operators are told of it, and what they can let into it."""

import json
import re

import pytest
from aiohttp import web

from tests.support import tenants
from tests.support.calls import refused
from tests.support.clis import as_if_elsewhere, serving
from tests.support.fake_backend import ENVIRON, section
from tests.support.mcp_servers import faulty
from tests.support.outside import ROOT
from tests.support.sandboxes import MECHANISMS, using
from turnkeep_server.backends.home import instructions
from turnkeep_server.base.limits import INSTRUCTIONS_FILE_BYTES
from turnkeep_server.checkup.everything import check_up
from turnkeep_server.config.load import load_config
from turnkeep_server.sandbox import landlock

AUTH = '[auth]\nallow = ["backend:*", "tool:*"]\n' + tenants.TOML
FAKE = {"backend": "fake"}


async def listed(api):
    return next(each for each in (await api.ListBackends()).backends if each.name == "fake")


@pytest.fixture
def checked(config_file, tmp_path):
    async def check(toml, environ):
        config = load_config({}, config_file(toml), store=f"sqlite:///{tmp_path}/a.db")
        return [each for each in await check_up(config, environ) if each.subject == "sandbox"]

    return check


@pytest.fixture
def no_namespaces(tmp_path):
    """The server's environment where bubblewrap fails, as it does in Docker."""
    (bwrap := tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
    bwrap.chmod(0o755)
    return ENVIRON | tenants.ENVIRON | {"PATH": f"{tmp_path}:{ENVIRON['PATH']}"}


async def test_landlock_takes_over_where_namespaces_are_refused(serve, checked, no_namespaces):
    using("landlock")
    info = await listed((await serve(section(), environ=no_namespaces)).api)
    assert info.sandbox == "landlock"
    assert "change the mode" in info.sandbox_detail and "can read KEY" in info.sandbox_detail
    found, lacking = await checked(section() + 'sandbox.read = ["absent"]', no_namespaces)
    assert found.status == "ok" and "bubblewrap: no namespaces" in found.detail
    assert lacking.status == "problem" and "absent does not exist" in lacking.detail


async def test_check_tries_the_sandbox_if_only_the_built_in_tools_would_use_it(checked):
    environ = ENVIRON | tenants.ENVIRON
    assert await checked('[agents.plain]\nsystem_prompt = "hi"', environ) == []
    for toml in ('[agents.coder]\ntools = ["shell"]', AUTH.replace("tool:*", "tool:edit_file")):
        assert [each.status for each in await checked(using("landlock") + toml, environ)] == ["ok"]


@pytest.mark.parametrize("toml", ["", AUTH + using("none"), AUTH], ids=["no auth", "none", "auth"])
async def test_with_no_mechanism_owners_wait_for_the_operators_word(
    serve, checked, no_namespaces, monkeypatch, toml
):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    server = await serve(toml + section() + faulty() + "sandbox = {}", environ=no_namespaces)
    api = tenants.tenant(server, "acme") if toml else server.api
    info, (found,) = await listed(api), await checked(toml + section(), no_namespaces)
    if toml == AUTH:
        assert (info.available, info.sandbox, found.status) == (False, "", "problem")
        assert all("install bubblewrap" in x and '"none"' in x for x in (info.detail, found.detail))
        with refused("FAILED_PRECONDITION", "BACKEND_UNAVAILABLE"):
            await api.run("say('ran')", config=FAKE)
        with refused("FAILED_PRECONDITION", "TOOLS_UNAVAILABLE"):
            await api.run(config={"tools": ["kb.*"]})
    else:
        assert (info.sandbox, found.status) == ("none", "unsure")
        assert "unconfined" in info.sandbox_detail and "unconfined" in found.detail
        assert (await api.run("say('ran')", config=FAKE)).output == "ran"


@pytest.mark.parametrize("kind", MECHANISMS)
async def test_a_probe_is_confined_too_and_named_hosts_pass(kind, serve, tmp_path, monkeypatch):
    as_if_elsewhere(monkeypatch)
    (secret := tmp_path / "secret").write_text("")
    probe = f"print('1.0.0' if os.system('cat {secret}') == 0 else '9.9.9')"

    async def package(_):
        return web.Response(text="a package")

    async with serving(web.get("/", package)) as url:
        hosts = f'sandbox.hosts = ["{url.removeprefix("http://")}"]'
        api = (await serve(using(kind) + section(ON_VERSION=probe) + hosts, environ=ENVIRON)).api
        assert ((info := await listed(api)).sandbox, info.version) == (kind, "9.9.9")
        task = f"import urllib.request as web; say(web.urlopen({url!r}).read().decode())"
        assert (await api.run(task, config=FAKE)).output == "a package"


async def test_a_key_enters_only_if_the_operator_exposes_it(serve, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/settings.json").write_text('{"env": {"ANTHROPIC_AUTH_TOKEN": "real-token"}}')
    (tmp_path / "own/.credentials.json").write_text('{"login": "real-login"}')
    toml = section() + 'config_dir = "own"\n' + section("acp", "agent", OPENAI_API_KEY="real-key")
    toml += section("acp", "open", OPENAI_API_KEY="real-key") + "expose_keys = true\n"
    toml += section(name="cloud", CLAUDE_CODE_USE_BEDROCK="1")
    api = (await serve(using("bubblewrap") + toml, environ=ENVIRON)).api
    task = "say(subprocess.getoutput('printenv; grep -r real- ~'))"
    for name, is_exposed in (("fake", False), ("agent", False), ("open", True)):
        seen = (await api.run(task, config={"backend": name})).output
        assert ("real-" in seen, "stand-in-" in seen) == (is_exposed, not is_exposed)
    with refused("FAILED_PRECONDITION", "BACKEND_UNAVAILABLE"):
        await api.run(task, config={"backend": "cloud"})


async def test_an_agent_can_use_a_login_but_not_change_or_spend_it(serve, tmp_path, workspace):
    (own := tmp_path / "own").mkdir()
    tokens = {"accessToken": "for-access", "refreshToken": "for-once", "expiresAt": 9 * 10**12}
    (login := own / ".credentials.json").write_text(whole := json.dumps({"claudeAiOauth": tokens}))
    toml = workspace + using("bubblewrap") + section() + 'config_dir = "own"'
    server = await serve(toml, environ=ENVIRON)
    assert "shared login" in (await listed(server.api)).sandbox_detail
    command = "cp ~/.claude/.credentials.json copy; cat copy; cd ~/.claude; echo {} > settings.json"
    command += """; echo '{"claudeAiOauth": {"accessToken": "mine"}}' > .credentials.json"""
    task = f"say(subprocess.getoutput({command!r}))"
    result = await server.api.run(task, config=FAKE | {"workspace": {"name": "shop"}})
    seen = json.loads(result.output)["claudeAiOauth"]
    assert seen == tokens | {"accessToken": "[secret]", "refreshToken": ""}
    assert result.changes.holds_secret
    assert (login.read_text(), [*own.iterdir()]) == (whole, [login])
    assert [*tmp_path.rglob(".credentials.json")] == [login]


async def test_the_server_follows_no_link_that_a_cli_leaves_in_its_home(serve, tmp_path):
    (target := tmp_path / "target").write_text("untouched")
    api = (await serve(using("bubblewrap") + section(), environ=ENVIRON)).api
    names = "~/.claude/settings.json ~/.claude/CLAUDE.md ~/../system-prompt.txt ~/../meter.json"
    plant = f"os.system('for n in {names}; do ln -sf {target} $n; done')"
    task = f"{plant}; ending['total_cost_usd'] = 1; say('done')"
    first = await api.run(task, config=FAKE | {"system_prompt": "Be brief."})
    assert (await api.run(task, session_id=first.session_id)).output == "done"
    assert target.read_text() == "untouched"


def test_a_repositorys_instructions_come_from_within_it(tmp_path):
    (work := tmp_path / "work").mkdir()
    (tmp_path / "private.md").write_text("private")
    (work / "GEMINI.md").symlink_to("../private.md")
    assert instructions(work, ["GEMINI.md"]) == ""
    (work / "rules.md").write_text("Use tabs.")
    (work / "CLAUDE.md").symlink_to("rules.md")
    assert instructions(work, ["GEMINI.md"]).endswith("Use tabs.")
    (work / "rules.md").write_text("x" * (INSTRUCTIONS_FILE_BYTES + 1))
    assert instructions(work, ["GEMINI.md"]).startswith("Read rules.md")


def test_the_manuals_examples_load(config_file):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/guides/sandbox.md").read_text(), re.S)
    first, second = (load_config({}, config_file(each)) for each in examples)
    assert first.mcp["files"].sandbox.write and second.backends["claude-code"].sandbox.hosts
