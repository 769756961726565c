"""What gives way in a large prompt, and what waits for the memory budget."""

import asyncio
import json
import sys

import pytest

from tests.support import tenants
from tests.support.calls import of_kind, read_all, read_until, tool
from tests.support.outside import missing
from tests.support.probes import peak_mib
from tests.support.scripted import FORMATS, Drop, Fail, Gate, Say, Use
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.limits import KIB, MIB
from turnkeep_server.engine.blobs import blob_size
from turnkeep_server.engine.resident import memory
from turnkeep_server.engine.resident.memory import Claim, Pool


def pdf(name, size):
    data = f"%PDF-1.4\n{name}".encode().ljust(size - 6) + b"\n%%EOF"
    return v1.Attachment(media_type="application/pdf", name=name, data=data)


def files_sent(request):
    return [len(message.attachments) for message in request.messages if message.role == "user"]


def waits_for_memory(event):
    return event.state_changed.wait_reason == "memory"


async def converse(api, messages):
    session_id = ""
    for fields in messages:
        result = await api.run(session_id=session_id, **fields)
        assert result.state == v1.AGENT_STATE_COMPLETED, result.error
        session_id = result.session_id
    return session_id


@pytest.fixture
def lowered(monkeypatch):
    def lower(**values):
        for name, value in values.items():
            monkeypatch.setattr(limits, name, value)

    return lower


@pytest.mark.parametrize("provider", FORMATS)
async def test_old_attachments_give_way_in_steps_that_a_restart_repeats(
    serve, model, lowered, provider
):
    lowered(PROMPT_ATTACHMENT_BYTES=4000)
    server, config = await serve(), {"model": f"{provider}:scripted"}
    turns = [{"attachments": [pdf(f"{n}.pdf", 1000)], "config": config} for n in range(6)]
    session_id = await converse(server.api, turns)
    await server.stop()
    await (await serve()).api.run(session_id=session_id)
    assert list(map(files_sent, model.requests[3:])) == [
        [1, 1, 1, 1],
        [0, 0, 0, 1, 1],
        [0, 0, 0, 1, 1, 1],
        [0, 0, 0, 1, 1, 1, 0],
    ]
    before, after = model.requests[-2].messages, model.requests[-1].messages
    assert after[: len(before)] == before
    assert after[0].text == "hi\n[An attachment (0.pdf) is left out, to make room for newer ones.]"


async def test_the_newest_attachments_go_whatever_their_size(api, model, lowered):
    lowered(PROMPT_ATTACHMENT_BYTES=1000)
    await converse(api, [{"attachments": [pdf(n, 900), pdf("b", 900)]} for n in "xy"] + [{}])
    assert list(map(files_sent, model.requests)) == [[2], [0, 2], [0, 2, 0]]


