"""A function in the place of a token, which gives another when that one expires."""

import asyncio

import pytest

from tests.support import tenants
from tests.support.scripted import Gate, Say
from turnkeep import v1
from turnkeep.client import CallError


@pytest.fixture
async def server(serve):
    return await serve(tenants.TOML, environ=tenants.ENVIRON)


async def test_a_stream_outlasts_its_token(server, model, connect, flavour):
    backend, loop = tenants.tenant(server, "acme"), asyncio.get_running_loop()
    gate, asked = Gate(), []
    model.script(Say("One", gate, " two."))

    async def mint():
        asked.append(None)
        if len(asked) == 1:
            return "tku_" + "0" * 64  # As one that has been swept away.
        if len(asked) == 3:
            gate.open()
        life = {"seconds": 1 if len(asked) == 2 else 3600}
        return (await backend.CreateUserToken(user_id="ana", ttl=life)).token

    def blocking():
        return asyncio.run_coroutine_threadsafe(mint(), loop).result()

    client = connect(server.address, token=mint if flavour == "asyncio" else blocking)
    turn = client.stream("hi")
    assert "".join([piece async for piece in turn.text()]) == "One two."
    assert (await client.run("more")).output == "echo: more"
    assert len(asked) == 3


async def test_a_wrong_token_is_fetched_only_once_more(server, connect):
    asked = []
    client = connect(server.address, token=lambda: asked.append(None) or "wrong")
    with pytest.raises(CallError) as caught:
        await client.run("hi")
    assert (caught.value.reason, len(asked)) == (v1.ERROR_REASON_TOKEN_INVALID, 2)
    with pytest.raises(ZeroDivisionError):
        await connect(server.address, token=lambda: 1 / 0).run("hi")
