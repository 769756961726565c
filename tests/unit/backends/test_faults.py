import asyncio
import json
import os
import re
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clis import PINS
from tests.support.fake_backend import ENVIRON, section
from tests.support.outside import ROOT
from tests.support.recording import Recording, processes_in
from turnkeep_server.backends import catalog, link
from turnkeep_server.backends.backend import BackendError, Failure, Question
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.base.redaction import Redactor


@pytest.fixture(params=["claude-code", "acp"])
def kind(request):
    return request.param


@pytest.fixture
def start(configure, monkeypatch):
    monkeypatch.setattr(link, "INTERRUPT_SECONDS", 0.05)  # The fake CLI never answers one.

    async def start(toml):
        backends = configure(toml, ENVIRON)
        place = await backends.workspaces.open("s1")

        def ask(code, seen, **fields):
            return backends.get("fake").consult(
                Question(code, place.cwd, place.state, **fields), seen
            )

        return ask

    return start


async def test_long_lines_garbage_and_unknown_events_are_passed_on(start, kind):
    ask, seen = await start(section(kind)), Recording()
    code = """
send(type="novel", data="x" * 5 * 2**20)
os.write(1, b'not \\xff json\\n[1]\\n{"a": NaN}\\n' + b"[" * 100_000 + b"\\n")
update("novel_update")
say("fine")
"""
    assert (await ask(code, seen)).text == "fine"
    raws = [json.loads(event.raw_json) for event in seen.on("log") if event.raw_json]
    assert {"type": "novel", "data": "x" * 5 * 2**20} in raws
    assert "novel_update" in str(raws[-1])
    texts = [event.text for event in seen.on("log") if not event.raw_json]
    assert texts == ["not \ufffd json", "[1]", '{"a": NaN}', "[" * 100_000]


async def test_a_line_over_the_limit_fails_the_turn(start, kind, monkeypatch):
    monkeypatch.setattr(link, "LINE_BYTES", 100_000)
    ask = await start(section(kind))
    with pytest.raises(BackendError, match="a line of over"):
        await ask("while True: os.write(1, b'x' * 9999)", Recording())


async def test_a_flood_on_stderr_before_the_question_is_read(start, kind):
    ask = await start(section(kind, ON_START="sys.stderr.write('e' * 200_000); sys.stderr.flush()"))
    seen = Recording()
    assert (await ask("say('ok') #" + "x" * 500_000, seen)).text == "ok"
    assert "".join(event.text for event in seen.on("log")) == "e" * 200_000


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("sys.exit('out of cheese')", "status 1 before it had answered: out of cheese"),
        ("os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("say(5); hang()", "broke its protocol"),
    ],
)
async def test_a_crash_keeps_what_was_streamed(start, kind, ending, complaint, tmp_path):
    ask, seen = await start(section(kind)), Recording()
    with pytest.raises(BackendError, match=complaint) as caught:
        await ask(f"leave_grandchildren(); say('so far'); {ending}", seen)
    assert (caught.value.kind, seen.draft, seen.messages) == (Failure.CRASHED, "so far", [])
    assert processes_in(tmp_path) == []


async def test_a_cli_that_breaks_its_protocol_gets_no_time_to_go_on(start, kind, monkeypatch):
    monkeypatch.setattr(link, "EXIT_SECONDS", 1000)
    ask, seen = await start(section(kind)), Recording()
    with pytest.raises(BackendError, match="broke its protocol"):
        await ask("say(5); hang(); print('went on', flush=True)", seen)
    assert "went on" not in [event.text for event in seen.on("log")]


async def test_a_cli_that_answers_and_does_not_exit_is_killed(start, monkeypatch, tmp_path):
    monkeypatch.setattr(link, "EXIT_SECONDS", 0.1)
    ask = await start(section())
    code = "say('done'); send(type='result', session_id=session_id); hang()"
    assert (await ask(code, Recording())).text == "done"
    assert processes_in(tmp_path) == []


async def test_grandchildren_end_with_the_turn(start, kind, tmp_path):
    ask = await start(section(kind))
    assert (await ask("leave_grandchildren(); say('done')", Recording())).text == "done"
    assert processes_in(tmp_path) == []


