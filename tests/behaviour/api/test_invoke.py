"""`invoke` needs no gRPC: any transport gets the same access checks, handlers and errors."""

import pytest

from tests.support import tenants
from tests.support.calls import kind
from turnkeep import v1
from turnkeep_server.api.methods import all_methods
from turnkeep_server.base.errors import Refusal

METHODS = {method.name: method for method in all_methods()}


class InMemory:
    disconnects = (ConnectionResetError,)

    def __init__(self, request, token="T_acme_all"):
        self.request = request if isinstance(request, bytes) else request.SerializeToString()
        self.headers = [("authorization", f"Bearer {tenants.ENVIRON[token]}")] if token else []
        self.was_received, self.sent = False, []

    def metadata(self):
        return self.headers

    def time_remaining(self):
        return None

    async def receive(self, seconds):
        self.was_received = True
        return self.request

    async def send(self, response):
        self.sent.append(response)


class HangingUp(InMemory):
    async def send(self, response):
        raise ConnectionResetError


@pytest.fixture
async def invoke(serve):
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    return lambda name, call: server.parts.invoker.invoke(METHODS[name], call)


async def test_a_turn_runs_and_streams(invoke):
    result = (await invoke("Run", InMemory(v1.RunRequest(task="hi")))).result
    assert result.output == "echo: hi"

    stream = InMemory(v1.RunStreamRequest(task="more", session_id=result.session_id))
    assert await invoke("RunStream", stream) is None
    events = [each.event for each in stream.sent]
    assert "".join(event.delta.text for event in events) == "echo: more"
    assert kind(events[-1]) == "turn_finished"


async def test_a_refusal_names_its_reason_and_a_stranger_is_not_read(invoke):
    made = await invoke("CreateSession", InMemory(v1.CreateSessionRequest()))
    request = v1.RunRequest(task="hi", session_id=made.session.session_id)
    for call, reason, is_received in [
        (InMemory(request, token=None), v1.ERROR_REASON_TOKEN_MISSING, False),
        (InMemory(request, "T_acme_read"), v1.ERROR_REASON_SCOPE_MISSING, False),
        (InMemory(request, "T_bolt_all"), v1.ERROR_REASON_SESSION_NOT_FOUND, True),
        (InMemory(b"\xff"), v1.ERROR_REASON_INVALID_FIELD, True),
    ]:
        with pytest.raises(Refusal) as refusal:
            await invoke("Run", call)
        assert (refusal.value.reason, call.was_received) == (reason, is_received)


async def test_a_caller_that_hangs_up_is_no_fault_and_its_turn_goes_on(invoke):
    fields = {"task": "hi", "request_id": "r"}
    with pytest.raises(ConnectionResetError):
        await invoke("RunStream", HangingUp(v1.RunStreamRequest(**fields)))
    assert (await invoke("Run", InMemory(v1.RunRequest(**fields)))).result.output == "echo: hi"
    assert len((await invoke("ListTurns", InMemory(v1.ListTurnsRequest()))).turns) == 1
