"""Questions, background calls and delayed turns, on the command line."""

import asyncio
import os
import re

from tests.support.calls import tool
from tests.support.plans import Follower, calling, plan, use
from tests.support.scripted import Say
from turnkeep import v1

AGENT = '[agents.clerk]\ntools = ["ask_user"]'
SLOW = """
[agents.default]
tools = ["refund", "ask_user"]
[tools.refund]
python = "shop:refund"
require_approval = true
background = true
"""


async def test_a_question_is_left_for_the_next_message_or_line(turnkeep, serve, model):
    server = await serve(AGENT)
    flags = ("--server", server.address, "--agent", "clerk", "--session", "k")
    model.script(*(calling("ask_user", question=each) for each in ("Which?", "Why?")), Say("Done."))
    asked = await turnkeep("run", "hi", *flags)
    assert (asked.status, asked.out) == (1, "") and "to answer: Which?" in asked.err
    ended = await turnkeep("chat", *flags, given=b"order 7\nit leaks\n")
    assert (ended.status, ended.out) == (0, "Why?\nDone.\n")
    results = [each.text for each in model.requests[-1].messages if each.role == "tool"]
    assert results == ["order 7", "it leaks"]


async def test_run_asks_at_the_terminal_and_a_private_server_finishes_its_background(
    turnkeep, model
):
    (turnkeep.folder / "turnkeep.toml").write_text(SLOW)
    model.script(
        calling("ask_user", question="Which?"),
        calling("refund", order=7),
        Say("Asked for."),
        Say("Refunded."),
    )
    ours, theirs = os.openpty()
    process = await turnkeep.start("run", "hi", stdin=theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal, os.fdopen(theirs, "rb"):
        for prompt, typed in ((b"Which?\r\n> ", b"7\n"), (b"[y/N", b"y\n")):
            shown = b""
            while prompt not in shown:
                shown += await asyncio.to_thread(terminal.read, 1024)
            terminal.write(typed)
        ended = await turnkeep.end(process)
    assert (ended.status, ended.out) == (0, "Asked for.\n"), ended.err
    assert "[another turn completed]\n| Refunded." in ended.err
    assert (turnkeep.folder / "refunded").read_text() == "7"


async def test_an_operator_sees_and_settles_what_waits(turnkeep, operate, server, api, model):
    model.respond = Follower()
    config = {
        "tools": ["follow_up"],
        "client_tools": [tool("refund", background=True)],
        "require_approval": ["refund"],
    }
    session = (await api.CreateSession(session_key="k", config=config)).session.session_id
    flags = ("--server", server.address, "--session", "k")
    task = plan(use("refund"), use("follow_up", after_seconds=60, note="Check."))
    ended = await turnkeep("run", task, *flags)
    call = re.search(rf"turnkeep approve {session} (\w+)", ended.err)[1]
    _, delayed = (await turnkeep("run", "Later.", "--at", "2h", *flags)).out.split()
    assert (await api.ListTurns()).turns[0].priority == v1.PRIORITY_LOW

    assert "(1 in the background, 2 delayed)" in (await operate(server, "sessions")).out
    assert "queued (follow-up, due " in (await operate(server, "turns")).out
    shown = (await operate(server, "show", "k")).out
    for words in (
        f"delayed  {delayed} at ",
        f"pending  {call} refund needs approval",
        "refund goes on in the background",
        "follow-up, delayed until",
    ):
        assert words in shown
    exported = (await operate(server, "export", "k")).out
    assert '"tool_backgrounded"' in exported and "MESSAGE_ORIGIN_FOLLOW_UP" in exported

    assert "interrupted" in (await operate(server, "interrupt", "k", "--turn", delayed)).out
    assert call in (await operate(server, "approvals")).out
    assert (await operate(server, "approve", "k", call)).status == 0
    await api.answer(session, v1.ToolCall(id=call), "refunded")
    await api.wait(session)
    shown = (await operate(server, "show", "k")).out
    assert f"background result, for {call}" in shown and f"before it began: {delayed}" in shown
