import asyncio
from unittest.mock import AsyncMock

import pytest

from tests.support.scripted import Fail, Gate, Say, Use
from turnkeep.client import TurnFailed, TurnkeepError
from turnkeep.context import ToolContext
from turnkeep_server.sessions.turn_listing import TurnListing


async def test_a_retry_is_served_to_its_own_end_among_other_turns(client, server, model):
    def lookup(call: ToolContext):
        return call.context_json

    model.script(Fail(401))
    with pytest.raises(TurnFailed) as failure:
        await client.run("hi", tools=[lookup], require_approval=["lookup"], outage_timeout=90)
    session = {"session_id": failure.value.result.session_id}
    asks = [Use("lookup")]
    model.script(Say(calls=asks), Say("one", gate := Gate(), calls=asks), Say("done"))
    model.script(Say(calls=asks))
    retrying = asyncio.ensure_future(
        client.retry(
            session["session_id"], handlers=[lookup], approve=lambda _: True, context_json='{"a":1}'
        )
    )
    await gate.reached()
    dropped = await server.api.SendMessage(**session, message="never mind")
    await server.api.Interrupt(**session, turn_id=dropped.turn_id)
    later = await server.api.SendMessage(**session, message="next")
    gate.open()

    result = await retrying
    assert result.output == "done"
    assert [each.content for each in result.tool_results] == ['{"a":1}'] * 2
    assert (await server.api.wait(**session, turn_id=later.turn_id)).pending_approvals
    listed = [turn.turn_id async for turn in client.turns(**session, page_size=3)]
    assert listed == [later.turn_id, dropped.turn_id, result.turn_id, failure.value.result.turn_id]


async def test_a_retry_refuses_what_it_would_ignore(client):
    with pytest.raises(TypeError, match="a retry takes no 'labels'"):
        await client.retry("ses_1", labels={"a": "b"})


async def test_a_listing_that_would_lack_turns_is_an_error(client, monkeypatch):
    monkeypatch.setattr(TurnListing, "_is_behind", AsyncMock(return_value=True))
    with pytest.raises(TurnkeepError, match="still indexing"):
        [turn async for turn in client.turns()]
