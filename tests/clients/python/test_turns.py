import asyncio
import contextlib
import threading

import grpc
import pytest
from PIL import Image

from tests.support.scripted import Drop, Fail, Gate, Say, Use
from turnkeep import v1
from turnkeep.client import CallError, TurnFailed
from turnkeep.client._attachments import attachment


async def test_a_session_goes_on_by_id_or_key_and_keeps_its_config(client, model):
    first = await client.run("one", session_key="k", system_prompt="Be brief.", temperature=0)
    await client.run("two", session_id=first.session_id)
    third = await client.run("three", session_key="k")
    assert (third.output, third.session_id) == ("echo: three", first.session_id)
    assert len(model.requests[2].messages) == 5
    assert (model.requests[2].system, model.requests[2].json["temperature"]) == ("Be brief.", 0)


async def test_text_streams_before_the_reply_ends(client, model):
    gate = Gate()
    model.script(Say("naïve 語", gate, "😀", reasoning="hm"))
    pieces = []
    async with client.stream("hi") as turn:
        async for text in turn.text():
            pieces.append(text)
            gate.open()
        result = await turn.result()
    assert pieces == ["naïve 語", "😀"]
    assert (result.turn_id, len(result.messages)) == (turn.turn_id, 2)


async def test_a_discarded_draft_is_taken_back(client, model):
    gate = Gate()
    model.script(Say("wröng", gate, Drop()), Say("right"))
    shown = ["kept "]

    def take_back(characters):
        shown[:] = ["".join(shown)[:-characters]]

    async for text in client.stream("hi").text(take_back):
        shown.append(text)
        gate.open()
    assert "".join(shown) == "kept right"


