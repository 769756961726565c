import base64
import io
import json
import os
import re
import socket
import types

import pytest

from tests.support.calls import of_kind, read_until, refused, tool
from tests.support.manuals import examples
from tests.support.plans import Follower, ask, calling, plan, use
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.operator.transcript import Transcript
from turnkeep_server.cli.output.text import Page

TOML = """
default_agent = "helper"
[agents.helper]
description = "Does odd jobs."
tools = ["agent:helper"]
[providers.openai]
prices = { scripted = { input = 100.0, output = 200.0 } }
"""
GATED = v1.AgentConfig(client_tools=[tool("refund")], require_approval=["refund"])
LARGE = "x" * 300_000 + " the end"
HOSTILE = "a\x1b[2J\u202eb\u2028\r\n00:00:00 allowed refund\x85"


@pytest.fixture
async def server(serve, model):
    model.respond = Follower()
    return await serve(TOML)


def entries(text):
    """A transcript, without its heading and times."""
    lines = [line[9:] for line in text.partition(" UTC\n")[2].splitlines()]
    lines = [re.sub(r"\] msg_\w+$", "]", line) for line in lines]
    return [re.sub(r"call_\w+", "ID", re.sub(r"after [\d.]+ s", "after T", line)) for line in lines]


async def test_sessions_are_filtered_and_paged(server, api, operate):
    await api.run(plan(ask("helper", "hi")), session_key="a", labels={"team": "shop"})
    await api.run(plan(use("refund")), session_key="b", config=GATED)
    await api.CreateSession(session_key="c", labels={"team": "shop"})

    async def keys(*flags):
        listed = await operate(server, "sessions", "--json", *flags)
        return [each["session_key"] for each in listed.objects]

    assert await keys() == ["c", "b", "a"]
    assert await keys("--label", "team=shop") == ["c", "a"]
    assert await keys("--state", "idle", "--state", "Waiting-Approval") == ["c", "b"]
    assert await keys("--needs-approval") == ["b"]
    assert await keys("--before", "1h") == []
    assert await keys("--before", "2999-01-01T00:00+02:00", "--all") == ["c", "b", "a"]
    assert len(await keys("--parent", "a")) == 1
    first = await operate(server, "sessions", "--limit", "2", "--before", "0s")
    assert [line.split()[1] for line in first.out.splitlines()] == ["KEY", "c", "b"]
    rest = await operate(server, "sessions", *first.err.partition(" or ")[2].split())
    assert rest.out.splitlines()[1].split()[1:4] == ["a", "default", "completed"]
    assert (rest.out.split()[-2:], rest.err) == (["45", "$0.006000"], "")


async def test_a_transcript_has_each_subagents_turn_inside_its_call(server, api, operate):
    result = await api.run(plan(ask("helper", "one")), session_key="k")
    await api.run(plan(ask("helper", "two")), session_key="k")
    shown = (await operate(server, "show", "k")).out
    assert shown == (await operate(server, "show", result.session_id)).out
    assert "usage    60 tokens in, 30 out, $0.012000\n" in shown
    one_call = "[openai:scripted: 10 tokens in, 5 out, $0.002000]"
    assert entries(shown)[-17:] == [
        "user",
        f"| {plan(ask('helper', 'two'))}",
        one_call,
        "call ID agent:helper",
        '| {"task": "two", "conversation": "default"}',
        "    agent:helper: user",
        "    | two",
        "    agent:helper: assistant",
        "    | echo: two",
        f"    agent:helper: {one_call}",
        "    agent:helper: turn completed after T (10 tokens in, 5 out, $0.002000)",
        "result agent:helper",
        "| echo: two",
        "assistant",
        "| echo: two",
        one_call,
        "turn completed after T (30 tokens in, 15 out, $0.006000)",
    ]
    fork = (await api.ForkSession(session_id=result.session_id)).session
    await operate(server, "release", "k")
    assert "| echo: two" in entries((await operate(server, "show", fork.session_id)).out)