async def test_a_deaf_cli_is_killed_however_often_it_is_cancelled(start, kind, tmp_path):
    ask, seen = await start(section(kind)), Recording()
    code = (
        "import signal; signal.signal(15, signal.SIG_IGN); leave_grandchildren(); say('up'); hang()"
    )
    consult = asyncio.create_task(ask(code, seen))
    await seen.until(lambda: seen.draft)
    assert len(processes_in(tmp_path)) >= 5
    while consult.cancel():
        await asyncio.wait([consult], timeout=0.05)
    assert consult.cancelled()
    assert processes_in(tmp_path) == []


SERVER = """
import sys, grpc, uvloop
from turnkeep_server.base.processes import guarded, launcher

async def main():
    server = grpc.aio.server()
    server.add_insecure_port("127.0.0.1:0")
    await server.start()
    script = "(trap '' TERM; setsid sleep 100 & echo up; sleep 100) & wait"
    async with guarded.running(launcher.Program(["/bin/sh", "-c", script], sys.argv[1], {})) as cli:
        print((await cli.stdout.readline()).decode(), end="", flush=True)
        await cli.wait()

uvloop.run(main())
"""


def test_killing_the_server_leaves_no_process_and_grpc_says_nothing(tmp_path):
    command, pipe = [sys.executable, "-c", SERVER, tmp_path], subprocess.PIPE
    environ = {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=environ) as server:
        assert server.stdout.readline() == b"up\n"
        (guardian,) = psutil.Process(server.pid).children()
        started = guardian.children(recursive=True)
        server.kill()
        assert len(started) >= 3
        assert psutil.wait_procs(started, timeout=20)[1] == []
        assert server.stderr.read() == b""


async def test_only_what_is_passed_on_is_seen_and_secrets_stay_hidden(start, kind):
    ask, seen = await start(section(kind, PLAIN="plain-value")), Recording()
    code = """
send(type="environ", environ=dict(os.environ), stray="\\udc00")
for letter in "<" + os.environ["KEY"] + ">\\ud83c\\udf0d\\ud83c sk-": say(letter)
print(os.environ["KEY"], file=sys.stderr)
"""
    answer = await ask(code, seen, environ={"TRACEPARENT": "00-trace"})
    assert answer.text == "".join(seen.deltas) == "<[secret]>🌍\ufffd sk-"
    (raw,) = [json.loads(event.raw_json) for event in seen.events if "environ" in event.raw_json]
    ours = {"PATH", "HOME", "TMPDIR", "LANG", "GIT_CEILING_DIRECTORIES", "DISABLE_AUTOUPDATER"}
    ours |= {"GIT_CONFIG_NOSYSTEM", "PWD", *(k for k in raw["environ"] if "PROXY" in k.upper())}
    rest = {k: v for k, v in raw["environ"].items() if k not in ours and "CLAUDE" not in k}
    assert rest == {"KEY": "[secret]", "PLAIN": "plain-value", "TRACEPARENT": "00-trace"}
    assert raw["stray"] == "\ufffd"
    assert "".join(event.text for event in seen.on("log")) == "[secret]\n"


@given(st.lists(st.text("abx", max_size=4)))
def test_a_secret_is_hidden_wherever_the_stream_is_cut(pieces):
    redactor, shown, held = Redactor(["abab"], marker="[secret]", shortest=1), "", ""
    for piece in pieces:
        ready, held = redactor.split(held + piece)
        shown += ready
    assert shown + held == "".join(pieces).replace("abab", "[secret]")


async def test_a_slow_receiver_holds_the_cli_back(start, kind, tmp_path):
    class Stalled(Recording):
        async def text(self, delta):
            await super().text(delta)
            await asyncio.Future()

    ask, seen = await start(section(kind)), Stalled()
    code = """
import select
say("first")
os.set_blocking(1, False)
sent = 0
while sent < 200e6 and select.select([], [1], [], 0.3)[1]:
    sent += os.write(1, b'{"type": "noise"}\\n' * 100)
open("sent", "w").write(str(sent))
open("written", "w").close(); hang()
"""
    os.mkfifo(written := tmp_path / "data/sessions/s1/work/written")
    consult = asyncio.create_task(ask(code, seen))
    await asyncio.to_thread(written.read_bytes)
    consult.cancel()
    await asyncio.wait([consult])
    assert 0 < int((tmp_path / "data/sessions/s1/work/sent").read_text()) < 2**20


