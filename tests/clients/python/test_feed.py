import pytest

from tests.support.scripted import Say
from turnkeep.client import TurnkeepError


async def test_the_feed_outlasts_a_restart_and_ends_with_its_client(spawn, connect, model):
    server = await spawn()
    client = connect(server.address)
    responses = aiter(client.feed(kinds=["turn_finished"]))
    start = await anext(responses)
    assert not start.HasField("event")
    await server.restart()
    model.script(Say("x" * 300_000))
    await server.api.run()
    while not (response := await anext(responses)).HasField("event"):
        assert response.cursor == start.cursor
    assert len(response.event.turn_finished.result.output) == 300_000

    await client.close()
    with pytest.raises(TurnkeepError, match="closed"):
        await anext(responses)
