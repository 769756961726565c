"""The feed reader of every language."""

import socket

import pytest

from tests.support.scripted import Say

pytestmark = pytest.mark.timeout(900)  # A language's first test builds its program.

LARGE = 300_000


async def test_it_rejoins_with_no_gap_or_repeat_and_reports_a_refused_cursor(start, serve, model):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    server = await serve(listen=address)
    program = await start(address, "feed", "")
    await program.until("cursor")
    model.script(Say("x" * LARGE), Say("while away"), Say("back"))
    await server.api.run(session_key="one")
    await program.until("ended")
    await server.stop()

    elsewhere = await serve()
    await elsewhere.api.run(session_key="two")
    await elsewhere.stop()
    await (await serve(listen=address)).api.run(session_key="three")
    await program.until("ended", 3)
    assert program.all("ended") == [["one", LARGE], ["two", 10], ["three", 4]]

    refused = await start(address, "feed", "1-1")
    assert "ERROR_REASON_CURSOR_OUT_OF_RANGE" in str(await refused.finish())
