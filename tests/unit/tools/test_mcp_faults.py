import asyncio
import json
import os
import sys

import psutil
import pytest

from tests.support.mcp_servers import FAULTY_SERVER, faulty
from tests.support.servers import PYTHONPATH
from tests.unit.tools.calling import CONTEXT, call, names, until
from turnkeep import v1
from turnkeep_server.tools.mcp import server, stdio
from turnkeep_server.tools.toolbox import ToolsUnavailable


@pytest.fixture
def received(tmp_path):
    def messages(method):
        path = tmp_path / "received.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [each for each in map(json.loads, lines) if each["method"] == method]

    return messages


def are_gone(pids):
    try:
        return all(not psutil.pid_exists(p) or psutil.Process(p).status() == "zombie" for p in pids)
    except psutil.NoSuchProcess:
        return False


async def test_paged_lists_and_odd_names_from_two_servers(toolbox, received):
    box = await toolbox(faulty() + faulty(name="other"))
    offered = await names(box, "*")
    assert len(offered) == 16
    assert offered == sorted(offered) == await names(box, "other.*", "k?.*")
    for name in ("kb.1.a/b", "other.1.a/b", "kb." + "x" * 80):
        assert await names(box, name) == [name]
        assert json.loads((await call(box, name)).content) == [name.partition(".")[2], {}]
    assert len(received("tools/list")) == 6  # Three pages each, once.


async def test_a_changed_list_is_read_again(toolbox):
    box = await toolbox(faulty())
    assert await names(box, "kb.echo") == ["kb.echo"]
    await call(box, "kb.grow")
    assert await names(box, "kb.grow*") == ["kb.grow", "kb.grown"]
    with pytest.raises(ToolsUnavailable, match="the MCP server kb has no tool 'echo'"):
        await box.offered(["kb.echo"])


async def test_a_list_that_never_ends_is_refused(toolbox):
    box = await toolbox(faulty("--endless"))
    assert "runs past" in (await box.check())["kb"]


async def test_arguments_arrive_exact_with_an_idempotency_key(toolbox, received):
    box = await toolbox(faulty())
    arguments = {"id": 2**80 + 1, "none": None, "text": "é\n\0\u2028"}
    assert json.loads((await call(box, "kb.echo", **arguments)).content) == ["echo", arguments]
    for bad in ("[]", "{", '{"a": 1e999}'):
        assert (await box.call("kb.echo", bad, CONTEXT)).outcome == v1.TOOL_OUTCOME_NOT_RUN
    [sent] = received("tools/call")
    assert sent["params"]["_meta"]["dev.turnkeep/idempotency-key"] == CONTEXT.call_id


async def test_odd_results_are_read_whole_or_explained(toolbox):
    box = await toolbox(faulty())

    async def raw(*content, **more):
        return await call(box, "kb.raw", result=json.dumps({"content": content, **more}))

    assert (await call(box, "kb.raw", size=5 * 2**20)).content == "x" * 5 * 2**20
    assert "over the limit" in (await call(box, "kb.raw", size=17 * 2**20)).content
    halves = await raw({"type": "text", "text": "a\ud83d 😀 \\ud83d \\\ude00"})
    assert halves.content == "a\ufffd 😀 \\ud83d \\\ufffd"
    assert json.loads((await call(box, "kb.echo", a="\ud800")).content)[1] == {"a": "\ufffd"}
    assert (await raw(structuredContent={"n": 2**80})).content == f'{{"n": {2**80}}}'
    summary = await raw({"type": "text", "text": "Found 1"}, structuredContent={"rows": [7]})
    assert summary.content == 'Found 1\n{"rows": [7]}'
    for kind, data in (("image/svg+xml", "PHN2Zy8+"), ("image/png", "a")):
        left_out = await raw({"type": "image", "mimeType": kind, "data": data})
        assert left_out.content.startswith("[Left out")
        assert not left_out.attachments
    assert (await raw({"type": "hologram"})).outcome == v1.TOOL_OUTCOME_UNKNOWN
    assert await box.check() == {"kb": ""}


async def test_an_overlong_message_ends_only_its_connection(toolbox, monkeypatch):
    monkeypatch.setattr(stdio, "MESSAGE_BYTES", 2**20)
    box = await toolbox(faulty())
    result = await call(box, "kb.raw", size=2**22)
    assert result.outcome == v1.TOOL_OUTCOME_UNKNOWN
    assert "more than 1 MiB" in result.content
    assert not (await call(box, "kb.echo")).is_error


async def test_a_noisy_server_is_logged_without_its_secrets(toolbox, server_log):
    box = await toolbox(faulty("--noisy") + 'pass_env = ["KB_PAT"]', environ={"KB_PAT": "abcdefgh"})
    error = {"content": [{"type": "text", "text": "abcdefgh expired"}], "isError": True}
    result = await call(box, "kb.raw", result=json.dumps(error))
    assert (result.content, result.is_error) == ("[hidden] expired", True)
    assert server_log[0]["text"] == "key [hidden]"


