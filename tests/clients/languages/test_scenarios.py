"""One list of scenarios, for the client of every language."""

import asyncio
import codecs
import json
import socket

import grpc
import pytest

from tests.clients.languages.programs import LANGUAGES, PATIENCE, built, in_group, running
from tests.support import stub_server as stub
from tests.support.calls import of_kind, read_until, tool
from tests.support.certificates import Pair
from tests.support.nginx import nginx
from tests.support.outside import missing
from tests.support.scripted import Fail, Gate, Say, Use
from tests.support.stub_server import stub_server
from turnkeep import v1

pytestmark = pytest.mark.timeout(900)  # A language's first test builds its program.

LARGE = 5 * 2**20
PAST_A_DOUBLE = 2**53 + 1


async def only_session(api):
    (session,) = (await api.ListSessions()).sessions
    return session.session_id


async def results(api):
    """The only session's tool results, whole, in the order of their calls."""
    session_id = await only_session(api)
    log = await api.log(session_id)
    found = {each.result.tool_call_id: each.result for each in of_kind(log, "tool_finished")}
    for result in found.values():
        if result.content_blob_id:
            result.content = (await api.blob(session_id, result.content_blob_id)).decode()
    return [found[call.id] for m in of_kind(log, "assistant_message") for call in m.tool_calls]


def arguments_of(program, name):
    return [json.loads(line["arguments"]) for line in program.lines if line.get("ran") == name]


async def test_a_plain_turn(start, server, model):
    program = await start(server.address, "run", "hi")
    assert await program.outcome() == ("COMPLETED", "echo: hi")
    assert program.all("result")[0]["session_id"] == await only_session(server.api)
    assert sorted(model.requests[0].tools) == ["add", "big", "boom", "gate", "size"]


async def test_text_that_is_not_ascii_streams_as_it_is_written(start, server, model):
    model.script(Say("Grüße, ", gate := Gate(), "世界 ", "🦀\n", reasoning="not the answer"))
    program = await start(server.address, "stream", "hi")
    await program.until("text")
    gate.open()
    assert await program.outcome() == ("COMPLETED", "Grüße, 世界 🦀\n")
    assert "".join(program.all("text")) == "Grüße, 世界 🦀\n"


async def test_tools_run_side_by_side_with_exact_integers_and_errors(start, server, model):
    calls = [Use("gate"), Use("add", {"a": PAST_A_DOUBLE, "b": 2}), Use("boom")]
    model.script(Say(calls=calls), Say("done"))
    program = await start(server.address, "run", "hi")
    await program.until("ran", 3)
    # The other two are answered while the first still runs.
    watch = server.api.Watch(session_id=await only_session(server.api), timeout=PATIENCE)
    await read_until(watch, "tool_finished")
    await read_until(watch, "tool_finished")
    watch.cancel()
    program.open_gate()
    assert await program.outcome() == ("COMPLETED", "done")
    assert sorted(program.all("ran")) == ["add", "boom", "gate"]
    assert arguments_of(program, "add") == [{"a": PAST_A_DOUBLE, "b": 2}]
    gate, add, boom = await results(server.api)
    assert (gate.content, add.content, add.is_error) == ("opened", str(PAST_A_DOUBLE + 2), False)
    assert boom.is_error and "boom" in boom.content


async def test_approvals_allow_deny_and_edit(start, server, model):
    model.script(Say(calls=[Use("add", {"a": a, "b": 1}) for a in (1, 2, 3)]), Say("done"))
    program = await start(server.address, "approve", "hi")
    assert await program.outcome() == ("COMPLETED", "done")
    assert program.all("asked") == ["add"] * 3
    assert sorted(each["a"] for each in arguments_of(program, "add")) == [1, 10]
    allowed, denied, edited = await results(server.api)
    assert (allowed.content, edited.content) == ("2", "30")
    assert denied.outcome == v1.TOOL_OUTCOME_DENIED and denied.content.endswith(": no")


async def test_a_worker_answers_calls_and_hears_of_a_cancellation(start, serve, model):
    server = await serve('server.worker_heartbeat = "2s"')
    program = await start(server.address, "worker", "jobs")
    await program.until("ready")
    calls = [Use("add", {"a": PAST_A_DOUBLE, "b": 2}), Use("boom"), Use("absent")]
    calls.append(Use("size", {"text": "y" * 2**20}))
    model.script(Say(calls=calls), Say(calls=[Use("gate")]))
    tools = [tool(name, queue="jobs") for name in ("add", "boom", "absent", "size", "gate")]
    turn = await server.api.Start(task="hi", config=v1.AgentConfig(client_tools=tools))
    await program.until("ran", 4)
    await server.api.Interrupt(session_id=turn.session_id)
    await program.until("cancelled")
    program.process.terminate()
    await program.finish()
    add, boom, absent, size, gate = await results(server.api)
    assert (add.content, size.content) == (str(PAST_A_DOUBLE + 2), str(2**20))
    assert boom.is_error and "boom" in boom.content
    assert (absent.is_error, absent.outcome) == (True, v1.TOOL_OUTCOME_RETURNED)
    assert gate.outcome == v1.TOOL_OUTCOME_UNKNOWN


