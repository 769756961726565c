import asyncio
import os
import signal
import termios

from tests.behaviour.guards.sections import guard
from tests.support.manuals import examples
from tests.support.scripted import Fail, Gate, Say


async def test_piped_lines_are_the_turns_of_one_session(turnkeep, model):
    ended = await turnkeep.shell(*examples("reference/command-line.md", "turnkeep chat"))
    assert ended.out == "echo: My name is Ada.\necho: What is my name?\n"
    assert len(model.requests[1].messages) == 3


async def test_piped_lines_stop_at_a_turn_that_fails(turnkeep, model, server):
    model.script(Fail(400, "no"))
    ended = await turnkeep("chat", "--server", server.address, given=b"\r\none\r\ntwo\r\n")
    ended.assert_refused("the turn ended as failed")
    assert [request.last_user_text for request in model.requests] == ["one"]


async def test_a_chat_outlasts_a_block_and_one_ctrl_c_but_not_a_second(turnkeep, model, serve):
    model.script(Say("Thinking", Gate()), Say("Second."))
    server = await serve(guard("input"))
    ours, theirs = os.openpty()
    turnkeep.environ |= {"TURNKEEP_SERVER": server.address, "TERM": "xterm"}
    process = await turnkeep.start("chat", stdin=theirs, stdout=theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal, os.fdopen(theirs, "rb"):

        async def until(ending):
            shown = b""
            while ending not in shown:
                shown += await asyncio.to_thread(terminal.read, 1024)
            return shown

        await until(b"> ")
        terminal.write(b"\x1b[200~pasted\rlines\x1b[201~\r")
        await until(b"Thinking")
        process.send_signal(signal.SIGINT)
        await until(b"> ")
        terminal.write(b"FORBIDDEN\r")
        await until(b"> ")
        terminal.write(b"again\r")
        assert b"Second." in await until(b"> ")
        process.send_signal(signal.SIGINT)
        ended = await turnkeep.end(process)
        assert termios.tcgetattr(theirs)[3] & termios.ECHO
    assert ended.status == 130
    assert "[the turn ended as interrupted" in ended.err
    assert "[the message was blocked: not that word]" in ended.err
    assert model.requests[1].messages[0].text == "pasted\nlines"
