import asyncio
import io
import json
import os
import signal
import socket

import pytest

from tests.support.manuals import examples
from tests.support.scripted import Drop, Fail, Gate, Say, Use
from turnkeep import v1
from turnkeep_server.cli.conversation.display import Display
from turnkeep_server.cli.conversation.run import _problem

GATED = ("run", "hi", "--tool", "shop:refund", "--require-approval", "refund")


async def test_only_the_answer_goes_to_stdout_and_nothing_is_left_behind(turnkeep, model):
    checking = Say("Let me check.", reasoning="Let me think.", calls=[Use("refund", {"order": 7})])
    model.script(checking, Say("Dö", "ne."))
    ended = await turnkeep("run", "hi", "--tool", "shop:refund")
    assert (ended.status, ended.out) == (0, "Döne.\n")
    assert ended.err.splitlines() == [
        "| Let me think.",
        "| Let me check.",
        '-> refund {"order": 7}',
        "a tool's own print",
        "<- refund refunded 7",
        "[openai:scripted: 20 tokens in, 10 out]",
    ]
    assert not [*turnkeep.folder.glob("*.db"), *turnkeep.folder.glob("tmp/*")]


async def test_a_terminal_gets_the_answer_as_it_is_written(turnkeep, model, server):
    gate = Gate()
    model.script(Say("a", gate, "b"))
    ours, theirs = os.openpty()
    process = await turnkeep.start("run", "hi", "--server", server.address, stdout=theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "rb"):
        assert await asyncio.to_thread(terminal.read, 1) == b"a"
        gate.open()
        assert (await turnkeep.end(process)).status == 0
        assert terminal.read(10) == b"b\r\n"


@pytest.mark.parametrize("fails", [False, True])
async def test_a_pipe_never_gets_a_draft(turnkeep, model, server, fails):
    gate = Gate()
    model.script(Say("The total is 1", gate, Drop()), Fail(400) if fails else Say("It is 25"))
    process = await turnkeep.start("run", "hi", "--server", server.address)
    await gate.reached()
    gate.open()
    ended = await turnkeep.end(process)
    assert (ended.status, ended.out) == ((1, "") if fails else (0, "It is 25\n"))


@pytest.mark.parametrize(
    ("finish", "words"), [("length", "cut short"), ("content_filter", "refus")]
)
async def test_an_answer_that_is_not_whole_is_a_failure(turnkeep, model, server, finish, words):
    model.script(Say("half", finish=finish))
    ended = await turnkeep("run", "hi", "--server", server.address)
    assert (ended.status, ended.out) == (1, "half\n")
    assert words in ended.err.splitlines()[-1]


async def test_a_later_turns_flags_keep_the_gate_and_an_absent_tool_is_declined(
    turnkeep, model, server
):
    session = ("--server", server.address, "--session", "k")
    model.script(Say("Hello."), Say(calls=[Use("hang"), Use("refund", {"order": 7})]), Say("No."))
    await turnkeep(*GATED, "--tool", "shop:hang", "--system", "Be brief.", *session)
    ended = await turnkeep("run", "again", "--tool", "shop:refund", *session)
    assert (ended.status, ended.out, model.requests[1].system) == (0, "No.\n", "Be brief.")
    assert "hang is not available" in ended.err
    assert not (turnkeep.folder / "refunded").exists()


async def test_the_command_reaches_loopback_past_a_proxy(turnkeep, server, unused_tcp_port):
    turnkeep.environ["http_proxy"] = f"http://127.0.0.1:{unused_tcp_port}"
    assert (await turnkeep("run", "hi", "--server", server.address)).out == "echo: hi\n"


async def test_json_is_the_exact_result_of_a_task_from_stdin(turnkeep):
    ended = await turnkeep("run", "-", "--json", given="\ufeffé\x1b[2J\x9b".encode())
    result = json.loads(ended.out)
    assert (result["output"], result["state"]) == ("echo: é\x1b[2J\x9b", "AGENT_STATE_COMPLETED")
    assert ended.out.strip().isprintable()


async def test_model_text_cannot_drive_the_terminal(turnkeep, model):
    hostile = "a\x1b]0;title\x07\x9b2J\rb"
    model.script(Say(hostile, reasoning=hostile), Fail(400, hostile))
    answered, failed = await turnkeep("run", "hi"), await turnkeep("run", "hi")
    assert answered.out == "a\\x1b]0;title\\x07\\x9b2Jb\n"
    assert (answered.err + failed.err).replace("\n", "").isprintable()
    failed.assert_refused("the turn ended as failed")


async def test_a_session_goes_on_in_a_kept_store(turnkeep, model):
    kept = ("--store", "sqlite:///chat.db", "--session", "ada")
    await turnkeep("run", "one", "--system", "Be brief.", *kept)
    assert (await turnkeep("run", "two", *kept)).out == "echo: two\n"
    assert (model.requests[1].system, len(model.requests[1].messages)) == ("Be brief.", 3)


