import asyncio

import pytest

from tests.support.calls import of_kind
from tests.support.plans import calling, outcomes, plan, use
from tests.support.scripted import Say
from turnkeep_server.base import limits
from turnkeep_server.core.rules import work

MEMBER = {"tools": ["message_peer"]}


async def member(api, key, config=MEMBER):
    return (await api.CreateSession(session_key=key, config=config)).session.session_id


async def inbox(api, session):
    return [each.text for each in of_kind(await api.log(session), "user_message")]


def tell(name, message="hello"):
    return use("message_peer", to=name, message=message)


async def test_a_message_wakes_an_idle_peer_on_any_replica(serve, shared_store):
    one, other = (await serve()).api, (await serve()).api
    bob = await member(other, "crew/bob")
    sent = await one.run(plan(tell("bob"), tell("bob")), session_key="crew/ann", config=MEMBER)
    assert outcomes(sent) == ["RETURNED"] * 2
    assert "hello" in (await other.wait(bob)).output
    assert await inbox(other, bob) == ["[A message from ann, of your team:]\nhello"] * 2


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("crew/ann", name)
        for name in ("ann", "nobody", "rivals/bob", "outsider", "stopped", "a\0b", "")
    ]
    + [("ann", "bob")],
)
async def test_only_members_of_the_same_team_can_be_reached(api, key, name):
    others = [await member(api, each) for each in ("rivals/bob", "bob", "crew/stopped")]
    await api.Stop(session_id=others[-1])
    others.append(await member(api, "crew/outsider", config={}))
    assert outcomes(await api.run(plan(tell(name)), session_key=key, config=MEMBER)) == ["NOT_RUN"]
    assert [await inbox(api, each) for each in others] == [[]] * 4


async def test_a_message_is_sent_once_if_its_server_stops_before_noting_it(
    serve, monkeypatch, both_stores
):
    first, sent = await serve(), asyncio.Event()
    bob = await member(first.api, "crew/bob")
    with monkeypatch.context() as patch:
        patch.setattr(work, "tool_returned", lambda *_: sent.set())
        ann = await first.api.Start(task=plan(tell("bob")), session_key="crew/ann", config=MEMBER)
        await sent.wait()
        await first.stop()
    api = (await serve()).api
    assert outcomes(await api.wait(ann.session_id)) == ["RETURNED"]
    assert len(of_kind(await api.log(ann.session_id), "tool_started")) == 2
    assert len(await inbox(api, bob)) == 1


async def test_two_agents_cannot_message_each_other_for_ever(api, model, monkeypatch):
    monkeypatch.setattr(limits, "PEER_MESSAGES_PER_CHAIN", 10)
    refused = asyncio.Event()

    def answer_twice(request):
        if request.messages[-1].role == "tool":
            if "as many messages as it may" in request.messages[-1].text:
                refused.set()
            return Say("sent")
        name = "ann" if "from ann" in request.last_user_text else "bob"
        return Say(calls=calling("message_peer", to=name, message="and you?").calls * 2)

    model.respond = answer_twice
    team = [await member(api, "crew/ann"), await member(api, "crew/bob")]
    await api.run(session_id=team[0])
    await refused.wait()
    for session in team:
        await api.wait(session)
    assert sum([len(await inbox(api, session)) for session in team]) == 1 + 10
    assert outcomes(await api.run(session_id=team[0]))[0] == "RETURNED"  # A new chain.
