"""A call that waits for its turn keeps no hold on its request."""

import gc
import types

import pytest

from tests.support.calls import refused
from tests.support.scripted import Gate, Say
from turnkeep import v1
from turnkeep_server.api.access import lanes


def frames_of_the_server(objects):
    frames = (each for each in objects if isinstance(each, types.FrameType))
    return [each.f_code.co_name for each in frames if "turnkeep_server" in each.f_code.co_filename]


@pytest.mark.parametrize(
    ("method", "fields"), [("Run", {}), ("RunStream", {}), ("RunStream", {"abort_on_cancel": True})]
)
async def test_a_running_turns_request_makes_room_for_the_next(
    api, model, monkeypatch, method, fields
):
    monkeypatch.setattr(lanes, "HANDLED_BYTES", 1500)
    model.script(Say(gate := Gate(), "done"))
    running = getattr(api, method)(task="x" * 1000, **fields)
    await gate.reached()
    assert (await api.run("y" * 1000)).state == v1.AGENT_STATE_COMPLETED
    running.cancel()


async def test_a_refused_stream_with_abort_on_cancel_is_freed_at_once(api):
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
            await api.RunStream(task="hi", session_id="ses_none", abort_on_cancel=True).read()
        await api.ListSessions()
        gc.collect()
        assert frames_of_the_server(gc.garbage) == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