@pytest.mark.parametrize("size", [10 * KIB, 300 * KIB], ids=["in events", "in blobs"])
async def test_old_long_texts_and_arguments_give_way(api, model, lowered, size):
    lowered(PROMPT_TEXT_BYTES=5 * size // 2, PROMPT_CHARACTERS=5 * size // 2 + 12 * KIB)
    model.script(Say(calls=[Use("add", {"a": "a" * size})]))
    model.respond = lambda _: Say("ok")
    asked = await api.run("b" * size, config={"client_tools": [tool()]})
    await api.answer(asked.session_id, asked.pending_tool_calls[0])
    await api.wait(asked.session_id)
    for letter in "cd":
        await api.run(letter * size, session_id=asked.session_id)
    sent = model.requests[-1].messages
    assert sent[0].text == "b" * 1000 + "\n[The rest was too long to include.]"
    assert "too long" in json.dumps(sent[1].calls[0].arguments)
    assert sent[-1].text == "d" * size


async def test_a_blob_is_measured_exactly_and_no_history_keeps_it(server):
    sizes = [100, 128 * KIB - 1, 128 * KIB, 128 * KIB + 1, 256 * KIB, 3 * MIB + 7]
    result = await server.api.run(attachments=[pdf("a", size) for size in sizes])
    (sent,) = of_kind(await server.api.log(result.session_id), "user_message")
    parts = server.parts
    with parts.trees.pinned(result.session_id) as live:
        ids = [each.blob_id for each in sent.attachments]
        assert [await blob_size(parts.store, live, live.root_id, each) for each in ids] == sizes
        message = live.folded(live.root_id).history.messages[0]
        assert not message.encoded and not any(media.data for media in message.attachments)


async def test_large_prompts_wait_for_memory_and_hold_up_no_small_or_other_turn(
    serve, model, lowered
):
    lowered(MEMORY_FOR_WORK=MIB, MEMORY_ASSURED=0)
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    large = {"attachments": [pdf("a", 2 * MIB)]}
    model.script(Say(gate := Gate(), "first"))
    first = acme.Run(task="first", **large)
    await gate.reached()
    second, third = acme.RunStream(task="second", **large), acme.RunStream(task="third", **large)
    await read_until(second, waits_for_memory)
    await acme.Interrupt(session_id=(await read_until(third, waits_for_memory))[0].session_id)
    assert (await acme.run("small")).output == "echo: small"
    assert (await bolt.run("other", **large)).output == "echo: other"
    gate.open()
    assert (await first).result.output == "first"
    assert (await read_all(second))[-1].turn_finished.result.output == "echo: second"
    assert [each.last_user_text for each in model.requests] == ["first", "small", "other", "second"]


async def test_long_replies_take_turns_through_retries_and_a_providers_limit(serve, model, lowered):
    lowered(LONG_REPLY_BYTES=KIB)
    server = await serve('[providers.openai]\nmax_concurrent = 2\nfirst_backoff = "1ms"')
    text = "x" * 4 * KIB
    model.script(Say(text, Drop()), Fail(500), Say(text, Drop()))
    model.respond = lambda _: Say(text, text)
    results = await asyncio.gather(*[server.api.run() for _ in range(5)])
    assert {result.output for result in results} == {2 * text}


async def test_a_long_log_is_read_even_if_another_never_leaves_memory(
    serve, model, lowered, monkeypatch
):
    lowered(LARGE_TREE_BYTES=200 * KIB, MEMORY_FOR_TREES=MIB, MEMORY_ASSURED=0)
    monkeypatch.setattr(memory, "TREE_PATIENCE_SECONDS", 0.05)
    server = await serve()
    ids = [await converse(server.api, [{"task": "x" * 100 * KIB}] * 2) for _ in range(2)]
    await server.stop()
    server = await serve()
    async with server.parts.engine.opened(await owner_of(server, ids[0]), ids[0]) as live:
        assert live.claim.size > 400 * KIB
        assert (await server.api.run(session_id=ids[1])).output == "echo: hi"
    assert live.claim.size == 0


async def test_a_large_queue_takes_no_more_messages_until_it_has_shrunk(
    serve, model, lowered, monkeypatch
):
    lowered(LARGE_TREE_BYTES=100 * KIB, MEMORY_FOR_TREES=1200 * KIB, MEMORY_ASSURED=0)
    monkeypatch.setattr(memory, "TREE_PATIENCE_SECONDS", 3600)
    api = (await serve()).api
    model.script(Say(gate := Gate(), "first"))
    model.respond = lambda _: Say("ok")
    first = api.RunStream(task="first")
    session_id = (await read_until(first, "turn_started"))[0].session_id
    await gate.reached()
    large = {"session_id": session_id, "context_json": json.dumps({"a": "x" * 240 * KIB})}
    queued = []
    for _ in range(2):
        queued.append(api.RunStream(task="queued", **large))
        await read_until(queued[-1], "user_message")
    held_back = api.Run(task="held back", **large)
    assert (await api.run("small")).output == "ok"
    assert (await api.status(session_id)).queued_turns == 2
    gate.open()
    assert (await held_back).result.output == "ok"


async def owner_of(server, session_id):
    return (await server.parts.store.head(session_id)).owner


async def test_owners_take_turns_and_a_large_claim_is_not_starved():
    pool, order = Pool(100 * MIB), []

    async def work(owner, size):
        with Claim(pool, owner) as claim:
            await claim.take(size * MIB)
            order.append(owner)
            await asyncio.sleep(0)

    hogs = [work(owner, 50) for owner in "ab" for _ in range(10)]
    await asyncio.gather(*hogs, work("oversized", 900), work("small", 1))
    assert order.index("small") == 4
    assert order.index("oversized") < 10


async def test_one_large_file_named_by_many_messages_takes_little_memory(spawn, model):
    if sys.platform != "linux":
        missing("/proc, for a process's peak memory")
    server = await spawn()
    first = await server.api.run(attachments=[pdf("a.pdf", 30 * MIB)])
    (sent,) = of_kind(await server.api.log(first.session_id), "user_message")
    for _ in range(5):
        model.requests.clear()
        await server.api.run(session_id=first.session_id, attachments=sent.attachments)
    assert files_sent(model.requests[0]) == [0, 0, 0, 0, 0, 1]
    assert peak_mib(server) < 600