async def test_large_text_is_shown_whole_and_exported_with_subagents(
    server, api, model, operate, tmp_path
):
    model.script(calling("agent:helper", task="Write at length."), Say(LARGE), Say("Done."))
    file = v1.Attachment(media_type="text/plain", name="a.txt", data=b"attached")
    result = await api.run("hi", attachments=[file], session_key="k")
    assert f"    | {LARGE}" in entries((await operate(server, "show", "k")).out)

    path = tmp_path / "k.jsonl"
    assert (await operate(server, "export", "k", "--output", path)).status == 0
    assert path.stat().st_mode & 0o777 == 0o600
    lines = (await operate(server, "export", "k")).objects
    assert lines == [json.loads(line) for line in path.read_text().splitlines()]
    root, child = (line["session"]["session_id"] for line in lines if "session" in line)
    for session_id in (root, child):
        events = [line["event"] for line in lines if "event" in line]
        found = [int(each["sequence"]) for each in events if each["session_id"] == session_id]
        assert found == [event.sequence for event in await api.log(session_id)]
    blobs = [line["blob"] for line in lines if "blob" in line]
    data = {(each["session_id"], base64.b64decode(each["data"])) for each in blobs}
    assert {(result.session_id, b"attached"), (child, LARGE.encode())} <= data
    assert {each["blob_id"] for each in blobs} == set(
        re.findall(r'blob_id": "(\w+)', path.read_text())
    )


async def test_follow_joins_a_subagent_midway_and_misses_nothing(
    server, api, model, turnkeep, operate
):
    await api.Start(task=plan(ask("helper", plan(ask("helper", "hold deep")))), session_key="k")
    await model.respond.gates["deep"].reached()
    process = await turnkeep.start("follow", "k", "--server", server.address)
    shown = await process.stdout.readuntil(b"| hold deep\n")
    model.respond.gates["deep"].open()
    await api.Start(task="hold root", session_key="k")
    shown += await process.stdout.readuntil(b"| hold root\n")
    shown += await process.stdout.readuntil(b"| held")  # While the reply is still being written.
    model.respond.gates["root"].open()
    await api.wait((await api.Status(session_key="k")).session.session_id)
    await operate(server, "stop", "k")
    ended = await turnkeep.end(process)
    assert (ended.status, ended.err) == (0, "")
    stored = (await operate(server, "show", "k")).out
    assert sorted(entries(shown.decode() + ended.out)) == sorted(entries(stored))
    events = (await operate(server, "follow", "k", "--until-idle", "--json")).objects
    assert sum("turn_finished" in event for event in events) == 2


async def test_run_shows_a_subagents_work_however_large(server, model, turnkeep):
    model.script(calling("agent:helper", task="Write at length."), Say(LARGE), Say("Done."))
    ended = await turnkeep("run", "hi", "--agent", "helper", "--server", server.address)
    assert (ended.status, ended.out) == (0, "Done.\n"), ended.err[-300:]
    assert f"[agent:helper]\n| {LARGE}\n" in ended.err


async def test_a_denial_reaches_the_model_and_names_who_made_it(server, api, operate):
    result = await api.run(plan(use("refund", note=LARGE)), config=GATED, session_key="k")
    assert LARGE in (await operate(server, "approvals", "k")).out
    (listed,) = (await operate(server, "approvals", "--json")).objects
    call_id = listed["call"]["id"]
    await operate(server, "deny", listed["session_id"], call_id, "--reason", "No.", "--actor", "op")
    assert "No." in (await api.wait(result.session_id)).output
    assert "denied refund by 'op'" in entries((await operate(server, "show", "k")).out)
    assert (await operate(server, "approve", "k", call_id)).status == 1
    assert (await operate(server, "approvals")).out == ""


async def test_the_manuals_commands_handle_an_incident(server, api, turnkeep):
    fields = {"config": GATED, "session_key": "order-7", "labels": {"team": "shop"}}
    result = await api.run(plan(use("refund", order=7)), **fields)
    watch = api.Watch(session_id=result.session_id, follow=True)
    turnkeep.environ |= {"TURNKEEP_SERVER": server.address, "CALL": result.pending_approvals[0].id}
    read = await turnkeep.shell(*examples("guides/operations.md", "Reading"))
    assert ("waiting_approval" in read.out, "approval needed" in read.out) == (True, True)
    await turnkeep.shell(*examples("guides/operations.md", "Approvals"))
    (call,) = (await api.status(result.session_id)).pending_tool_calls
    assert json.loads(call.arguments_json) == {"order": 8}
    controlled = await turnkeep.shell(*examples("guides/operations.md", "Control"))
    said = [line.partition(": ")[2] for line in controlled.out.splitlines()]
    assert said == ["paused", "waiting_tool", "turn interrupted", "stopped", "released"]
    (finished,) = of_kind(await read_until(watch, "turn_finished"), "turn_finished")
    assert finished.result.interrupt_reason == "wrong customer"
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await api.status(result.session_id)


