"""The least work a durable gRPC relay can do for one turn.

It commits the message, streams the model's reply, then commits the reply and the end of
the turn. It has no validation, admission, recovery, tools or telemetry: it is a bound.
"""

import argparse
import asyncio
import os
import sqlite3
from collections import defaultdict

import aiohttp
import grpc
import msgspec
import uvloop
from google.protobuf.wrappers_pb2 import StringValue

from turnkeep_server.api.grpc.event_loop import EventLoop


class Delta(msgspec.Struct):
    content: str | None = None


class Choice(msgspec.Struct):
    delta: Delta


class Chunk(msgspec.Struct):
    choices: list[Choice]


decode_chunk = msgspec.json.Decoder(Chunk).decode


class Log:
    """An append-only SQLite log. Appends that arrive during a commit share the next one."""

    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "CREATE TABLE IF NOT EXISTS events (session, seq, body, PRIMARY KEY (session, seq))"
        )
        self._waiting: asyncio.Queue = asyncio.Queue()

    async def append(self, session: str, seq: int, event: dict) -> None:
        committed = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait(((session, seq, msgspec.json.encode(event)), committed))
        await committed

    async def commit_forever(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            while not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            await asyncio.to_thread(self._commit, [row for row, _ in batch])
            for _, committed in batch:
                if not committed.cancelled():
                    committed.set_result(None)

    def _commit(self, rows: list[tuple]) -> None:
        with self._db:
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)


class Relay:
    def __init__(self, log: Log, http: aiohttp.ClientSession, model_url: str) -> None:
        self._log, self._http, self._url = log, http, f"{model_url}/chat/completions"
        self._histories: dict[str, list[dict]] = defaultdict(list)

    async def run(self, request: StringValue, context: grpc.aio.ServicerContext) -> None:
        session = dict(context.invocation_metadata())["session"]
        history = self._histories[session]
        seq = 3 * (len(history) // 2)
        history.append({"role": "user", "content": request.value})
        await self._log.append(session, seq, history[-1])
        parts = []
        async for text in self._deltas(history):
            parts.append(text)
            await context.write(StringValue(value=text))
        history.append({"role": "assistant", "content": "".join(parts)})
        await self._log.append(session, seq + 1, history[-1])
        await self._log.append(session, seq + 2, {"turn": "completed"})

    async def _deltas(self, history: list[dict]):
        """Yield the first token alone, then whatever arrived during each write, merged."""
        body = msgspec.json.encode({"model": "scripted", "stream": True, "messages": history})
        first, rest = True, b""
        async with self._http.post(self._url, data=body, raise_for_status=True) as response:
            async for block in response.content.iter_any():
                *events, rest = (rest + block).split(b"\n\n")
                pending = []
                for event in events:
                    if not event.startswith(b"data: {"):
                        continue
                    choices = decode_chunk(event[6:]).choices
                    if choices and (text := choices[0].delta.content):
                        if first:
                            first = False
                            yield text
                        else:
                            pending.append(text)
                if pending:
                    yield "".join(pending)


async def serve(port: int, database: str) -> None:
    log = Log(database)
    connector = aiohttp.TCPConnector(limit=0)
    headers = {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as http:
        relay = Relay(log, http, os.environ["OPENAI_BASE_URL"])
        run = grpc.unary_stream_rpc_method_handler(
            relay.run, StringValue.FromString, StringValue.SerializeToString
        )
        service = grpc.method_handlers_generic_handler("bench.Relay", {"Run": run})
        server = grpc.aio.server(handlers=[service])
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await log.commit_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--database", required=True)
    args = parser.parse_args()
    uvloop.run(serve(args.port, args.database), loop_factory=EventLoop)
