"""Input guards see every way in, and what they stop is neither stored nor sent."""

import pytest

from tests.behaviour.guards import functions
from tests.behaviour.guards.sections import blocked, guard, sent_to, verdicts
from tests.behaviour.over_time.waits import after, next_result
from tests.support.calls import read_all, read_until, refused
from tests.support.fake_backend import ENVIRON, section
from tests.support.plans import ask, calling, ending, outcomes, plan, use
from tests.support.scripted import Say
from turnkeep import v1
from turnkeep_server.base.errors import SetupError

INPUT = guard("input")


def note(text):
    return [v1.Attachment(media_type="text/plain", data=text.encode())]


def then(model, reply):
    """Makes the next reply this one, so that no message need spell it out."""
    usual = model.respond

    def once(_):
        model.respond = usual
        return reply

    model.respond = once


@pytest.fixture
def nothing_gets_out(model, stored):
    yield
    for word in (b"FORBIDDEN", b"PRIVATE", b"INNER"):
        assert word not in stored() + sent_to(model)


@pytest.mark.usefixtures("nothing_gets_out")
async def test_a_message_is_rewritten_or_refused_however_it_comes(serve, follower):
    api = (await serve(INPUT)).api
    with blocked() as caught:
        await api.run("FORBIDDEN", session_key="k")
    assert caught.value.details() == "the message was blocked: not that word"
    assert not (await api.ListSessions()).sessions

    request = {"session_key": "k", "request_id": "r", "user_id": "ann", "context_json": '{"a":1}'}
    first = await api.run("a PRIVATE", attachments=note("b PRIVATE"), **request)
    assert "a [hidden 2]" in first.output and "b [hidden 3]" in first.output
    again = await api.run("a PRIVATE", attachments=note("b PRIVATE"), **request)
    assert (again.turn_id, len(functions.seen)) == (first.turn_id, 3)
    session = first.session_id
    context = functions.seen[-1][1]
    assert (context.session_id, context.user_id, context.context) == (session, "ann", {"a": 1})

    stream = api.RunStream(task="hold a", session_id=session, context_json='{"a":2}')
    await read_until(stream, "delta")
    with blocked():
        await api.SendMessage(session_id=session, message="FORBIDDEN", on_busy=v1.ON_BUSY_STEER)
    assert functions.seen[-1][1].context == {"a": 2}
    with blocked():
        await api.Start(task="FORBIDDEN", session_id=session, on_busy=v1.ON_BUSY_INTERRUPT)
    with blocked():
        await api.Start(task="FORBIDDEN", session_id=session, start_time=after(60))
    with blocked("attachments[0]"):
        await api.run("see", session_id=session, attachments=note("FORBIDDEN"))
    follower.gates["a"].open()
    assert (await read_all(stream))[-1].turn_finished.result.output == "held a"
    assert verdicts(await api.log(session)) == [
        *("REPLACED", "REPLACED attachments[0]", "ALLOWED"),
        *("BLOCKED", "BLOCKED", "BLOCKED", "ALLOWED", "BLOCKED attachments[0]"),
    ]


@pytest.mark.usefixtures("nothing_gets_out")
async def test_anything_but_a_clear_answer_blocks_and_only_the_log_says_why(serve, server_log):
    api = (await serve(INPUT + guard("input", "slow", timeout="200ms"))).api
    for text in ("CRASH", "SLOW", "ASK", "FALSE"):
        with blocked() as caught:
            await api.run(text)
        assert caught.value.details() == "the message was blocked: it could not be checked"
    logged = [each["exception"] for each in server_log if "guard failed" in each["event"]]
    for why, trace in zip(("INNER", "more than 0.2 s", "a Ask", "a bool"), logged, strict=True):
        assert why in trace
    with blocked():
        await api.run("BLANK")


@pytest.mark.usefixtures("nothing_gets_out")
async def test_an_answer_is_checked_as_a_message_and_as_a_result(serve):
    toml = '[agents.helper]\ntools = ["ask_user"]\n' + guard("input", agents=["helper"])
    api = (await serve(toml)).api
    task = plan(ask("helper", plan(use("ask_user", question="?"))))
    for as_message in (True, False):
        waiting = await api.run(task, config={"tools": ["agent:helper"]})
        session, [call] = waiting.session_id, waiting.pending_tool_calls
        with blocked():
            await api.run("FORBIDDEN", session_id=session)
        with blocked():
            await api.answer(session, call, "FORBIDDEN")
        if as_message:
            await api.run("PRIVATE", session_id=session)
        else:
            await api.answer(session, call, "PRIVATE")
            await api.answer(session, call, "PRIVATE")
        assert (await api.wait(session)).output.startswith("[hidden")