@pytest.mark.parametrize("how", ["ctrl-c", "closed pipe"])
async def test_ending_early_interrupts_the_turn(turnkeep, model, server, how):
    more, held = Gate(), Gate()
    model.script(Say("a", more, "b", held))
    reading, writing = os.pipe()
    process = await turnkeep.start(
        "run", "hi", "--server", server.address, "--session", "k", stdout=writing
    )
    os.close(writing)
    with os.fdopen(reading, "rb", buffering=0) as out:
        await more.reached()
        if how == "ctrl-c":
            process.send_signal(signal.SIGINT)
        else:
            out.close()
            more.open()
        ended = await turnkeep.end(process)
    assert ended.status == (130 if how == "ctrl-c" else 141)
    assert "Error" not in ended.err
    status = await server.stub.Status(v1.StatusRequest(session_key="k"))
    assert status.session.state == v1.AGENT_STATE_INTERRUPTED


async def test_ctrl_c_does_not_wait_for_a_tool(turnkeep, model):
    model.script(Say(calls=[Use("hang")]))
    process = await turnkeep.start("run", "hi", "--tool", "shop.py:hang")
    await process.stderr.readuntil(b"hanging")
    process.send_signal(signal.SIGINT)
    ended = await turnkeep.end(process)
    assert (ended.status, "Traceback" in ended.err) == (130, False)
    assert not list(turnkeep.folder.glob("tmp/*"))


async def test_with_no_terminal_an_approval_is_denied(turnkeep, model):
    model.script(Say(calls=[Use("refund", {"order": 7})]), Say("Sorry."))
    ended = await turnkeep(*GATED, given=b"y\n")
    assert (ended.status, ended.out) == (0, "Sorry.\n")
    assert "Denied refund: it needs approval, and there is no terminal" in ended.err
    assert not (turnkeep.folder / "refunded").exists()


@pytest.mark.parametrize("typed", ["y", "not today", "ctrl-c"])
async def test_an_approval_is_asked_at_the_terminal(turnkeep, model, typed):
    model.script(Say(calls=[Use("refund", {"order": 7})]), Say("Done."))
    ours, theirs = os.openpty()
    process = await turnkeep.start(*GATED, stdin=theirs)
    os.close(theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        terminal.write(b"y\n")  # Typed before the question, so no answer to it.
        shown = b""
        while b"[y/N" not in shown:
            shown += await asyncio.to_thread(terminal.read, 1024)
        assert b'Allow refund {"order": 7}?' in shown
        if typed == "ctrl-c":
            process.send_signal(signal.SIGINT)
        else:
            terminal.write(f"{typed}\n".encode())
        ended = await turnkeep.end(process)
    assert ended.status == (130 if typed == "ctrl-c" else 0), ended.err
    assert (turnkeep.folder / "refunded").exists() == (typed == "y")
    assert (b"not today" in model.requests[-1].body) == (typed == "not today")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["hi", "--attach", "gone.txt"], "cannot read gone.txt"),
        (["hi", "--tool", "shop:gone"], "no attribute 'gone'"),
        (["hi", "--model", "nobody:x"], "nobody"),
        (["hi", "--session", "k"], "--store"),
        ([b"\xff"], "UTF-8"),
        (["-"], "task"),
    ],
)
async def test_bad_input_gets_one_message(turnkeep, arguments, words):
    (await turnkeep("run", *arguments)).assert_refused(words)


async def test_no_server_gets_one_message(turnkeep):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        (await turnkeep("run", "hi", "--server", address)).assert_refused(f"from {address}")


def test_the_embedded_model_is_said_to_be_for_trying_things_out():
    err = io.StringIO()
    display = Display(io.StringIO(), err, as_json=False)
    display.show(v1.Event(assistant_message=v1.AssistantMessage(model="local:small")))
    display.finish(v1.AgentResult())
    assert "for trying things out" in err.getvalue()
    assert "--model openai:" in err.getvalue()


@pytest.mark.parametrize(
    "line", examples("reference/command-line.md", "turnkeep run")[0].splitlines()
)
async def test_the_manuals_commands_run(turnkeep, line):
    (turnkeep.folder / "notes.txt").write_text("Some notes.")
    assert "echo: " in (await turnkeep.shell(line)).out


async def test_a_wait_for_the_provider_is_shown_and_priority_is_sent(turnkeep, model, server):
    model.script(Fail(503, "down", retry_after=600))
    process = await turnkeep.start("run", "hi", "--priority", "low", "--server", server.address)
    await process.stderr.readuntil(b"[waiting: provider_outage until 2")
    assert b"down" in await process.stderr.readline()
    assert (await server.api.ListTurns()).turns[0].priority == v1.PRIORITY_LOW
    process.send_signal(signal.SIGINT)
    assert (await turnkeep.end(process)).status == 130


def test_each_source_is_shown_once_and_a_refusal_is_explained():
    pages = [("https://a.example", "A\n2. forged"), ("https://b.example", "")] * 2
    result = v1.AgentResult(
        state=v1.AGENT_STATE_COMPLETED,
        output="No.",
        citations=[v1.Citation(url=url, title=title) for url, title in pages],
        stop_reason=v1.STOP_REASON_REFUSAL,
        stop_detail="it is unsafe",
    )
    out, err = io.StringIO(), io.StringIO()
    Display(out, err, as_json=False).finish(result)
    assert out.getvalue() == "No.\n"
    lines = ["Sources:", r"| 1. https://a.example A\n2. forged", "| 2. https://b.example"]
    assert err.getvalue().splitlines() == lines
    assert _problem(result) == "the model refused to answer: it is unsafe"
