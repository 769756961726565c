"""Reading a turn without waiting, and ending one whose id is not known."""

from tests.support import tenants
from tests.support.calls import refused
from tests.support.plans import ending
from tests.support.scripted import Gate, Say


async def test_a_turn_is_read_at_once_and_interrupted_by_its_own_callers_request_id(serve, model):
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    ana, bo = [await tenants.end_user(server, name) for name in ("ana", "bo")]
    model.script(Say("a", gate := Gate(), "b"))
    turns = [await ana.Start(task="hi", session_key="k", request_id=each) for each in "12"]
    await gate.reached()

    async def states():
        named = [{"session_id": each.session_id, "turn_id": each.turn_id} for each in turns]
        return [ending((await ana.Wait(**each, immediate=True)).result) for each in named]

    for other in (bo, tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")):
        assert not (await other.Interrupt(turn_request_id="2")).interrupted
    assert await states() == ["RUNNING", "QUEUED"]
    assert (await ana.Interrupt(turn_request_id="2")).interrupted
    assert await states() == ["RUNNING", "INTERRUPTED"]
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "turn_request_id"):
        await ana.Interrupt(session_id=turns[0].session_id, turn_request_id="1")
