"""SIGHUP: all of an edited file or none of it, with no turn disturbed."""

import json
import signal

import pytest

from tests.support.calls import read_all, read_until, refused, tool
from tests.support.scripted import Fail, Gate, Say, Use
from tests.support.servers import write_config
from tests.support.tenants import bearing
from turnkeep import v1
from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.decode import decode
from turnkeep_server.config.load import load_config
from turnkeep_server.config.reloading import check_reloadable
from turnkeep_server.config.schema import Config
from turnkeep_server.config.secrets import read_secret
from turnkeep_server.sandbox.view import private_paths

OLD, NEW, KEPT = "the-old-secret-token", "the-new-secret-token", "the-token-that-stays"
FILE = """
[auth]
tokens = [
  {{ name = "app", token_file = "app.token", owner = "acme", scopes = ["run", "work"] }},
  {{ name = "kept", token_env = "KEPT", owner = "acme", scopes = ["run"] }},
]
[providers.{provider}]
format = "openai"
base_url = "{url}"
api_key_file = "model.key"
[agents.default]
model = "{provider}:m"
system_prompt = "{provider}"
tools = ["leak"]
[tools.leak]
python = "leaky:leak"
"""
LEAKY = '''
def leak() -> str:
    """Fails with a secret."""
    from turnkeep.context import ToolError
    raise ToolError(open("app.token").read())
'''


async def hang_up(server):
    """Sends SIGHUP, and gives the record that answers it."""
    seen = len(server.log)
    server.process.send_signal(signal.SIGHUP)
    while not (said := [line for line in server.log[seen:] if 'reloaded"' in line]):
        await server.logged.wait()
        server.logged.clear()
    return json.loads(said[0])


async def test_sighup_takes_the_whole_file_or_none_of_it(spawn, model, tmp_path):
    def text(provider):
        return FILE.format(provider=provider, url=model.environ["OPENAI_BASE_URL"])

    def write(files):
        for name, content in files.items():
            (tmp_path / name).write_text(content)

    write({"app.token": f"{OLD}\n", "model.key": "first-key\n", "leaky.py": LEAKY})
    server = await spawn(text("one"), environ={"KEPT": KEPT})
    old, new, kept = (bearing(server, each) for each in (OLD, NEW, KEPT))
    [path] = tmp_path.glob("*.toml")
    before = await old.run()

    write({"app.token": NEW, "model.key": "second-key"})
    for edit, why in {
        "[agents": "not valid TOML",
        '[agents.b]\ntools = ["missing"]': "agents.b.tools[0]",
        "[server]\nmax_cli_processes = 2": "a restart is needed to change server.max_cli_processes",
    }.items():
        write_config(path, text("two") + edit)
        record = await hang_up(server)
        assert record["event"] == "not reloaded" and why in record["why"]
        assert (await old.run()).agent_version == before.agent_version
        assert "first-key" in str(model.requests[-1].headers)

    model.script(Say("held", gate := Gate(), calls=[Use("look")]))
    config = {"client_tools": [tool("look")]}
    poll = old.PollToolCall(queue="q")
    cut = old.RunStream(task="hi", config=config, abort_on_cancel=True)
    session = (await read_until(cut, "delta"))[-1].session_id
    watch = kept.Watch(session_id=session, follow=True)
    await read_until(watch, "delta")
    more = '[agents.extra]\n[owners.acme]\nallow = ["agent:extra"]\nlimits.max_open_streams = 2'
    write_config(path, text("two") + more)
    assert (await hang_up(server))["event"] == "reloaded"
    for call in (read_all(cut), poll, old.ListAgents()):
        with refused("UNAUTHENTICATED", "TOKEN_INVALID"):
            await call

    gate.open()
    asked = (await read_until(watch, "tool_requested"))[-1].tool_requested.call
    await new.answer(session, asked)
    ended = (await read_until(watch, "turn_finished"))[-1].turn_finished.result
    assert (ended.state, ended.agent_version) == (v1.AGENT_STATE_COMPLETED, before.agent_version)
    assert model.requests[-1].system == "one"

    model.script(Say(calls=[Use("leak")]), Fail(401, "second-key is wrong"))
    after = await new.run(session_id=session)
    assert after.agent_version != before.agent_version and model.requests[-1].system == "two"
    assert "second-key" in str(model.requests[-1].headers)
    assert after.tool_results[0].content == "[hidden]" and "second-key" not in str(after)
    assert [each.agent_id for each in (await new.ListAgents()).agents] == ["default", "extra"]
    second = kept.Watch(session_id=session, follow=True)
    await read_until(second, "turn_finished")
    with refused("RESOURCE_EXHAUSTED", "STREAM_LIMIT"):
        await new.run()
    assert not any(secret in "".join(server.log) for secret in (OLD, NEW, "second-key"))


async def test_a_higher_limit_starts_the_turns_that_wait(serve, model, tmp_path):
    server = await serve("[limits]\nmax_running_turns = 1")
    model.script(Say("held", gate := Gate()))
    first = await server.api.Start(task="one")
    await model.received(1)
    second = await server.api.Start(task="two")
    assert (await server.api.status(second.session_id)).wait_reason == "owner_limit"
    [path] = tmp_path.glob("*.toml")
    path.write_text(path.read_text().replace("turns = 1", "turns = 2"))
    await server.reload(path)
    assert (await server.api.wait(second.session_id)).output == "echo: two"
    gate.open()
    assert (await server.api.wait(first.session_id)).output == "held"


@pytest.mark.parametrize(
    ("edited", "named"),
    [
        ({"auth": {}}, "auth"),
        ({"store": {"url": "postgresql://me:secret@db"}}, "store.url"),
        ({"guards": {"g": {"python": "m:f", "on": "input"}}, "agents": {"a": {}}}, "guards.g"),
        ({"providers": {"p": {"api_key_from": "m:f"}, "q": {}}}, "providers.p"),
    ],
)
def test_what_needs_a_restart_is_named_without_its_value(edited, named):
    with pytest.raises(SetupError) as raised:
        check_reloadable(Config(), decode(edited, Config))
    assert str(raised.value) == f"a restart is needed to change {named}"


def test_a_secrets_file_is_checked_and_hidden_from_sandboxes(tmp_path, config_file):
    config = load_config({}, config_file(FILE.format(provider="p", url="http://localhost")))
    assert {str(tmp_path / "app.token"), str(tmp_path / "model.key")} <= set(private_paths(config))
    for content, why in {" \n": "is empty", "x" * 70_000: "has over"}.items():
        (tmp_path / "key").write_text(content)
        with pytest.raises(SetupError, match=why):
            read_secret(str(tmp_path / "key"), "key")
    with pytest.raises(SetupError, match=r"^key: there is no such file$"):
        read_secret(str(tmp_path / "sk-pasted"), "key")


def test_a_secret_that_is_learned_reaches_the_redactors_made_earlier():
    first = Redactor(["first-secret"])
    wider = first.plus(["own-secret"])
    first.learn(["later-secret"])
    assert wider("first-secret own-secret later-secret") == "[hidden] [hidden] [hidden]"
