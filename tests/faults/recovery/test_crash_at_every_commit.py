"""One conversation, crashed just before and just after each of its commits."""

import asyncio
import collections
import random

import pytest

from tests.support.calls import Api, kind, tool
from tests.support.crashing import cut_off
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.store.failures import store_unavailable
from turnkeep_server.stored.v1.record_pb2 import Record

SEED = 20
COMMITS = 12
CONFIG = v1.AgentConfig(client_tools=[tool("lookup"), tool("refund")], require_approval=["refund"])
# By the length of the history, so that a call which is made again gets the same reply.
REPLIES = {
    1: Say("Checking.", calls=[Use("lookup", {"order": 1}, "a"), Use("refund", {"sum": 9}, "b")]),
    4: Say(calls=[Use("lookup", {"order": 2}, "c")]),
    6: Say("Refunded", "."),
    8: Say("You are welcome."),
}


class Rig:
    """A server that crashes at one commit and is restarted, and a client that only retries."""

    def __init__(self, serve, store_url, fatal=0, when=""):
        self._serve, self._store_url, self._fatal, self._when = serve, store_url, fatal, when
        self._crashed = asyncio.get_running_loop().create_future()
        self.commits = []

    async def start(self):
        self.server = await self._serve(store=self._store_url, lease_seconds=1)
        store = self.server.parts.store
        real = store.commit

        async def commit(change):
            self.commits.append(change)
            is_fatal = len(self.commits) == self._fatal
            if not (is_fatal and self._when == "before"):
                await real(change)
            if is_fatal:
                cut_off(self.server)
                self._crashed.set_result(None)
                raise store_unavailable("the server has crashed")

        store.commit = commit

    async def call(self, method, *arguments, **fields):
        while True:
            function = getattr(Api, method, None)
            api = self.server.api
            call = asyncio.ensure_future(
                function(api, *arguments, **fields) if function else getattr(api, method)(**fields)
            )
            await asyncio.wait([call, self._crashed], return_when=asyncio.FIRST_COMPLETED)
            if not self._crashed.done():
                return call.result()
            self._crashed = asyncio.get_running_loop().create_future()
            await self.server.stop()
            await asyncio.gather(call, return_exceptions=True)
            await self.start()

    def lost_a_reply(self):
        appends = self.commits[self._fatal - 1].appends
        events = [Record.FromString(data).event for each in appends for data in each.records]
        return self._when == "before" and "assistant_message" in map(kind, events)


async def converse(rig):
    await rig.start()
    waiting = await rig.call("run", "Refund me.", config=CONFIG, request_id="first")
    session_id, (lookup,), (refund,) = (
        waiting.session_id,
        waiting.pending_tool_calls,
        waiting.pending_approvals,
    )
    steps = [
        ("Pause", {}),
        ("SendMessage", {"message": "Thanks.", "request_id": "second"}),
        ("ConfirmToolCall", {"tool_call_id": refund.id, "allow": True}),
        ("SubmitToolResult", {"results": [{"tool_call_id": lookup.id, "content": "found"}]}),
    ]
    random.Random(SEED).shuffle(steps)
    for method, fields in [*steps, ("Resume", {"request_id": "resume"})]:
        await rig.call(method, session_id=session_id, **fields)
    await rig.call("answer", session_id, refund, "paid")
    waiting = await rig.call("wait", session_id, turn_id=waiting.turn_id)
    await rig.call("answer", session_id, waiting.pending_tool_calls[0], "settled")
    await rig.call("wait", session_id)
    log = await rig.call("log", session_id)
    assert len((await rig.call("ListSessions")).sessions) == 1
    await rig.server.stop()
    return [_without_ids(event) for event in log if kind(event) != "draft_discarded"]


def _without_ids(event):
    def plain(value):
        if not hasattr(value, "ListFields"):
            return value
        return {
            field.name: [plain(item) for item in inner] if field.is_repeated else plain(inner)
            for field, inner in value.ListFields()
            if not field.name.endswith(("id", "time", "sequence", "generation"))
        }

    return plain(event)


POINTS = [(number, when) for number in range(1, COMMITS + 1) for when in ("before", "after")]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_crash_at_any_commit_ends_in_the_same_conversation(
    store, serve, model, tmp_path, request
):
    def new_store(name):
        if store == "postgres":
            return request.getfixturevalue("postgres").new_database()
        return f"sqlite:///{tmp_path}/{name}.db"

    model.respond = lambda received: REPLIES[len(received.messages)]
    expected = await converse(calm := Rig(serve, new_store("calm")))
    prompts = [received.body for received in model.requests]
    assert (len(calm.commits), len(prompts)) == (COMMITS, len(REPLIES))

    # A crash on PostgreSQL waits out a lease, so it gets a sample.
    for number, when in POINTS if store == "sqlite" else random.Random(SEED).sample(POINTS, 4):
        model.requests.clear()
        rig = Rig(serve, new_store(f"{when}-{number}"), number, when)
        assert await converse(rig) == expected, (number, when)
        asked = collections.Counter(received.body for received in model.requests)
        assert list(asked) == prompts, (number, when)
        assert asked.total() == len(prompts) + rig.lost_a_reply(), (number, when)