@pytest.mark.parametrize("method", ["text", "event"])
async def test_the_receivers_own_error_comes_out_as_it_is(start, kind, method):
    async def fail(_):
        raise KeyError("lease lost")

    ask, seen = await start(section(kind)), Recording()
    setattr(seen, method, fail)
    with pytest.raises(KeyError, match="lease lost"):
        await ask("print('noise', file=sys.stderr); say('x'); hang()", seen)


async def test_a_new_id_on_resume_is_taken(start):
    ask, seen = await start(section()), Recording()
    answer = await ask("say('x')", seen, resume="old")
    assert seen.sessions == [answer.session_id] != ["old"]


async def test_prompts_overlap_and_can_be_withdrawn(start, tmp_path):
    ask, seen = await start(section()), Recording()
    code = """
for name in "ab":
    request = {"subtype": "can_use_tool", "tool_name": name, "input": {}}
    send(type="control_request", request_id=name, request=request)
open("go").read()
send(type="control_cancel_request", request_id="a")
sys.stdin.readline()
"""
    os.mkfifo(go := tmp_path / "data/sessions/s1/work/go")
    consult = asyncio.create_task(ask(code, seen))
    await seen.until(lambda: len(seen.asked) == 2)
    await asyncio.to_thread(go.write_text, "")
    await seen.until(lambda: seen.withdrawn == 1)
    consult.cancel()
    await asyncio.wait([consult])
    assert seen.withdrawn == 2


async def test_an_acp_agent_gets_the_settings_that_it_offers(start):
    ask = await start(section("acp"))
    settings = {"model": "big", "reasoning_effort": "high", "system_prompt": "Be brief."}
    answer = await ask("say(json.dumps(requests))", Recording(), resume="s", **settings)
    _, opened, *chosen, _ = json.loads(answer.text)
    assert opened["method"] == "session/resume"
    assert opened["params"]["systemPrompt"]["content"][0]["text"] == "Be brief."
    values = {each["params"]["configId"]: each["params"]["value"] for each in chosen}
    assert values == {"model": "big", "thought_level": "high"}


async def test_a_model_is_never_a_flag(start):
    ask = await start(section())
    with pytest.raises(BackendError, match="is not a model"):
        await ask("say('x')", Recording(), model="--dangerously-skip-permissions")


async def test_each_unusable_backend_is_listed_with_its_cure(configure):
    toml = section(name="old", ON_VERSION="print('1.0.0')") + section()
    backends = configure(toml + '[backends.codex]\ncommand = ["./absent"]', ENVIRON)
    listed = {each.name: each.detection for each in await backends.list()}
    assert {name: found.failure for name, found in listed.items()} == {
        "claude-code": Failure.DISABLED,
        "codex": Failure.NOT_INSTALLED,
        "gemini": Failure.DISABLED,
        "old": Failure.TOO_OLD,
        "fake": None,
    }
    assert "[backends.gemini]" in listed["gemini"].detail
    assert "npm install -g @openai/codex" in listed["codex"].detail
    with pytest.raises(BackendError, match=r"1\.0\.0 is older than"):
        await backends.require("old")
    with pytest.raises(Refusal, match="no backend 'nope'"):
        backends.get("nope")


async def test_a_probe_that_hangs_is_ended(configure, monkeypatch):
    monkeypatch.setattr(catalog, "PROBE_SECONDS", 0.3)
    before = set(psutil.Process().children(recursive=True))
    found = await configure(section(ON_VERSION="hang()"), ENVIRON).get("fake").detect()
    assert "did not answer" in found.detail
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize("toml", ["[backends.mine]", '[backends.mine]\nkind = "acp"'])
async def test_a_bad_section_stops_the_server(configure, toml):
    with pytest.raises(SetupError, match=r"backends\.mine\.(kind|command)"):
        configure(toml, ENVIRON)


def test_the_acp_package_is_imported_only_if_enabled():
    code = """
import sys
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.config.schema import BackendConfig, Config
config = Config(backends={"codex": BackendConfig(), "gemini": BackendConfig(enabled=False)})
Backends(config, {}, None)
assert not {"acp", "pydantic"} & set(sys.modules)
"""
    environ = {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environ, check=True)


async def test_the_manual_loads_and_names_the_versions_tested(configure):
    manual = (ROOT / "docs/guides/agent-clis.md").read_text()
    assert configure(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1], {}).get("mine")
    assert all(version in manual for version in PINS.values())