async def test_an_interrupt_keeps_the_text_so_far(start, server, model):
    model.script(Say("partial", Gate()))
    program = await start(server.address, "interrupt", "hi")
    assert await program.outcome() == ("INTERRUPTED", "partial")
    assert "".join(program.all("text")) == "partial"


async def test_cancelling_leaves_nothing_behind_but_the_turn(start, server, model):
    model.script(Say("first", gate := Gate(), " second"))
    program = await start(server.address, "cancel", "hi")
    assert await program.finish() == {"cancelled": True}
    gate.open()
    assert (await server.api.wait(await only_session(server.api))).output == "first second"


async def test_a_refusal_is_a_typed_error_with_the_servers_message(start, server):
    with pytest.raises(grpc.RpcError) as refusal:
        await server.api.run(session_id="no-such-session")
    error = (await (await start(server.address, "missing", "no-such-session")).finish())["error"]
    assert (error["code"], error["reason"]) == ("NOT_FOUND", "ERROR_REASON_SESSION_NOT_FOUND")
    assert refusal.value.details() in error["message"]


async def test_a_failed_turn_is_reported_as_one(start, server, model):
    model.script(Fail(401, "bad key"))
    assert await (await start(server.address, "stream", "hi")).outcome() == ("FAILED", "")


async def test_no_server_is_an_error_without_the_wait_for_a_restart(start):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        program = await start(f"127.0.0.1:{taken.getsockname()[1]}", "missing", "any")
        async with asyncio.timeout(40):  # A client waits a minute for a server that it has seen.
            assert (await program.finish())["error"]["code"] == "UNAVAILABLE"


@pytest.mark.parametrize("scenario", ["run", "stream"])
async def test_five_mebibytes_of_result_arguments_and_answer(start, server, model, scenario):
    answer = "é" + "z" * LARGE
    model.script(Say(calls=[Use("big"), Use("size", {"text": "y" * LARGE})]), Say(answer))
    program = await start(server.address, scenario, "hi")
    state, output = await program.outcome()
    big, size = await results(server.api)
    # Compared first, since pytest would take minutes to show a difference.
    whole = {"output": output == answer, "result": big.content == "x" * LARGE}
    if scenario == "stream":
        whole["text"] = "".join(program.all("text")) == answer
    assert (state, size.content, whole) == ("COMPLETED", str(LARGE), dict.fromkeys(whole, True))


async def test_the_server_is_killed_mid_reply_and_then_mid_tool(start, spawn, model):
    server = await spawn()
    model.script(Say("first é", Gate()), Say("second 語", calls=[Use("gate")]), Say("!"))
    program = await start(server.address, "stream", "hi")
    await program.until("text")
    await server.restart()
    await program.until("ran")
    await server.kill()
    program.open_gate()
    await server.start()
    assert await program.outcome() == ("COMPLETED", "!")
    shown = "".join(line.get("text", "|" if "discarded" in line else "") for line in program.lines)
    assert (shown, program.all("ran")) == ("first é|second 語\n\n!", ["gate"])
    await server.ready()
    assert [each.content for each in await results(server.api)] == ["opened"]


async def test_a_stream_that_a_proxy_resets_is_rejoined(start, spawn, model, tmp_path):
    server = await spawn()
    model.script(Say("first", Gate()), Say("second"))
    async with nginx(tmp_path / "nginx", server.address, server.address, tls=False) as address:
        program = await start(address, "stream", "hi")
        await program.until("text")
        await server.restart()
        assert await program.outcome() == ("COMPLETED", "second")


async def test_a_call_over_the_rate_limit_is_made_again(start, serve, model):
    server = await serve("[limits]\nrequests_per_second = 1")
    model.script(Say(calls=[Use("add", {"a": 1, "b": 2})]), Say("done"))
    program = await start(server.address, "run", "hi")
    assert await program.outcome() == ("COMPLETED", "done")


async def test_a_rejoin_neither_loses_nor_repeats_text_and_unknown_events_are_ignored(start):
    streams = [
        [stub.started(), stub.from_a_newer_server(2), stub.delta("é"), grpc.StatusCode.UNAVAILABLE],
        [grpc.StatusCode.CANCELLED],  # As gRPC answers while a server stops.
        [stub.delta("é語"), stub.from_a_newer_server(0), grpc.StatusCode.UNAVAILABLE],
        [stub.message(3, "é語🦀 end")],
    ]
    async with stub_server(*streams, output="é語🦀 end", token="secret") as server:
        program = await start(server.address, "stream", "hi", TURNKEEP_TOKEN="secret")
        assert await program.outcome() == ("COMPLETED", "é語🦀 end")
    assert program.all("text") == ["é", "語", "🦀 end"]
    assert [each.after_sequence for each in server.requests] == [0, 2, 2, 2]
    (request_id,) = {each.request_id for each in server.requests}
    assert request_id


