"""Python tools that report to the test over a socket, and return only when it tells them to."""

import asyncio
import json
import os
import signal
import socket
from dataclasses import dataclass

from tests.support.scripted.replies import PATIENCE
from turnkeep.context import ToolContext

TOOLS = """
[tools.act]
python = "tests.support.effects:act"
[tools.act_again]
python = "tests.support.effects:act"
idempotent = true
[tools.act_briefly]
python = "tests.support.effects:act"
timeout = "50ms"
[tools.refund]
python = "tests.support.effects:refund"
require_approval = true
[tools.misbehave]
python = "tests.support.effects:misbehave"
[tools.misbehave_again]
python = "tests.support.effects:misbehave"
idempotent = true
"""


def act(call: ToolContext, label: str = "") -> str:
    """Blocks its thread."""
    with socket.create_connection(("127.0.0.1", call.context["port"]), PATIENCE) as connection:
        report = [label, call.call_id, call.session_id, call.owner]
        connection.sendall(json.dumps(report).encode() + b"\n")
        with connection.makefile() as answer:
            return answer.read()


async def refund(order: int, note: str = "") -> dict:
    """Refunds an order."""
    return {"refunded": order}


def misbehave(how: str, size: int = 0) -> object:
    """Goes wrong."""
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "raise":
        raise RuntimeError("the password is hunter2")
    return "x" * size if how == "flood" else object()


@dataclass
class Effect:
    label: str
    call_id: str
    session_id: str
    owner: str
    writer: asyncio.StreamWriter

    def finish(self, result="done"):
        self.writer.write(result.encode())
        self.writer.close()


class Effects:
    def __init__(self):
        self.seen = []
        self._new = asyncio.Queue()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._hear, "127.0.0.1", 0)
        self.context_json = json.dumps({"port": self._server.sockets[0].getsockname()[1]})
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for effect in self.seen:
            effect.writer.close()

    async def start(self, api, task, tools=("*",), **config):
        """Starts a turn whose tools report here, and returns its session's id."""
        config = {"tools": tools, **config}
        return (
            await api.Start(task=task, config=config, context_json=self.context_json)
        ).session_id

    async def next(self):
        return await asyncio.wait_for(self._new.get(), PATIENCE)

    async def _hear(self, reader, writer):
        self.seen.append(effect := Effect(*json.loads(await reader.readline()), writer))
        self._new.put_nowait(effect)
