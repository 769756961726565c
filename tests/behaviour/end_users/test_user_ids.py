"""A session's `user_id`, all that carries it, and `UpdateSession`."""

from tests.support.calls import of_kind, refused, tool
from tests.support.plans import ask, children, plan, use
from turnkeep import v1
from turnkeep.context import ToolContext

TOML = f"""
[tools.whose]
python = "{__name__}:whose"
[agents.helper]
tools = ["whose"]
"""


def whose(context: ToolContext) -> str:
    """Says who the user is."""
    return context.user_id or "nobody"


async def listed(api, **filters):
    sessions = (await api.ListSessions(**filters)).sessions
    turns = (await api.ListTurns(**filters)).turns
    assert {(each.session_id, each.user_id) for each in turns} == {
        (each.session_id, each.user_id) for each in sessions
    }
    return [each.session_id for each in sessions]


async def test_an_anonymous_chat_becomes_a_users_and_everything_follows(serve, either_store):
    first = await serve(TOML, store=either_store)
    api, task = first.api, plan(ask("helper", plan(use("whose"))))
    other = (await api.run(user_id="bo")).session_id
    began = await api.run(task, config={"tools": ["agent:helper"]}, labels={"a": "1", "b": "2"})
    session_id = began.session_id
    assert began.output == "nobody"
    with refused("FAILED_PRECONDITION", "USER_MISMATCH", "user_id"):
        await api.run(session_id=session_id, user_id="ana")

    change = {"labels": {"a": "3", "c": ""}, "remove_labels": ["b", "z"], "title": "Shoes"}
    await api.UpdateSession(session_id=session_id, user_id="ana", request_id="r", **change)
    await api.UpdateSession(session_id=session_id, title="Boots")
    await api.UpdateSession(session_id=session_id, user_id="ana", request_id="r", **change)
    await api.UpdateSession(session_id=session_id, user_id="ana")
    assert len(of_kind(await api.log(session_id), "session_updated")) == 2
    await first.stop()

    api = (await serve(TOML, store=either_store)).api
    session, (child,) = await api.status(session_id), await children(api, session_id)
    assert (session.user_id, session.title, session.labels) == ("ana", "Boots", {"a": "3", "c": ""})
    assert (child.user_id, child.title, child.labels) == ("ana", "", session.labels)
    assert await listed(api, user_id="ana") == [session_id]
    assert await listed(api, user_id="ana", labels={"a": "3"}) == [session_id]
    assert await listed(api, user_id="bo") == [other]
    assert await listed(api, labels={"b": "2"}) == await listed(api, labels={"a": "1"}) == []
    assert await listed(api, user_id="bo", labels={"a": "3"}) == []

    feed = api.WatchFeed(labels={"a": "3"})
    await feed.read()
    assert (await api.run(task, session_id=session_id, user_id="ana")).output == "ana"
    assert (await feed.read()).user_id == "ana"
    feed.cancel()
    fork = (await api.ForkSession(session_id=session_id)).session
    assert (fork.user_id, fork.title, fork.labels) == ("ana", "Boots", session.labels)
    assert (await api.run(task, session_id=fork.session_id)).output == "ana"


async def test_a_users_session_never_becomes_or_answers_for_another(api):
    session_id = (await api.run(session_key="k", user_id="ana", request_id="r")).session_id
    for name, fields in {
        "UpdateSession": {"session_id": session_id},
        "CreateSession": {"session_key": "k"},
        "SendMessage": {"session_key": "k", "message": "hi"},
        "Start": {"session_id": session_id, "task": "hi"},
    }.items():
        with refused("FAILED_PRECONDITION", "USER_MISMATCH", "user_id"):
            await getattr(api, name)(user_id="bo", **fields)
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        await api.run(session_key="k", user_id="bo", request_id="r")
    assert (await api.run(session_key="k")).session_id == session_id


async def test_a_stopped_session_can_be_updated_within_the_limits(api):
    labels = {str(number): "" for number in range(64)}
    session_id = (await api.CreateSession(labels=labels)).session.session_id
    await api.Stop(session_id=session_id)
    for field, value in {"labels": {"x": ""}, "title": "x" * 1025, "user_id": "x" * 257}.items():
        with refused("RESOURCE_EXHAUSTED", "TOO_LARGE", field):
            await api.UpdateSession(session_id=session_id, **{field: value})
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "remove_labels"):
        await api.UpdateSession(session_id=session_id, labels={"1": ""}, remove_labels=["1"])
    session = (await api.UpdateSession(session_id=session_id, user_id="ana")).session
    assert (session.user_id, session.state) == ("ana", v1.AGENT_STATE_STOPPED)


async def test_a_worker_is_told_the_user(api):
    config = {"client_tools": [tool("job", queue="q")]}
    await api.Start(task=plan(use("job")), config=config, user_id="ana")
    assert (await api.PollToolCall(queue="q")).user_id == "ana"