async def test_batches_are_asked_for_and_a_rejoin_may_reach_a_server_that_has_none(start):
    first = [stub.started(), stub.delta("a"), stub.from_a_newer_server(2), stub.delta("b", 1)]
    second = [stub.delta("abc"), stub.message(3, "abcd"), stub.delta("e", message_id="m2")]
    streams = [
        [first, grpc.StatusCode.UNAVAILABLE],
        [*second, grpc.StatusCode.UNAVAILABLE],
        [[stub.delta("ef", message_id="m2"), stub.message(4, "efg", "m2")]],
    ]
    async with stub_server(*streams, output="efg") as server:
        program = await start(server.address, "stream", "hi")
        assert await program.outcome() == ("COMPLETED", "efg")
    assert "".join(program.all("text")) == "abcd\n\nefg"
    asked = [(each.after_sequence, each.batch_events) for each in server.requests]
    assert asked == [(0, True), (2, True), (3, True)]


async def test_a_worker_outlasts_an_outage_in_polling_and_in_answering(start):
    queue = stub.PatchyQueue()
    async with stub_server(queue=queue) as server:
        # With no time for retries, one failure is as long as any outage.
        program = await start(server.address, "worker", "jobs", NO_RETRIES="1")
        await program.until("ran")
        assert await asyncio.wait_for(queue.result, PATIENCE) == "3"
        program.process.terminate()
        await program.finish()
    assert program.all("ran") == ["add"]


async def test_a_worker_does_not_run_a_call_withdrawn_while_it_read_the_arguments(start):
    queue = stub.WithdrawingQueue()
    async with stub_server(queue=queue) as server:
        program = await start(server.address, "worker", "jobs")
        await asyncio.wait_for(queue.asked.wait(), PATIENCE)
        program.process.terminate()
        await program.finish()
    assert not program.all("ran")


# The Python client reads no CA file: it takes gRPC's own credentials.
@pytest.mark.parametrize("language", [in_group(each) for each in LANGUAGES if each != "python"])
async def test_a_ca_file_may_start_with_a_byte_order_mark(start, serve, tmp_path):
    roots = tmp_path / "roots.pem"
    roots.write_bytes(
        codecs.BOM_UTF8 + Pair("server").install(tmp_path).cert.replace(b"\n", b"\r\n")
    )
    server = await serve('server.tls = { cert = "tls.crt", key = "tls.key" }')
    program = await start(server.address, "run", "hi", CA_FILE=str(roots))
    assert await program.outcome() == ("COMPLETED", "echo: hi")


async def test_a_bad_token_is_an_error_and_is_not_retried(start):
    async with stub_server(token="secret") as server:
        program = await start(server.address, "run", "hi", TURNKEEP_TOKEN="wrong")
        error = (await program.finish())["error"]
    assert (error["code"], len(server.requests)) == ("UNAUTHENTICATED", 1)
    assert "that token is not known here" in error["message"]


@pytest.fixture
def example(language, builds):
    return built(language, builds).example


async def test_the_example_runs(example, server, model):
    def respond(received):
        if len(received.messages) > 1:
            return Say("An answer.")
        offered = received.json["tools"][0]["function"]
        fields = offered["parameters"].get("properties", {})
        arguments = {k: "kettle" if v.get("type") == "string" else 7 for k, v in fields.items()}
        return Say(calls=[Use(offered["name"], arguments)])

    model.respond = respond
    async with running(example, TURNKEEP_SERVER=server.address) as program:
        assert b"An answer." in await program.process.stdout.read()
        assert await program.process.wait() == 0
    assert [each.is_error for each in await results(server.api)] == [False]


@pytest.fixture
def three_languages(builds):
    for language in ("go", "typescript", "java"):
        if language not in LANGUAGES:
            missing(f"there is no driver for {language}")
        built(language, builds)


@pytest.mark.xdist_group("java")
async def test_go_serves_a_tool_for_a_turn_that_typescript_starts_and_java_approves(
    three_languages, launch, server, model
):
    model.script(Say(calls=[Use("add", {"a": PAST_A_DOUBLE, "b": 2})]), Say("done"))
    worker = await launch("go", server.address, "worker", "sums")
    caller = await launch("typescript", server.address, "delegate", "sums")
    await model.received()
    approver = await launch("java", server.address, "confirm", "mixed")
    assert await approver.finish() == {"asked": "add"}
    assert await caller.outcome() == ("COMPLETED", "done")
    worker.process.terminate()
    await worker.finish()
    assert (worker.all("ran"), caller.all("ran")) == (["add"], [])
    assert [each.content for each in await results(server.api)] == [str(PAST_A_DOUBLE + 2)]
