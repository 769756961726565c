"""The examples of docs/guides/feed-and-webhooks.md."""

import json
import re
import socket

import aiohttp

from tests.support.manuals import examples
from tests.support.outside import ROOT
from tests.support.probes import eventually
from tests.support.webhooks import ENVIRON, Receiver
from turnkeep import v1

PAGE = "guides/feed-and-webhooks.md"


def block(language, index=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / PAGE).read_text(), re.S)[index]


async def test_the_receiver_gets_what_was_retried_and_refuses_a_forgery(serve, turnkeep):
    [make_secret] = examples(PAGE, "Receive webhooks")
    secret = (await turnkeep.shell(f"{make_secret}echo $CRM_WEBHOOK_SECRET")).out.strip()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = str(unused.getsockname()[1])
    toml = block("toml").replace("8000", port) + "retry_for = 0"
    server = await serve(toml, environ={"CRM_WEBHOOK_SECRET": secret})
    turnkeep.environ |= {"CRM_WEBHOOK_SECRET": secret, "TURNKEEP_SERVER": server.address}
    await server.api.run(session_key="ticket-42")

    async def has_failed():
        return (await server.api.ListDeliveries(state=v1.DELIVERY_STATE_FAILED)).deliveries

    async def refuses_a_forgery():
        try:
            async with aiohttp.request("POST", f"http://127.0.0.1:{port}", json={}) as response:
                return response.status == 401
        except aiohttp.ClientConnectorError:
            return False

    await eventually(has_failed)
    [failed] = await has_failed()
    receiver = await turnkeep.start(block("python", -1).replace("8000", port), program=["-c"])
    await eventually(refuses_a_forgery)
    [commands] = examples(PAGE, "When a receiver fails")
    _, row, retried = (await turnkeep.shell(commands)).out.splitlines()
    assert re.fullmatch(
        rf"{failed.delivery_id} +crm +turn_finished .* failed +1 +- +it takes no connection", row
    )
    assert retried == f"{failed.delivery_id}: will be sent again"
    assert await receiver.stdout.readline() == b"turn_finished ticket-42\n"


async def test_the_body_has_the_fields_shown(serve):
    async with Receiver() as receiver:
        await (await serve(receiver.toml(), environ=ENVIRON)).api.run()
        body, shown = (await receiver.received(2))[1].body, json.loads(block("json"))
    assert (list(body), list(body["data"])) == (list(shown), list(shown["data"]))


async def test_the_reader_goes_on_where_it_was(server, turnkeep):
    source = block("python").replace("127.0.0.1:50051", server.address)

    async def has_saved_a_cursor():
        return (turnkeep.folder / "feed.cursor").exists()

    reader = await turnkeep.start(source, program=["-c"])
    await eventually(has_saved_a_cursor)
    reader.kill()
    await server.api.run(session_key="missed")
    reader = await turnkeep.start(source, program=["-c"])
    assert await reader.stdout.readline() == b"missed echo: hi\n"