@pytest.mark.usefixtures("nothing_gets_out")
async def test_an_imported_history_is_checked_whatever_roles_it_claims(serve):
    api = (await serve(INPUT)).api

    def history(user="u", reasoning="", arguments="{}", result="r", file="f"):
        call = {"id": "c", "name": "t", "arguments_json": arguments}
        return [
            {"role": v1.ROLE_USER, "text": user, "attachments": note(file)},
            {"role": v1.ROLE_ASSISTANT, "reasoning": reasoning, "tool_calls": [call]},
            {"role": v1.ROLE_TOOL, "tool_call_id": "c", "text": result},
        ]

    places = {
        "user": "messages[0]",
        "file": "messages[0].attachments[0]",
        "reasoning": "messages[1].reasoning",
        "arguments": "messages[1].tool_calls[0]",
        "result": "messages[2]",
    }
    for part, field in places.items():
        with blocked(field):
            await api.CreateSession(messages=history(**{part: '{"a":"FORBIDDEN"}'}))
    request = {"messages": history(**dict.fromkeys(places, '{"a":"PRIVATE"}')), "request_id": "r"}
    session = (await api.CreateSession(**request)).session.session_id
    assert (await api.CreateSession(**request)).session.session_id == session
    assert set(verdicts(await api.log(session))) == {f"REPLACED {at}" for at in places.values()}
    assert ending(await api.run(session_id=session)) == "COMPLETED"


@pytest.mark.usefixtures("nothing_gets_out")
async def test_a_subagents_task_and_a_follow_ups_note_are_checked(serve, model):
    api = (await serve("[agents.helper]\n" + INPUT)).api
    config = {"tools": ["agent:helper", "follow_up"]}
    then(model, calling("agent:helper", task="FORBIDDEN"))
    result = await api.run(config=config)
    assert (outcomes(result), result.output) == (
        ["DENIED"],
        "Error: The call was blocked, and did not run: not that word",
    )
    then(model, calling("agent:helper", task=["FORBIDDEN"]))
    assert outcomes(await api.run(config=config)) == ["NOT_RUN"]
    then(model, calling("agent:helper", task="PRIVATE"))
    assert (await api.run(config=config)).output.startswith("echo: [hidden")

    then(model, calling("follow_up", after_seconds=1, note="PRIVATE"))
    first = await api.run(config=config)
    assert "[hidden" in (await next_result(api, first.session_id, first.last_sequence)).output


@pytest.mark.usefixtures("nothing_gets_out")
async def test_a_schedule_is_checked_when_it_is_put_and_each_time_that_it_fires(serve):
    def schedule(task, file="f"):
        request = {"task": task, "attachments": note(file)}
        return {"schedule_id": "s", "every": {"seconds": 3600}, "request": request}

    server = await serve(INPUT)
    with blocked():
        await server.api.PutSchedule(schedule=schedule("FORBIDDEN"))
    put = await server.api.PutSchedule(schedule=schedule("SLOW PRIVATE", "PRIVATE"))
    assert put.schedule.request.task == "SLOW [hidden 2]"
    await server.stop()

    api = (await serve(guard("input", "slow", timeout="50ms"))).api
    with blocked():
        await api.TriggerSchedule(schedule_id="s")


async def test_a_peers_message_must_pass_the_guards_of_whoever_gets_it(serve, model):
    toml = '[agents.bob]\ntools = ["message_peer"]\n' + guard("input", agents=["bob"])
    api = (await serve(toml)).api
    bob = (await api.CreateSession(session_key="t/bob", config={"agent_id": "bob"})).session
    task = plan(use("message_peer", to="bob", message="FORBIDDEN"))
    result = await api.run(task, session_key="t/ann", config={"tools": ["message_peer"]})
    assert outcomes(result) == ["NOT_RUN"] and "not that word" in result.output
    assert verdicts(await api.log(bob.session_id)) == ["BLOCKED"]
    assert not (await api.status(bob.session_id)).turn_id