async def test_a_stream_that_is_cut_mid_reply_neither_loses_nor_repeats(connect, server, model):
    rejoined, writers = asyncio.Event(), []

    async def pump(reader, writer):
        writers.append(writer)
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)
                if cut and "é語".encode() in data:
                    rejoined.set()

    async def relay(reader, writer):
        answers, asks = await asyncio.open_connection(*server.address.split(":"))
        await asyncio.gather(pump(reader, asks), pump(answers, writer))

    async def go_on():
        await rejoined.wait()
        gate.open()

    gate, cut = Gate(), False
    model.script(Say("é語", gate, " and more"))
    async with (
        await asyncio.start_server(relay, "127.0.0.1") as proxy,
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(go_on())
        pieces = []
        async with connect(f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}") as client:
            async for text in client.stream("hi").text():
                pieces.append(text)
                if not cut:
                    cut = True
                    for writer in writers:
                        writer.transport.abort()
    assert (pieces, len(model.requests)) == (["é語", " and more"], 1)


async def test_attachments_come_from_paths(client, model, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "dot.PNG")
    (tmp_path / "main.ts").write_text("let answer = 42")
    await client.run("look", attachments=[tmp_path / "dot.PNG", str(tmp_path / "main.ts")])
    assert "image/png" in model.requests[0].messages[0].attachments
    assert b"let answer = 42" in model.requests[0].body


async def test_a_large_answer_comes_whole(client, model):
    answer = "é語" * 200_000
    model.script(Say(answer), Say(answer))
    result = await client.run("hi")
    assert result.output == result.messages[-1].text == answer
    assert not result.output_blob_id
    assert "".join([text async for text in client.stream("hi").text()]) == answer


async def test_a_failed_turn_raises_however_it_is_read(client, model):
    model.respond = lambda _: Fail(401)
    with pytest.raises(TurnFailed) as raised:
        await client.run("hi")
    assert raised.value.reason == v1.ERROR_REASON_PROVIDER_AUTHENTICATION
    assert str(raised.value) == raised.value.result.error.message
    with pytest.raises(TurnFailed):
        [text async for text in client.stream("hi").text()]
    with pytest.raises(TurnFailed):
        await client.stream("hi").result()


async def test_a_refusal_is_typed_and_names_its_field(client):
    for refused in (
        lambda: client.run("hi", temperature=9),
        lambda: client.stream("hi", temperature=9).result(),
    ):
        with pytest.raises(CallError, match="temperature") as raised:
            await refused()
        error = raised.value
        assert (error.code, error.reason, error.field) == (
            grpc.StatusCode.INVALID_ARGUMENT,
            v1.ERROR_REASON_INVALID_FIELD,
            "config.temperature",
        )
    with pytest.raises(TypeError, match="sytem_prompt"):
        await client.run("hi", sytem_prompt="a")


async def test_interrupt_ends_the_turn_and_keeps_its_text(client, model):
    model.script(Say("half", Gate()))
    turn = client.stream("hi")
    async for _ in turn.text():
        assert await turn.interrupt("enough")
    result = await turn.result()
    assert (result.state, result.output) == (v1.AGENT_STATE_INTERRUPTED, "half")
    assert not await turn.interrupt()


@pytest.mark.parametrize("abort", [False, True])
async def test_closing_a_stream_interrupts_its_turn_only_if_asked(client, model, abort):
    gate = Gate()
    model.script(Say("a", gate))
    async with client.stream("hi", abort_on_cancel=abort) as turn:
        async for _ in turn.text():
            break
    if not abort:
        gate.open()
    waited = await client.call(client.stub.Wait, v1.WaitRequest(session_id=turn.session_id))
    assert waited.result.state == (
        v1.AGENT_STATE_INTERRUPTED if abort else v1.AGENT_STATE_COMPLETED
    )


async def test_closing_the_client_ends_its_calls_and_leaves_nothing_running(client, model):
    def look():
        return "seen"

    gate = Gate()
    model.script(Say(calls=[Use("look")]), Say("a", gate))
    running = asyncio.ensure_future(client.run("hi", tools=[look]))
    await gate.reached()
    await client.close()
    with pytest.raises(CallError) as raised:
        await running
    assert raised.value.code is grpc.StatusCode.CANCELLED
    assert not [each for each in threading.enumerate() if each.name.startswith("turnkeep-tool")]
    assert not [each for each in asyncio.all_tasks() if "_TurnReader" in repr(each.get_coro())]
    with pytest.raises(CallError, match="closed"):
        await client.run("hi")
    gate.open()


async def test_a_watch_left_within_a_batch_is_rejoined_at_its_last_event(client, api):
    session_id = (await client.run("hi")).session_id
    log = await api.log(session_id)
    async for event in client.watch(session_id):
        if event.sequence == 2:
            break
    rest = [each async for each in client.watch(session_id, after_sequence=event.sequence)]
    assert [each for each in rest if each.sequence] == log[2:]


async def test_closing_a_client_within_a_batch_ends_its_watch_there(client):
    session_id, seen = (await client.run("hi")).session_id, []
    with pytest.raises(CallError, match="closed"):
        async for event in client.watch(session_id):
            seen.append(event.sequence)
            await client.close()
    assert seen == [1]


async def test_other_calls_and_watch_are_reachable(client):
    request = v1.StartRequest(task="hi")
    started = await client.call(client.stub.Start, request)
    assert not request.request_id  # Or using it again would attach to the same turn.
    events = [event async for event in client.watch(started.session_id)]
    stored = [event.sequence for event in events if event.sequence]
    assert stored == list(range(1, len(stored) + 1))
    assert "".join(event.delta.text for event in events) == "echo: hi"


@pytest.mark.parametrize(
    ("name", "data", "media_type"),
    [
        ("a.CSV", b"a,b", "text/csv"),
        ("a.xls", b"a,b", "text/plain"),
        ("a.xls", b"\xd0\xcf\x11\xe0\0", "application/vnd.ms-excel"),
        ("a.xlsx", b"PK", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ],
)
def test_a_file_is_sent_as_it_is_with_a_type_that_names_it(tmp_path, name, data, media_type):
    (tmp_path / name).write_bytes(data)
    assert attachment(tmp_path / name) == v1.Attachment(name=name, media_type=media_type, data=data)
