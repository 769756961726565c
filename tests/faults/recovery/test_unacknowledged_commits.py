"""A commit is visible in the store a moment before the call that made it hears so."""

import asyncio

import pytest

from tests.support.calls import read_all
from tests.support.scripted import Gate

pytestmark = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)


@pytest.mark.parametrize("found_by", ["a new key", "a new request_id", "a later request_id"])
async def test_a_call_that_finds_such_a_commit_waits_for_it(server, monkeypatch, found_by):
    api, parts, stored = server.api, server.parts, Gate()
    request = {"session_key": "k"} if found_by == "a new key" else {"request_id": "r"}
    if found_by == "a later request_id":
        request["session_id"] = (await api.run()).session_id
    commit, pin = parts.store.commit, parts.trees.pin

    async def slow_to_answer(change):
        await commit(change)
        await stored.hold()

    def answer_once_it_is_found(root_id):
        asyncio.get_running_loop().call_soon(stored.open)
        return pin(root_id)

    monkeypatch.setattr(parts.store, "commit", slow_to_answer)
    first = api.Run(task="hi", **request)
    await stored.reached()
    monkeypatch.setattr(parts.trees, "pin", answer_once_it_is_found)
    try:
        events = await read_all(api.RunStream(task="hi", **request))
    finally:
        stored.open()
    result = events[-1].turn_finished.result
    assert (result.session_id, result.output) == ((await first).result.session_id, "echo: hi")
