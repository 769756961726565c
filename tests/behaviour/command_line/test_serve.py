import contextlib
import json
import os
import signal
import socket
import sqlite3

import pytest

from tests.support.scripted import Gate, Say
from turnkeep import v1
from turnkeep.client import AsyncClient

SERVE = ("serve", "--listen", "127.0.0.1:0")


async def logged(process, event):
    async for line in process.stderr:
        if (record := json.loads(line))["event"] == event:
            return record
    pytest.fail(f"the server ended without logging {event}")


async def test_version(turnkeep):
    ended = await turnkeep("--version")
    assert (ended.status, ended.out.split()[0]) == (0, "turnkeep")


async def test_serve_loads_nothing_that_only_run_needs(turnkeep):
    program = (
        "import atexit, sys\n"
        "atexit.register(lambda: print(*sys.modules))\n"
        "from turnkeep_server.cli.main import main\n"
        "main()"
    )
    process = await turnkeep.start(*SERVE, program=("-c", program))
    await logged(process, "listening")
    process.send_signal(signal.SIGINT)
    ended = await turnkeep.end(process)
    modules = set(ended.out.split())
    assert (ended.status, "turnkeep_server.app.parts" in modules) == (0, True)
    assert not modules & {"rich", "pydantic", "turnkeep.client", "turnkeep_server.cli.output.text"}
    assert not modules & {"h11", "importlib.metadata", "opentelemetry"}  # Each is loaded when used.


@pytest.mark.parametrize("signals", [1, 2])
async def test_one_signal_drains_and_a_second_stops_at_once(turnkeep, model, signals):
    gate = Gate()
    model.script(Say("a", gate))
    (turnkeep.folder / "turnkeep.toml").write_text('server.drain = "1h"')
    process = await turnkeep.start(*SERVE)
    async with AsyncClient((await logged(process, "listening"))["address"]) as client:
        await client.call(client.stub.Start, v1.StartRequest(task="hi", session_key="k"))
    await gate.reached()
    process.terminate()
    await logged(process, "draining")
    process.terminate() if signals == 2 else gate.open()
    ended = await turnkeep.end(process)
    assert ended.status == 0
    assert {json.loads(line)["level"] for line in ended.err.splitlines()} == {"info"}

    # A drained call was stored; one that was cut is made again.
    again = await turnkeep.start(*SERVE)
    async with AsyncClient((await logged(again, "listening"))["address"]) as client:
        await client.run("next", session_key="k")
    assert len(model.requests) == signals + 1


async def test_a_bad_file_is_refused_before_a_store_is_made(turnkeep):
    (turnkeep.folder / "turnkeep.toml").write_text("[server]\nlisen = 1")
    (await turnkeep(*SERVE)).assert_refused("turnkeep.toml: server.lisen: unknown key")
    assert not (turnkeep.folder / "turnkeep.db").exists()


async def test_a_port_in_use_is_refused(turnkeep):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        (await turnkeep("serve", "--listen", address)).assert_refused(address)


async def test_a_missing_key_is_refused(turnkeep):
    del turnkeep.environ["OPENAI_API_KEY"], turnkeep.environ["OPENAI_BASE_URL"]
    (await turnkeep(*SERVE)).assert_refused("OPENAI_API_KEY")


async def test_a_store_that_another_server_holds_is_refused(turnkeep):
    await logged(await turnkeep.start(*SERVE), "listening")
    (await turnkeep(*SERVE)).assert_refused("turnkeep.db")


@pytest.mark.parametrize("kind", ["text", "database"])
async def test_a_file_that_is_not_our_store_is_refused_untouched(turnkeep, kind):
    path = turnkeep.folder / "theirs.db"
    if kind == "text":
        path.write_text("A shopping list.\n" * 100)
    else:
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    (await turnkeep(*SERVE, "--store", "sqlite:///theirs.db")).assert_refused("theirs.db")
    assert path.read_bytes() == before


async def test_a_store_that_cannot_be_written_is_refused(turnkeep):
    # Permissions do not bind root, but nobody can make a file within a file.
    (await turnkeep(*SERVE, "--store", "sqlite:///shop.py/a.db")).assert_refused("shop.py")
    if os.geteuid():
        (turnkeep.folder / "sealed").mkdir(0o500)
        (await turnkeep(*SERVE, "--store", "sqlite:///sealed/a.db")).assert_refused("sealed")
