"""The scenario program for Python: scenario.py ADDRESS SCENARIO [ARG]. See test_scenarios.py."""

import gc
import json
import os
import signal
import statistics
import sys
import threading
import time
import tracemalloc
import uuid
from datetime import UTC, datetime, timedelta

from turnkeep import v1
from turnkeep.client import CallError, Client, Decision, DraftDiscarded, FunctionTool, TurnFailed
from turnkeep.context import WorkerContext

PRINTING = threading.Lock()


def say(**line):
    with PRINTING:
        print(json.dumps(line), flush=True)


def add(a: int, b: int) -> str:
    say(ran="add", arguments=json.dumps({"a": a, "b": b}))
    return str(a + b)


def boom():
    say(ran="boom", arguments="{}")
    raise RuntimeError("boom")


def big() -> str:
    say(ran="big", arguments="{}")
    return "x" * 5 * 2**20


def size(text: str) -> str:
    say(ran="size", arguments=json.dumps({"text": text}))
    return str(len(text))


def gate(call: WorkerContext) -> str:
    say(ran="gate", arguments="{}")
    if sys.argv[2] == "worker":
        call.cancelled.wait()
        say(cancelled=True)
    else:
        sys.stdin.readline()
    return "opened"


TOOLS = [add, boom, big, size, gate]


def show_result(result):
    state = v1.AgentState.Name(result.state)
    ids = {"session_id": result.session_id, "blocked_by": result.blocked_by_turn_id}
    say(result={"state": state, "output": result.output, **ids})


def show(turn, after_first_text=None):
    for text in turn.text(on_discard=lambda length: say(discarded=length)):
        say(text=text)
        if after_first_text:
            after_first_text()
            after_first_text = None
    show_result(turn.result())


def run(client, task):
    show_result(client.run(task, tools=TOOLS))


def stream(client, task):
    show(client.stream(task, tools=TOOLS))


def show_plain(turn):
    try:
        for text in turn.text():
            say(text=text)
    except DraftDiscarded as error:
        say(replaced=str(error))
    show_result(turn.result())


def plain(client, task):
    show_plain(client.stream(task, tools=TOOLS))


def later(client, session_id):
    show_result(client.run("hi", session_id=session_id, tools=[add]))


def later_stream(client, session_id):
    show_plain(client.stream("hi", session_id=session_id, tools=[add]))


def later_approve(client, session_id):
    show_plain(client.stream("hi", session_id=session_id, tools=[add], approve=lambda _: True))


def delayed(client, key):
    refund = FunctionTool(add, queue="q", background=True)
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    turn = client.start("hi", start_time=tomorrow, session_key=key, tools=[refund])
    say(withdrawn=client.interrupt(turn.session_id, turn.turn_id))


def schedule(client, schedule_id):
    request = v1.TriggerScheduleRequest(schedule_id=schedule_id)
    say(turn=client.call(client.schedule_stub.TriggerSchedule, request).turn_id)


def replace(client, session_id):
    config = v1.AgentConfig(system_prompt="Whole.", client_tools=[v1.ToolSpec(name="add")])
    show_result(client.run("hi", session_id=session_id, config=config, tools=[add]))


def agent(client, agent_id):
    show_result(client.run("hi", agent_id=agent_id, tools=[add]))


def approve(client, task):
    def decide(call):
        say(asked=call.name)
        answers = {1: True, 2: Decision(False, "no")}
        edit = Decision(True, arguments={"a": 10, "b": 20})
        return answers.get(json.loads(call.arguments_json)["a"], edit)

    show(client.stream(task, tools=TOOLS, require_approval=["add"], approve=decide))


def interrupt(client, task):
    turn = client.stream(task)
    show(turn, turn.interrupt)


def cancel(client, task):
    with client.stream(task) as turn:
        say(text=next(turn.text()))
    client.close()
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join(10)
        if thread.is_alive():
            sys.exit(f"{thread} is left")
    say(cancelled=True)


def missing(client, session_id):
    show_result(client.run("hi", session_id=session_id))


def batch(client, task):
    tools = [FunctionTool(add, sequential=True)]
    show_result(client.run(task, tools=tools, priority=v1.PRIORITY_LOW))


def retry(client, _=""):
    for turn in client.turns(states=[v1.AGENT_STATE_FAILED], page_size=1):
        show_result(client.retry(turn.session_id, turn.turn_id, handlers=TOOLS))


def feed(client, cursor=""):
    for response in client.feed(cursor, kinds=["turn_finished"]):
        if response.HasField("event"):
            say(ended=[response.session_key, len(response.event.turn_finished.result.output)])
        say(cursor=response.cursor)


def calls(client, task):
    for event in client.stream(task):
        if event.HasField("tool_call_delta"):
            delta = event.tool_call_delta
            say(piece=[delta.index, delta.offset, delta.arguments])


def worker(client, queue):
    serving = client.worker(queue, TOOLS)
    signal.signal(signal.SIGTERM, lambda *_: serving.stop())
    say(ready=True)
    serving.run()


def delegate(client, queue):
    offered = FunctionTool(add, queue=queue).spec
    turn = client.stream("go", tools=[offered], require_approval=["add"], session_key="mixed")
    show_result(turn.result())


def confirm(client, key):
    session = client.call(client.stub.Status, v1.StatusRequest(session_key=key)).session
    turn = client.call(client.stub.Wait, v1.WaitRequest(session_id=session.session_id)).result
    call = turn.pending_approvals[0]
    allow = v1.ConfirmToolCallRequest(session_id=turn.session_id, tool_call_id=call.id, allow=True)
    client.call(client.stub.ConfirmToolCall, allow)
    say(asked=call.name)


def whose(call: WorkerContext) -> str:
    return call.user_id


def mint(client, user_id):
    result = client.run("hi", user_id=user_id, tools=[whose])
    title = v1.UpdateSessionRequest(session_id=result.session_id, title=result.output)
    client.call(client.stub.UpdateSession, title)
    grant = v1.CreateUserTokenRequest(user_id=user_id, client_tools=True)
    say(token=client.call(client.stub.CreateUserToken, grant).token)


def bench(client, pairs):
    def bare():
        request = v1.RunStreamRequest(task="hi", request_id=uuid.uuid4().hex)
        return "".join(each.event.delta.text for each in client.stub.RunStream(request))

    def helper():
        return "".join(client.stream("hi").text())

    times = {bare: [], helper: []}
    for _ in range(int(pairs)):
        for turn, taken in times.items():
            start = time.perf_counter()
            turn()
            taken.append((time.perf_counter() - start) * 1000)
    say(stub_ms=statistics.median(times[bare]), helper_ms=statistics.median(times[helper]))


def flood(client, _=""):
    def heap():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    for count, event in enumerate(client.stream("flood"), 1):
        if count == 10_000:
            early = heap()
        if event.HasField("turn_finished"):
            say(events=count, early_bytes=early, late_bytes=heap())


def connect(address):
    options = {"token": os.environ.get("TURNKEEP_TOKEN")}
    if "NO_RETRIES" in os.environ:
        options["retry_for"] = 0
    return Client(address, **options)


def main(address, scenario, *arguments):
    with connect(address) as client:
        try:
            globals()[scenario](client, *arguments)
        except TurnFailed as failure:
            show_result(failure.result)
        except CallError as error:
            reason = v1.ErrorReason.Name(error.reason) if error.reason else ""
            say(error={"code": error.code.name, "reason": reason, "message": str(error)})


if __name__ == "__main__":
    main(*sys.argv[1:])
