"""`--processes`: several replicas behind one address, under a supervisor."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sys

import aiohttp
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.calls import Api, tool
from tests.support.otlp import Collector
from tests.support.probes import SERVING, eventually, mid_reply
from tests.support.scripted import Say, Use
from tests.support.servers import write_config
from turnkeep import v1
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.load import load_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")

TWO = ("--processes", "2")
METRICS = '[telemetry]\nmetrics_listen = "127.0.0.1:0"\n'
CONNECTIONS = 32  # All of them reach the same process once in two billion times.
URL = "postgresql://app@127.0.0.1/app"


@pytest.fixture
def store_url(postgres):
    return postgres.new_database()


async def logged(server, event, count=1):
    """Waits for that many such records, and gives them all."""
    async with asyncio.timeout(60):
        while len(found := [line for line in server.log if f'"event": "{event}"' in line]) < count:
            await server.logged.wait()
            server.logged.clear()
    return [json.loads(line) for line in found]


async def pids(server, count=2):
    """Of the latest child of each number, once that many have started."""
    started = await logged(server, "a process is serving", count)
    latest = {each["process"]: each["pid"] for each in started}
    return [latest[number] for number in sorted(latest)]


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.asynccontextmanager
async def connections(address):
    apis = [Api(address) for _ in range(CONNECTIONS)]
    yield apis
    for api in apis:
        await api.channel.close()


async def turn_on_each_connection(server, model):
    model.script(*[Say("ok")] * CONNECTIONS)
    async with connections(server.address) as apis:
        results = await asyncio.gather(*(api.run() for api in apis))
    assert [result.output for result in results] == ["ok"] * CONNECTIONS


async def scrape(server):
    """Gives a function that finds one series' value."""
    (record,) = await logged(server, "serving metrics")
    async with aiohttp.request("GET", f"http://{record['address']}/metrics") as response:
        families = list(text_string_to_metric_families(await response.text()))

    def value(name, **labels):
        samples = [sample for family in families for sample in family.samples]
        (found,) = [s for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return found.value

    return value


def listening_ports(pid):
    sockets = psutil.Process(pid).net_connections()
    return {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}


async def test_every_process_serves_every_port_and_reports_as_itself(spawn, model, turnkeep):
    async with Collector() as collector:
        environ = collector.environ() | {"OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=pod"}
        toml = '[server]\nprocesses = 2\nhealth_listen = "127.0.0.1:0"\nhttp_listen = "localhost:0"'
        server = await spawn(toml, environ=environ)
        (health,) = await logged(server, "serving health")
        ports = {int(a.rpartition(":")[2]) for a in (server.address, server.url, health["address"])}
        assert [listening_ports(pid) for pid in await pids(server)] == [ports, ports]

        await turn_on_each_connection(server, model)
        model.script(Say("over HTTP"))
        url = f"{server.url}/turnkeep.v1.AgentRuntimeService/Run"
        async with aiohttp.request("POST", url, json={"task": "hi"}) as response:
            assert (await response.json())["result"]["output"] == "over HTTP"
        async with Api(health["address"]).channel as channel:
            answer = await health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest()
            )
        assert answer.status == SERVING

        for flags in ((), TWO):
            second = await turnkeep(
                "serve", "--listen", server.address, "--store", server.store_url, *flags
            )
            second.assert_refused("the port is in use")
        libraries = [each.path for each in psutil.Process(server.process.pid).memory_maps()]
        assert not [path for path in libraries if "grpc" in path]  # The supervisor stays small.

        assert await server.signal(signal.SIGTERM) == 0
    assert {span.resource["service.instance.id"] for span in collector.spans} == {"pod-1", "pod-2"}


async def test_a_scrape_adds_up_and_loses_no_count_to_a_restart(spawn, model):
    server = await spawn(METRICS, flags=TWO)
    await turn_on_each_connection(server, model)
    model.script(Say(calls=[Use("ask")]))
    await server.api.run(config={"client_tools": [tool("ask")]})
    completed = {"turnkeep_outcome": "completed"}

    value = await scrape(server)
    assert value("turnkeep_turns_total", **completed) == CONNECTIONS
    assert value("turnkeep_turn_duration_seconds_bucket", le="+Inf", **completed) == CONNECTIONS
    assert value("turnkeep_turns_waiting") == 1
    assert (value("turnkeep_processes"), value("target_info")) == (2, 1)

    first, second = await pids(server)
    os.kill(first, signal.SIGKILL)
    (restart,) = await logged(server, "restarting a process")
    assert restart["why"] == "process 1 was ended by signal 9"
    assert (await scrape(server))("turnkeep_turns_total", **completed) == CONNECTIONS

    assert (await pids(server, 3))[1] == second
    await turn_on_each_connection(server, model)
    value = await scrape(server)
    assert value("turnkeep_turns_total", **completed) == 2 * CONNECTIONS
    assert (value("turnkeep_processes"), value("turnkeep_process_restarts_total")) == (2, 1)