async def test_a_cancel_and_a_time_out_reach_the_server(toolbox, received):
    box = await toolbox(faulty() + "timeout = 1")
    running = asyncio.create_task(call(box, "kb.hang"))
    await until(lambda: received("tools/call"))
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (await call(box, "kb.hang")).outcome == v1.TOOL_OUTCOME_UNKNOWN
    await until(lambda: len(received("notifications/cancelled")) == 2)
    cancelled = [each["params"]["requestId"] for each in received("notifications/cancelled")]
    assert cancelled == [each["id"] for each in received("tools/call")]
    assert not (await call(box, "kb.echo")).is_error
    assert len(received("initialize")) == 1


async def test_a_server_that_is_down_at_start_is_reported_and_comes_back(toolbox, tmp_path):
    late = tmp_path / "late.py"
    box = await toolbox(
        faulty(script=late) + faulty(name="up") + '[mcp.absent]\ncommand = ["no-such-program"]'
    )
    assert await names(box, "up.echo") == ["up.echo"]
    for pattern in ("kb.*", "kb.echo", "*"):
        with pytest.raises(ToolsUnavailable, match=r"kb is unavailable: .* exited with status 2"):
            await box.offered([pattern])
    assert (await call(box, "kb.echo")).outcome == v1.TOOL_OUTCOME_NOT_RUN
    late.write_text(FAULTY_SERVER.read_text())
    assert await names(box, "kb.echo") == ["kb.echo"]
    problems = await box.check()
    assert "'no-such-program': No such file" in problems["absent"]
    assert problems["kb"] == problems["up"] == ""


async def test_the_wait_for_a_silent_server_is_bounded(toolbox, monkeypatch):
    monkeypatch.setattr(server, "WAIT_SECONDS", 0.1)
    box = await toolbox('[mcp.kb]\ncommand = ["sleep", "120"]')
    with pytest.raises(ToolsUnavailable, match="did not answer"):
        await box.offered(["kb.*"])


async def test_calls_in_flight_when_the_server_dies_are_not_repeated(toolbox, received):
    box = await toolbox(faulty())
    pids = json.loads((await call(box, "kb.spawn")).content)
    hanging = asyncio.create_task(call(box, "kb.hang"))
    await until(lambda: len(received("tools/call")) == 2)
    for result in (await call(box, "kb.die"), await hanging):
        assert result.outcome == v1.TOOL_OUTCOME_UNKNOWN
        assert "status 3. It may or may not have taken effect" in result.content
    after = await asyncio.gather(*(call(box, "kb.echo") for _ in range(5)))
    assert not any(result.is_error for result in after)
    called = [each["params"]["name"] for each in received("tools/call")]
    assert called == ["spawn", "hang", "die", *["echo"] * 5]
    assert len(received("initialize")) == 2
    await until(lambda: are_gone(pids))


@pytest.mark.parametrize("flags", [(), ("--linger",)])
async def test_closing_leaves_no_process_task_or_file(toolbox, received, flags):
    tasks, files = asyncio.all_tasks(), psutil.Process().num_fds()
    box = await toolbox(faulty(*flags))
    pids = json.loads((await call(box, "kb.spawn")).content)
    hanging = asyncio.create_task(call(box, "kb.hang"))
    await until(lambda: len(received("tools/call")) == 2)
    await asyncio.create_task(box.close())
    assert (await hanging).outcome == v1.TOOL_OUTCOME_UNKNOWN
    assert (await call(box, "kb.echo")).outcome == v1.TOOL_OUTCOME_NOT_RUN
    await until(lambda: are_gone(pids))
    await until(lambda: asyncio.all_tasks() == tasks and psutil.Process().num_fds() <= files)


UNDER_GRPC = """
import asyncio, os, grpc, uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from tests.unit.tools.calling import call
from turnkeep_server.config.load import load_config
from turnkeep_server.telemetry.logs import configure_logging
from turnkeep_server.tools.toolbox import Toolbox

async def main():
    configure_logging("error")
    server = grpc.aio.server()
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    channel = grpc.aio.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    await server.start()
    async def traffic():
        while True:
            await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    busy = asyncio.create_task(traffic())
    box = Toolbox(load_config({}), os.environ, sandbox=None)
    await box.start()
    for number in range(4):
        await call(box, f"s{number}.die")
    print((await call(box, "kb.spawn")).content, flush=True)
    await busy
uvloop.run(main())
"""


@pytest.mark.slow
async def test_spawning_beside_grpc_is_quiet_and_a_killed_server_leaves_no_process(tmp_path):
    others = "".join(faulty(name=f"s{number}") for number in range(4))
    (tmp_path / "turnkeep.toml").write_text(faulty("--linger") + others)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", UNDER_GRPC),
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "PYTHONPATH": PYTHONPATH},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        line = await process.stdout.readline()
    finally:
        process.kill()
    assert (await process.communicate())[1].decode() == ""
    await until(lambda: are_gone(json.loads(line)))
