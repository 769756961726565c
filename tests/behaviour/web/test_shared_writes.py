"""What a translator writes for events that are ready together goes out in one write."""

from tests.support.scripted import Gate, Say
from turnkeep_server.api.http.exchange import Exchange


async def test_a_delta_is_not_held_for_a_later_event(web, http, model):
    model.script(Say("first", gate := Gate(), "second"))
    body, seen = {"model": "default", "input": "hi", "stream": True}, b""
    async with http.post(f"{web.url}/v1/responses", json=body) as response:
        async for data in response.content.iter_any():
            seen += data
            if b'"delta":"first"' in seen:
                gate.open()
    assert b'"delta":"second"' in seen and b"response.completed" in seen


async def test_held_writes_keep_their_order_and_a_bound():
    sent, large = [], b"x" * 64 * 1024

    async def send(message):
        sent.append(message["body"])

    exchange = Exchange({"method": "POST", "path": "/", "headers": []}, None, send)
    with exchange.holding_writes():
        for data in (b"a", large, b"b", b"c"):
            await exchange.write(data)
    await exchange.write(b"d")
    with exchange.holding_writes():
        await exchange.write(b"e")
    await exchange.end(b"f")
    assert sent == [b"a" + large, b"bcd", b"ef"]
