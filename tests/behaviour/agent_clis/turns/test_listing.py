"""`ListBackends` says which CLIs and named agents can run."""

from tests.support import tenants
from tests.support.fake_backend import ENVIRON, section


async def test_backends_and_named_agents_are_listed(serve, toml):
    agents = '[agents.coder]\nbackend = "fake"\n[agents.plain]\ndescription = "Talks."\n'
    api = (await serve(toml + agents, environ=ENVIRON)).api
    listed = {each.name: each for each in (await api.ListBackends()).backends}
    assert [*listed] == ["claude-code", "codex", "gemini", "fake", "other", "coder", "plain"]
    assert not listed["codex"].enabled and "[backends.codex]" in listed["codex"].detail
    assert (listed["fake"].available, listed["fake"].version) == (True, "9.9.9")
    assert [listed[name].local_cli for name in ("fake", "coder")] == [True, False]
    assert [listed[name].supports.turn_control for name in ("coder", "plain")] == [False, True]
    assert (await api.run('say("named")', config={"agent_id": "coder"})).output == "named"


async def test_only_the_operator_is_shown_why_a_named_agent_cannot_run(serve):
    broken = section(ON_VERSION="sys.exit('no /srv/private for ' + os.environ['KEY'])")
    toml = broken + '[agents.coder]\nbackend = "fake"\n[owners.acme]\nallow = ["agent:*"]\n'

    async def detail(api):
        (coder,) = [each for each in (await api.ListBackends()).backends if each.name == "coder"]
        assert not coder.available
        return coder.detail

    unguarded = await serve(toml, environ=ENVIRON)
    cause = await detail(unguarded.api)
    assert cause.startswith("backend fake: ") and cause.endswith("(no /srv/private for [secret])")
    await unguarded.stop()

    guarded = await serve(toml + tenants.TOML, environ=ENVIRON | tenants.ENVIRON)
    assert await detail(tenants.tenant(guarded, "ops", "admin")) == cause
    shown = await detail(tenants.tenant(guarded, "acme"))
    assert "BACKEND_UNAVAILABLE" in shown and "fake" not in shown and "/srv" not in shown
