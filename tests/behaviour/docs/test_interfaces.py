"""The rows of docs/reference/interfaces.md, through a real server."""

import asyncio
import json
import re
import sys

import pytest

from tests.support.calls import kinds, of_kind, read_all, read_until, refused, tool
from tests.support.clis import make_repository, picture
from tests.support.fake_backend import ENVIRON, section
from tests.support.outside import ROOT
from tests.support.plans import Follower, allow, ask, ending, outcomes, plan, use
from tests.support.servers import PYTHONPATH
from turnkeep import v1

LOOKS = {"client_tools": [tool("look")]}
LOOK = plan(use("look"))
SHOP = '[server]\ndata_dir = "data"\n[workspaces.shop]\ngit = "./shop"\n'


@pytest.fixture
def model(model):
    model.respond = Follower()
    return model


async def held(api, name, **fields):
    """A stream whose reply has stopped half-way, and its session's id."""
    stream = api.RunStream(task=f"hold {name}", **fields)
    return stream, (await read_until(stream, "delta"))[-1].session_id


async def test_each_lifecycle_operation_is_the_rpc_of_that_name(api):
    session = (await api.run("one", config=LOOKS)).session_id
    events = await read_all(api.RunStream(task="two", session_id=session))
    assert events[-1].turn_finished.result.output == "echo: two"

    await api.Start(task=LOOK, session_id=session)
    (call,) = (await api.wait(session)).pending_tool_calls
    await api.Pause(session_id=session)
    await api.answer(session, call, "seen")
    assert (await api.status(session)).state == v1.AGENT_STATE_PAUSED
    await api.Resume(session_id=session)
    assert (await api.wait(session)).output == "seen"

    await api.Stop(session_id=session)
    with refused("FAILED_PRECONDITION", "SESSION_STOPPED"):
        await api.run(session_id=session)


async def test_a_stream_is_aborted_by_an_interrupt_or_by_cancelling_it(api):
    stream, session = await held(api, "a")
    await api.Interrupt(session_id=session)
    result = (await read_all(stream))[-1].turn_finished.result
    assert (ending(result), result.output) == ("INTERRUPTED", "held")

    stream, session = await held(api, "b", abort_on_cancel=True)
    stream.cancel()
    assert ending(await api.wait(session)) == "INTERRUPTED"


async def test_a_message_steers_the_running_turn_or_queues_another(api, model):
    stream, session = await held(api, "a")
    steered = await api.SendMessage(session_id=session, message="left", on_busy=v1.ON_BUSY_STEER)
    queued = await api.SendMessage(session_id=session, message="later")
    model.respond.gates["a"].open()
    result = (await read_all(stream))[-1].turn_finished.result
    assert (result.turn_id, result.output) == (steered.turn_id, "echo: left")
    assert (await api.wait(session, turn_id=queued.turn_id)).output == "echo: later"


async def test_a_caller_sees_and_can_veto_each_iteration_and_tool_call(api, model):
    waiting = await api.run(LOOK, config=LOOKS | {"step_mode": True, "require_approval": ["look"]})
    session = waiting.session_id
    assert (ending(waiting), len(model.requests)) == ("PAUSED", 0)
    await api.Resume(session_id=session)
    (call,) = (await api.wait(session)).pending_approvals
    await api.ConfirmToolCall(session_id=session, tool_call_id=call.id, allow=False)
    assert ending(await api.wait(session)) == "PAUSED"
    await api.Interrupt(session_id=session)
    assert (outcomes(await api.wait(session)), len(model.requests)) == (["DENIED"], 1)
    hooks = ["iteration_started", "approval_requested", "tool_finished", "iteration_finished"]
    assert [each for each in kinds(await api.log(session)) if each in hooks] == hooks


async def test_start_returns_on_admission_and_a_busy_session_can_refuse(api):
    session = (await api.CreateSession()).session.session_id
    started = await api.Start(task="hold a", session_id=session, on_busy=v1.ON_BUSY_REJECT)
    with refused("ABORTED", "SESSION_BUSY"):
        await api.Start(task="more", session_id=session, on_busy=v1.ON_BUSY_REJECT)
    admitted = [each.turn_id for each in await api.log(session) if each.HasField("user_message")]
    assert admitted == [started.turn_id]


