"""The clients amid their process: its proxy variables, its forks and its event loops."""

import asyncio
import subprocess
import sys

import pytest

from tests.support.scripted import Say, Use
from tests.support.servers import PYTHONPATH
from turnkeep.client import Client
from turnkeep.client._loopback import must_bypass_proxy

FORKING = """
import os, sys
from turnkeep.client import Client, TurnkeepError

def look():
    return "seen"

client = Client(sys.argv[1])
client.run("hi", tools=[look])
if os.fork() == 0:
    for use in (client.run, client.stream, lambda _, tools: client.worker("jobs", tools)):
        try:
            use("hi", tools=[look])
        except TurnkeepError as error:
            print("fork" in str(error), flush=True)
    client.close()
    os._exit(0)
os.wait()
print(client.run("parent").output)
"""


@pytest.mark.parametrize("variable", ["http_proxy", "https_proxy", "grpc_proxy"])
async def test_loopback_is_reached_past_a_proxy(
    server, connect, monkeypatch, unused_tcp_port, variable
):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv(variable, f"http://127.0.0.1:{unused_tcp_port}")
    for address in (server.address, server.address.replace("127.0.0.1", "localhost")):
        assert (await connect(address).run("hi")).done


def test_only_loopback_targets_bypass_the_proxy(monkeypatch):
    monkeypatch.setenv("grpc_proxy", "http://127.0.0.1:1")
    near = ["127.8.0.1:1", "[::1]:1", "::1", "[::ffff:127.0.0.1]:1", "0.0.0.0:1", "LOCALHOST."]
    near += ["dns:///a.localhost:1", "dns:localhost:1", "ipv4:127.0.0.1:1,127.0.0.2:1"]
    far = ["192.0.2.1:1", "dns:///[2001:db8::1]:1", "ipv4:127.0.0.1:1,192.0.2.1:1"]
    assert [target for target in near + far if must_bypass_proxy(target)] == near


async def test_a_forked_child_is_told_so_and_leaves_its_parent_working(server, model):
    model.script(Say(calls=[Use("look")]), Say("done"))
    command, options = (
        [sys.executable, "-c", FORKING, server.address],
        {"text": True, "timeout": 30},
    )
    out = await asyncio.to_thread(
        subprocess.check_output, command, env={"PYTHONPATH": PYTHONPATH}, **options
    )
    assert out.splitlines() == ["True", "True", "True", "echo: parent"]


async def test_a_blocking_clients_async_tools_share_a_loop_until_it_is_closed(server, model):
    loops = []

    async def note():
        loops.append(asyncio.get_running_loop())
        raise SystemExit

    async def nest():
        client.run("hi", tools=[note])

    model.script(Say(calls=[Use("note")]), Say(calls=[Use("note"), Use("nest")]), Say("done"))
    with Client(server.address) as client:
        result = await asyncio.to_thread(client.run, "hi", tools=[note, nest])
        first, second = loops
        assert first is second and first.is_running()
    assert first.is_closed()
    assert "to_thread" in {each.name: each.content for each in result.tool_results}["nest"]