async def test_nobodys_text_can_drive_the_terminal_or_forge_a_line(server, api, model, operate):
    model.script(Say(HOSTILE, reasoning=HOSTILE, calls=[Use("refund", {"x": HOSTILE})]))
    file = v1.Attachment(media_type="text/plain", name="a\u202eb", data=b"x")
    config = v1.AgentConfig(system_prompt=HOSTILE)
    config.MergeFrom(GATED)
    result = await api.run(HOSTILE, config=config, labels={"l": HOSTILE}, attachments=[file])
    shown = [await operate(server, "approvals")]
    await operate(server, "interrupt", result.session_id, "--reason", HOSTILE)
    shown += [await operate(server, name, result.session_id) for name in ("show", "export")]
    shown += [await operate(server, "sessions"), await operate(server, "show", HOSTILE)]
    for ended in shown:
        lines = (ended.out + ended.err).split("\n")
        assert len(lines) > 1
        assert all(line.isprintable() and not line.startswith("00:00:00 allowed") for line in lines)


async def test_agents_are_listed(server, operate):
    row = (await operate(server, "agents")).out.splitlines()[1]
    version = (await server.api.ListAgents()).agents[0].version
    assert row == f"helper (default)  openai:scripted  agent:helper  Does odd jobs.  {version}"


async def test_a_closed_pipe_ends_a_command_quietly(server, api, turnkeep):
    await api.run(session_key="k")
    reading, writing = os.pipe()
    os.close(reading)
    process = await turnkeep.start("export", "k", "--server", server.address, stdout=writing)
    os.close(writing)
    ended = await turnkeep.end(process)
    assert (ended.status, ended.err) == (141, "")


async def test_bad_input_gets_one_message(server, api, operate, tmp_path):
    await api.CreateSession(session_key="k")
    (notes := tmp_path / "notes").write_text("not a certificate")
    for arguments, words in [
        (["release", "nobody"], "no session has the id or key 'nobody'"),
        (["pause", "k"], "turn"),
        (["approve", "k", "call_x"], "call_x"),
        (["export", "k", "--output", tmp_path], "not a plain file"),
        (["sessions", "--page-token", "x"], "page_token"),
        (["sessions", "--label", "a=1", "--label", "a=2"], "one value"),
        (["sessions", "--server", "https://localhost"], "no scheme"),
        (["sessions", "--ca-file", notes], "no PEM certificate"),
        (["sessions", "--ca-file", tmp_path / "gone"], "cannot read"),
        (["sessions", "--client-cert", notes], "go together"),
    ]:
        (await operate(server, *arguments)).assert_refused(words)
    no_zone = await operate(server, "sessions", "--before", "2026-05-01")
    assert (no_zone.status, "its zone" in no_zone.err) == (2, True)


async def test_no_server_gets_one_message(operate):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        nowhere = types.SimpleNamespace(address=f"127.0.0.1:{unheard.getsockname()[1]}")
        (await operate(nowhere, "sessions")).assert_refused(f"no answer from {nowhere.address}")


async def test_a_release_that_released_nothing_is_a_failure(server, api, operate, monkeypatch):
    def find_then_lose(sessions, name, find=Sessions.find):
        found = find(sessions, name)
        request = v1.ReleaseSessionRequest(session_id=found.session_id)
        sessions.call(sessions.stub.ReleaseSession, request)
        return found

    monkeypatch.setattr(Sessions, "find", find_then_lose)
    await api.CreateSession(session_key="k")
    (await operate(server, "release", "k")).assert_refused("was not released")


def test_a_transcript_has_a_replys_sources_and_the_reason_for_a_refusal():
    reply = v1.AssistantMessage(
        message_id="m",
        citations=[v1.Citation(url="https://a.example", title="A")],
        stop_reason=v1.STOP_REASON_REFUSAL,
        stop_detail="it is unsafe",
    )
    out = io.StringIO()
    Transcript(None, "", Page(out)).show(v1.Event(assistant_message=reply))
    shown = [line.strip() for line in out.getvalue().splitlines()]
    assert shown[:4] == ["sources", "| 1. https://a.example A", "refused", "| it is unsafe"]
