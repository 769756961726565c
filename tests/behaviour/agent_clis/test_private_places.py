"""An owner is told why an outside program failed, and only the log says where."""

import grpc
import pytest

from tests.support import tenants
from tests.support.fake_backend import ENVIRON, section
from tests.support.mcp_servers import faulty
from turnkeep_server.base.redaction import without_paths_and_hosts
from turnkeep_server.checkup.everything import check_up
from turnkeep_server.config.load import load_config

ALLOWED = '[owners.acme]\nallow = ["backend:*", "workspace:*", "tool:*"]\n'
SAID = "no index in /srv/private/kb, nor at https://kb.corp.example/v1"
UNUSABLE = (
    section(ON_VERSION=f"sys.exit({SAID!r})")
    + section(name="sound")
    + faulty("--broken")
    + '[workspaces.shop]\ngit = "mirror:shop"\n'
)
MIRROR = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "url./srv/private/.insteadOf",
    "GIT_CONFIG_VALUE_0": "mirror:",
}


@pytest.fixture
def as_tenant(serve):
    async def start(toml):
        server = await serve(
            tenants.TOML + ALLOWED + toml, environ=ENVIRON | MIRROR | tenants.ENVIRON
        )
        return tenants.tenant(server, "acme")

    return start


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("fatal: '/srv/my repos/a' is no repository", "fatal: '[path]' is no repository"),
        ("at main (/opt/cli/index.js:3:9)", "at main ([path])"),
        ("HOME=/root or ~/.codex or ta/cut/short", "[path] or [path] or [path]"),
        ("unable to access 'https://git.corp/a.git/': 403", "unable to access '[address]': 403"),
        ("Could not resolve host: gitbox", "Could not resolve host: [host]"),
        (
            "ssh: Could not resolve hostname gitbox: no",
            "ssh: Could not resolve hostname [host]: no",
        ),
        ("Failed to connect to gitbox port 443", "Failed to connect to [host]"),
        ("git@gitbox: Permission denied", "[host]: Permission denied"),
        (
            "ECONNREFUSED 10.0.0.7:443, [fd00::7]:443, db:5432",
            "ECONNREFUSED [host], [host], [host]",
        ),
        ("llm.corp.example is down", "[name] is down"),
        ("429: gpt-5.5 takes no image/bmp. Retry at 12:30.", None),
    ],
)
def test_paths_and_hosts_are_taken_out_and_the_cause_is_kept(said, shown):
    assert without_paths_and_hosts(said) == (shown or said)


async def test_a_refusal_gives_the_cause_alone(as_tenant):
    api = await as_tenant(UNUSABLE)
    for config, cause in (
        ({"backend": "fake"}, "no index in"),
        ({"tools": ["kb.*"]}, "no index in"),
        ({"backend": "sound", "workspace": {"name": "shop"}}, "not appear to be a git repository"),
    ):
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await api.run(config=config)
        assert cause in caught.value.details()
        assert "private" not in str(caught.value) and "corp" not in str(caught.value)
    listed = str(await api.ListBackends())
    assert "no index in" in listed
    assert "private" not in listed and "corp" not in listed


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("claude-code", f"sys.exit({SAID!r})"),
        ("claude-code", f"send(type='result', is_error=True, result={SAID!r})"),
        ("acp", f"send(id=request['id'], error=dict(code=-32603, message={SAID!r}))"),
    ],
)
async def test_a_failed_turn_gives_the_cause_and_the_log_the_rest(
    as_tenant, server_log, kind, code
):
    result = await (await as_tenant(section(kind))).run(code, config={"backend": "fake"})
    assert result.error.message.endswith("no index in [path], nor at [address]")
    assert [entry["turn_id"] for entry in server_log if entry.get("detail") == SAID] == [
        result.turn_id
    ]


async def test_the_checkup_tells_the_operator_everything(tmp_path, server_log):
    (path := tmp_path / "turnkeep.toml").write_text(UNUSABLE + '[agents.a]\nbackend = "fake"')
    findings = await check_up(
        load_config({}, path, store=f"sqlite:///{tmp_path}/a.db"), ENVIRON | MIRROR
    )
    said = {each.subject: each.detail for each in findings}
    assert all(SAID in said[subject] for subject in ("backend fake", "mcp kb", "agent a"))
    assert "/srv/private/shop" in said["workspace shop"]