async def test_a_signal_drains_them_all_even_if_each_is_signalled_too(spawn, model):
    server = await spawn(flags=TWO)
    children = await pids(server)
    session_id, gate = await mid_reply(server, model)

    server.process.terminate()
    await logged(server, "draining")
    for pid in children:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)

    async def the_idle_one_has_gone():
        return any(map(is_gone, children))

    await eventually(the_idle_one_has_gone)
    gate.open()
    assert await server.process.wait() == 0
    assert all(map(is_gone, children))
    assert not [line for line in server.log if '"error"' in line]

    await server.start()  # On the same port, where closed connections linger.
    await server.ready()
    assert (await server.api.wait(session_id)).output == "first rest"
    assert len(model.requests) == 1


async def test_a_second_signal_stops_them_at_once_and_hands_the_work_back(spawn, serve, model):
    server = await spawn('[server]\ndrain = "1h"\nlease_seconds = 3600', flags=TWO)
    children = await pids(server)
    session_id, _ = await mid_reply(server, model, Say("again"))

    server.process.terminate()
    await logged(server, "draining")
    assert await server.signal(signal.SIGINT) == 0

    assert all(map(is_gone, children))
    result = await (await serve()).api.wait(session_id)
    assert (result.state, result.output) == (v1.AGENT_STATE_COMPLETED, "again")


async def test_a_reload_reaches_all_and_a_restart_takes_no_other_edit(spawn, model, tmp_path):
    server = await spawn('[agents.default]\nsystem_prompt = "old"', flags=TWO)
    (path,) = tmp_path.glob("*.toml")

    write_config(path, '[agents.default]\nsystem_prompt = "new"')
    server.process.send_signal(signal.SIGHUP)
    await logged(server, "reloaded")
    write_config(path, '[agents.default]\nsystem_prompt = "bad"\ntools = ["missing"]')
    server.process.send_signal(signal.SIGHUP)
    await logged(server, "not reloaded")
    os.kill((await pids(server))[0], signal.SIGKILL)
    await pids(server, 3)

    await turn_on_each_connection(server, model)
    assert {request.system for request in model.requests} == {"new"}
    (refusal,) = await logged(server, "not reloaded")
    assert "missing" in refusal["why"]
    assert len(await logged(server, "reloaded")) == 1


async def test_restarts_back_off_with_the_port_held_until_they_work(spawn, model, tmp_path):
    (key := tmp_path / "model.key").write_text("a-key-for-the-model")
    server = await spawn('[providers.openai]\napi_key_file = "model.key"', flags=TWO)
    key.unlink()
    for pid in await pids(server):
        os.kill(pid, signal.SIGKILL)

    def of_the_first(restarts):
        return [each for each in restarts if each["process"] == 1]

    restarts = await logged(server, "restarting a process", 4)
    while len(of_the_first(restarts)) < 2:
        restarts = await logged(server, "restarting a process", len(restarts) + 1)
    crash, failure, *_ = of_the_first(restarts)
    assert (crash["in_seconds"], failure["in_seconds"]) == (0.25, 0.5)
    assert "api_key_file: there is no such file" in failure["why"]
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", int(server.address.rpartition(":")[2])))

    key.write_text("a-key-for-the-model")
    await pids(server, 4)
    await turn_on_each_connection(server, model)


async def test_a_restart_that_takes_too_long_is_given_up_and_tried_again(spawn):
    program = (
        "from turnkeep_server.cli import main;"
        "from turnkeep_server.cli.processes import supervisor;"
        "supervisor.RESTART_SECONDS = 0.01; main.main()"
    )
    server = await spawn(flags=TWO, command=[sys.executable, "-c", program])
    os.kill((await pids(server))[0], signal.SIGKILL)
    _, again, *_ = await logged(server, "restarting a process", 2)
    assert again["why"] == "process 1 did not start within 0.01 s"


async def test_a_frozen_process_is_replaced_and_none_outlives_the_supervisor(spawn):
    server = await spawn(flags=(*TWO, "--lease-seconds", "1"))
    os.kill((await pids(server))[1], signal.SIGSTOP)
    (restart,) = await logged(server, "restarting a process")
    assert restart["why"] == "process 2 was silent for 6 s"

    children = await pids(server, 3)
    os.kill(children[0], signal.SIGSTOP)  # So it cannot end by itself.
    await server.kill()

    async def all_have_gone():
        return all(map(is_gone, children))

    await eventually(all_have_gone)


async def test_processes_that_cannot_start_end_the_whole_with_one_message(turnkeep, store_url):
    flags = ("--listen", "127.0.0.1:0", "--store", store_url, "--model", "nobody:m")
    (await turnkeep("serve", *TWO, *flags)).assert_refused("nobody")


@pytest.mark.parametrize(
    ("environ", "words"),
    [
        ({"TURNKEEP_PROCESSES": "2"}, "2 processes need PostgreSQL: a SQLite store is locked"),
        ({"TURNKEEP_PROCESSES": "0", "TURNKEEP_STORE": URL}, "TURNKEEP_PROCESSES: .*1"),
        ({"TURNKEEP_PROCESSES": "65", "TURNKEEP_STORE": URL}, "TURNKEEP_PROCESSES: .*64"),
    ],
)
def test_a_number_that_cannot_work_is_refused(environ, words):
    with pytest.raises(SetupError, match=words):
        load_config(environ)


async def test_a_private_server_ignores_the_setting(turnkeep, model):
    (turnkeep.folder / "turnkeep.toml").write_text("[server]\nprocesses = 2")
    model.script(Say("ok"))
    assert (await turnkeep("run", "hi", "--model", "openai:scripted")).out == "ok\n"