async def test_no_request_sheds_a_guard_or_slips_a_conversation_past_one(serve, model):
    toml = "[agents.strict]\n[agents.lax]\n" + guard("input", agents=["strict"])
    toml += guard("output", name="out", agents=["strict"])
    server = await serve(toml)
    strict, lax = {"agent_id": "strict"}, {"agent_id": "lax"}
    session = (await server.api.run(config=strict)).session_id
    await server.api.run(session_id=session, config=lax)
    fork = (await server.api.ForkSession(session_id=session, config=lax)).session.session_id
    await server.stop()

    api = (await serve(toml)).api
    for each in (session, fork):
        with blocked():
            await api.run("FORBIDDEN", session_id=each, config={})
        then(model, Say("FORBIDDEN"))
        assert ending(await api.run(session_id=each)) == "GUARD_BLOCKED"
        then(model, Say("FORBIDDEN"))
        await api.RetryTurn(session_id=each, config=lax)
        assert ending(await api.wait(each)) == "GUARD_BLOCKED"

    free = (await api.run("FORBIDDEN", config=lax)).session_id
    imported = await api.CreateSession(messages=[{"role": v1.ROLE_USER, "text": "FORBIDDEN"}])
    delayed = await api.Start(task="FORBIDDEN", start_time=after(60))
    for each in (free, imported.session.session_id, delayed.session_id):
        with refused("INVALID_ARGUMENT", "HISTORY_NOT_GUARDED", "config.agent_id"):
            await api.run(session_id=each, config=strict)
    with refused("INVALID_ARGUMENT", "HISTORY_NOT_GUARDED"):
        await api.ForkSession(session_id=free, config=strict)

    empty = (await api.CreateSession()).session.session_id
    await api.Start(task="later", session_id=empty, config=strict, start_time=after(60))
    with blocked():
        await api.run("FORBIDDEN", session_id=empty)


async def test_an_agent_cli_takes_input_guards_and_is_refused_under_any_other(serve):
    toml = section() + INPUT + "[agents.boss]\n" + guard("tool_call", "limits", agents=["boss"])
    toml += '[agents.helper]\ntools = ["backend:fake"]\n'
    api = (await serve(toml, environ=ENVIRON)).api
    with blocked():
        await api.run("FORBIDDEN", config={"backend": "fake"})
    for config in ({"backend": "fake"}, {"tools": ["backend:fake"]}):
        with refused("FAILED_PRECONDITION", "BACKEND_UNSUPPORTED"):
            await api.run(config={"agent_id": "boss"} | config)
    task = plan(ask("helper", plan(use("backend:fake", task="say('hi')"))))
    result = await api.run(task, config={"agent_id": "boss", "tools": ["agent:helper"]})
    assert "can be held only to input guards" in result.output


@pytest.mark.parametrize(
    ("toml", "problem"),
    [
        (guard("input", agents=["suport"]), "guards.words.agents: there is no .* 'suport'"),
        (guard("input", agents=[]), "guards.words.agents: is empty"),
        (guard("input", timeout=0), "guards.words.timeout: must be more than 0"),
        (guard("reply"), "guards.words.on"),
        (guard("input", "missing"), "guards.missing.python: cannot import"),
        (guard("input", "takes_nothing"), "must take the text, and optionally a ToolContext"),
        (
            section() + guard("output") + '[agents.a]\nbackend = "fake"',
            "agents.a.backend: an agent",
        ),
    ],
    ids=range(7),
)
async def test_a_guard_that_would_not_hold_stops_the_start(serve, toml, problem):
    with pytest.raises(SetupError, match=problem):
        await serve(toml, environ=ENVIRON)


@pytest.mark.usefixtures("nothing_gets_out")
async def test_a_files_name_and_type_are_checked_too(serve):
    api = (await serve(INPUT)).api
    pdf = {"media_type": "application/pdf", "data": b"%PDF-1.4"}
    with blocked("attachments[0].name"):
        await api.run(attachments=[pdf | {"name": "FORBIDDEN.pdf"}])
    file = {"media_type": "text/x-private", "data": b"a", "name": "PRIVATE.txt"}
    result = await api.run(attachments=[file])
    assert 'name="[hidden 6].txt" type="text/x-private"' in result.output
    expected = ["ALLOWED", "ALLOWED attachments[0]", "ALLOWED attachments[0].media_type"]
    assert verdicts(await api.log(result.session_id)) == [*expected, "REPLACED attachments[0].name"]