async def test_a_turn_resumes_with_results_given_as_payloads(api):
    waiting = await api.run(plan(use("look"), use("look")), config=LOOKS)
    one, two = (call.id for call in waiting.pending_tool_calls)
    payloads = [{"tool_use_id": one, "content": "a"}, {"toolUseId": two, "output": "b"}]
    await api.SubmitToolResult(
        session_id=waiting.session_id, payloads_json=map(json.dumps, payloads)
    )
    assert (await api.wait(waiting.session_id)).output == "a | b"


async def test_an_attempt_is_aborted_a_turn_interrupted_and_a_session_released(api):
    attempt = v1.Attempt(task_id="task", attempt_id="a", dispatch_generation=1)
    _, session = await held(api, "a", attempt=attempt)
    queued = await api.Start(task="hold b", session_id=session)
    assert (await api.AbortAttempt(session_id=session, attempt=attempt)).aborted
    assert (await api.Interrupt(session_id=session, turn_id=queued.turn_id)).interrupted
    endings = of_kind(await api.log(session), "turn_finished")
    assert [ending(each.result) for each in endings] == ["INTERRUPTED"] * 2
    assert (await api.ReleaseSession(session_id=session)).released
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await api.status(session)


async def test_leases_previews_confirmations_workers_and_wake_ups(api, model):
    config = {
        "tools": ["message_peer"],
        "client_tools": [tool("job", queue="q", sticky=True)],
        "require_approval": ["job"],
    }
    bob = (await api.CreateSession(session_key="crew/bob", config=config)).session.session_id
    watch = api.Watch(session_id=bob, follow=True)
    await read_until(watch, "session_created")

    task = plan(use("job"), use("message_peer", to="bob", message="hello"))
    stream = api.RunStream(task=task, session_key="crew/ann", config=config)
    asked = (await read_until(stream, "approval_requested"))[-1]
    await allow(api, asked.session_id, asked.approval_requested.call)
    taken = await api.PollToolCall(queue="q", worker_id="w")
    await api.RespondToolCall(token=taken.token, result={"content": "done"})
    events = await read_all(stream)
    assert "w" in [each.worker_id for each in of_kind(events, "tool_started")]
    assert outcomes(await api.wait(asked.session_id)) == ["RETURNED"] * 2

    woken = await read_until(watch, "turn_finished")
    assert of_kind(woken, "turn_started")[0].generation >= 1
    assert "hello" in woken[-1].turn_finished.result.output
    _, session = await held(api, "a")
    assert (await read_until(api.Watch(session_id=session), "delta"))[-1].delta.text == "held"


async def test_a_cli_is_detected_and_consulted_directly_or_by_an_agent(serve, tmp_path):
    make_repository(tmp_path / "shop", {"old.txt": "old"})
    api = (await serve(SHOP + section() + "[agents.partner]\n", environ=ENVIRON)).api
    usable = [each.name for each in (await api.ListBackends()).backends if each.available]
    assert usable == ["fake", "partner"]

    # The fake CLI runs its question as Python.
    read, shop = 'say(open("old.txt").read())', {"workspace": {"name": "shop"}}
    image = v1.Attachment(media_type="image/png", data=picture().data)
    config = shop | {"backend": "fake", "model": "big"}
    first = await api.run(read, config=config, attachments=[image])
    assert first.output == "old"
    assert len(of_kind(await api.log(first.session_id), "user_message")[0].attachments) == 1
    again = await api.run("say(' '.join(sys.argv))", session_id=first.session_id)
    assert {"--model=big", f"--resume={first.backend_session_id}"} <= set(again.output.split())

    task = plan(use("backend:fake", task=read), ask("partner", "hi"))
    result = await api.run(task, config=shop | {"tools": ["backend:fake", "agent:partner"]})
    assert result.output == "old | echo: hi"


async def test_the_program_in_the_manual_of_backends_saves_a_patch(serve, tmp_path):
    make_repository(tmp_path / "shop", {"old.txt": "old"})
    server = await serve(SHOP + section(name="claude-code"), environ=ENVIRON)
    source = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/guides/agent-clis.md").read_text(), re.DOTALL
    )[1]
    source = source.replace("127.0.0.1:50051", server.address)
    source = source.replace("Fix the failing test.", "open('new.txt', 'w').write('new')")
    program = await asyncio.create_subprocess_exec(
        sys.executable, "-c", source, cwd=tmp_path, env={"PYTHONPATH": PYTHONPATH}
    )
    assert await program.wait() == 0
    assert "+++ b/new.txt" in (tmp_path / "fix.patch").read_text()
