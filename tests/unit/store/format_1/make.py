"""Writes `store.sql` and `answers.json`: a store of format 1 and SQLite schema 1, and what the
server that wrote it answered. Users have such stores, so never write them with newer code.

    git worktree add /tmp/old 4fd3797
    PYTHONPATH=/tmp/old:/tmp/old/server:/tmp/old/clients/python \\
        python tests/unit/store/format_1/make.py
"""

import asyncio
import json
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from tests.support.calls import of_kind
from tests.support.plans import Follower, ask, children, plan, use
from tests.support.scripted import Say, ScriptedModel
from tests.support.servers import InProcess, write_config

HERE = Path(__file__).parent
CONFIG = """
[providers.openai]
context_windows = { small = 1500 }
[agents.helper]
description = "Does odd jobs."
"""
ATTEMPT = {"task_id": "task", "attempt_id": "first", "dispatch_generation": 1}
REFUND = {"client_tools": [{"name": "refund"}], "require_approval": ["refund"]}


async def converse(api, follower):
    """Gives each `Start` request, by its request id, with the response."""
    starts = {}

    async def start(request_id, **request):
        response = await api.Start(request_id=request_id, **request)
        starts[request_id] = {"request": request, "response": MessageToDict(response)}
        return response.session_id

    async def turn(request_id, **request):
        await api.wait(session_id := await start(request_id, **request))
        return session_id

    plain = await turn("plain", task="héllo", session_key="chat", labels={"team": "ops"})
    await turn("with-attempt", task="once more", session_id=plain, attempt=ATTEMPT)
    file = {"media_type": "text/csv", "name": "a.csv", "data": "a,b\né,2\n".encode()}
    await api.run("read this", attachments=[file], session_key="attachment")
    await turn("subagent", task=plan(ask("helper", "dig")), config={"tools": ["agent:helper"]})

    looking = await turn(
        "tool", task=plan(use("look")), config={"client_tools": [{"name": "look"}]}
    )
    await api.answer(looking, (await api.status(looking)).pending_tool_calls[0], "a cat")
    await api.wait(looking)

    long = {"session_key": "compacted", "config": {"model": "openai:small"}}
    while not of_kind(
        await api.log((await api.run("word " * 250, **long)).session_id), "compacted"
    ):
        pass

    await api.ReleaseSession(session_id=await turn("released", task="forget this"))
    waiting = await turn("approval", task=plan(use("refund", amount=5)), config=REFUND)
    await start("queued", task="and then", session_id=waiting)
    await start("cut-off", task="hold on")
    await follower.gates["on"].reached()
    return starts


async def read_back(api):
    found = list((await api.ListSessions()).sessions)
    for session in found:
        found += await children(api, session.session_id)
    return [
        {
            "session": MessageToDict(session),
            "events": [MessageToDict(event) for event in await api.log(session.session_id)],
        }
        for session in found
    ]


async def main(folder):
    follower, path = Follower(), folder / "turnkeep.db"
    async with ScriptedModel() as model:
        model.respond = lambda request: (
            Say("THE SUMMARY")
            if "Write a summary" in request.system
            else with_real_usage(follower(request), request)
        )
        config = write_config(folder / "turnkeep.toml", CONFIG)
        server = await InProcess(config, model.environ, f"sqlite:///{path}").start()
        answers = {"config": CONFIG, "starts": await converse(server.api, follower)}
        answers["sessions"] = await read_back(server.api)
        await server.close()
    answers["time_ns"] = time.time_ns()
    (HERE / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchall() == [(1,)], "this is not the old code"
        lines = [
            f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("page_size", "application_id", "user_version")
        ]
        lines += [*db.iterdump(), "PRAGMA journal_mode = WAL;", ""]
    (HERE / "store.sql").write_text("\n".join(lines))


def with_real_usage(reply, request):
    reply.usage = (sum(len(message.text) for message in request.messages) // 4, 5, 0, 0)
    return reply


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
