"""A model server that costs almost nothing: it finds a prompt's last tag, and sends ready bytes.

`POST /calls` with a list of turn ids gives each one's calls. Their times are `time.monotonic`,
which all processes on a machine share. `POST /limit` with a number sets the calls that it takes
in a second, where 0 is an outage, and gives the number of requests since the last such post.
"""

import argparse
import asyncio
import functools
import time
import uuid
from types import SimpleNamespace

from aiohttp import web

from tests.bench import script
from tests.support.scripted import FORMATS, Say, Use
from turnkeep_server.models.wire.names import wire_name

REMEMBERED_TURNS = 4096


@functools.cache
def frames(wire_format, number, large):
    """One write for each token, then the ending. With no reply's number, it is a tool call."""
    tokens = () if number is None else script.reply_tokens(number, large)
    calls = [] if tokens else [Use(script.TOOL, id="call_1")]
    request = SimpleNamespace(model="scripted", json={"stream_options": {"include_usage": True}})
    writer = FORMATS[wire_format].Writer(request, Say(calls=calls, usage=(10, len(tokens), 0, 0)))
    opening = b"".join(writer.begin())
    writes = [b"".join(writer.text(token)) for token in tokens] + [b"".join(writer.end(calls))]
    return (opening + writes[0], *writes[1:])


@functools.lru_cache(maxsize=16)
def delegation(wire_format, turn_id, count, depth):
    task = script.Turn(f"delegate {count} {depth - 1}" if depth > 1 else "", id=turn_id).message
    name = wire_name(f"agent:{script.SUBAGENT}")
    calls = [Use(name, {"task": task, "conversation": str(n)}, f"call_{n}") for n in range(count)]
    request = SimpleNamespace(model="scripted", json={})
    writer = FORMATS[wire_format].Writer(request, Say(calls=calls))
    return (*writer.begin(), *writer.end(calls))


class Pacer:
    """Writes the tokens of every paced reply, each reply in its own phase.

    A thousand streams are 50,000 writes a second, which leaves no time for a task and a timer each.
    So those that are due in one millisecond share a timer, and go straight to their transports.
    """

    def __init__(self):
        self._due = {}

    async def send(self, transport, tokens, ids, sent):
        """One write for each token. If it falls behind, those that are due share one."""
        start, done = time.monotonic(), asyncio.Event()

        def write():
            if transport.is_closing():
                return done.set()
            now, count = time.monotonic(), len(sent)
            due = max(int((now - start) * script.TOKENS_PER_SECOND), count) + 1
            some = tokens[count:due]
            sent.extend([now] * len(some))
            data = b"".join(some).replace(*ids)
            transport.write(b"%x\r\n%b\r\n" % (len(data), data))  # One chunk of HTTP/1.1.
            if due >= len(tokens):
                return done.set()
            return self._call_at(start + due / script.TOKENS_PER_SECOND, write)

        write()
        await done.wait()

    def _call_at(self, when, write):
        millisecond = int(when * 1000)
        if millisecond not in self._due:
            self._due[millisecond] = []
            asyncio.get_running_loop().call_at(millisecond / 1000, self._tick, millisecond)
        self._due[millisecond].append(write)

    def _tick(self, millisecond):
        for write in self._due.pop(millisecond):
            write()


class Model:
    def __init__(self, wire_format):
        self._format = wire_format
        self._calls = {}
        self._pacer = Pacer()
        self._rate = None
        self._requests = self._allowance = self._allowance_time = 0

    async def limit(self, request):
        self._rate = await request.json()
        requests, self._requests = self._requests, 0
        return web.json_response(requests)

    def _takes_one_more(self):
        now = time.monotonic()
        earned = (now - self._allowance_time) * self._rate
        self._allowance, self._allowance_time = min(self._rate, self._allowance + earned), now
        is_taken = self._allowance >= 1
        self._allowance -= is_taken
        return is_taken

    async def complete(self, request):
        body = await request.read()
        self._requests += 1
        if self._rate is not None and not self._takes_one_more():
            return web.json_response({"error": "not now"}, status=429 if self._rate else 503)
        latest = body[body.rindex(script.TAG.encode()) + len(script.TAG) :]
        turn_id, *words = latest[: latest.index(b"]")].decode().split()
        call = {
            "started": time.monotonic(),
            "messages": body.count(script.TAG.encode()) + body.count(script.OPENING.encode()),
            "sent": [],
        }
        calls = self._calls.setdefault(turn_id, [])
        calls.append(call)
        if len(self._calls) > REMEMBERED_TURNS:
            del self._calls[next(iter(self._calls))]

        wants_tool = "tool" in words and script.TOOL_RESULT.encode() not in latest
        number = None if wants_tool else script.reply_number(turn_id)
        writes = frames(self._format, number, "large" in words)
        if "delegate" in words and script.OPENING.encode() not in latest:
            writes = delegation(self._format, turn_id, *map(int, words[1:]))
        # Some peers tell one reply from another by its id.
        prefix = b"msg_" if self._format == "openai-responses" else b"chatcmpl-"
        ids = prefix + b"1", prefix + uuid.uuid4().hex.encode()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            if "slow" in words:
                await asyncio.sleep(script.SLOW_START_SECONDS)
            await response.prepare(request)
            if "hang" in words and len(calls) == 1:
                await response.write(writes[0])
                await asyncio.Event().wait()
            elif "paced" in words:
                await self._pacer.send(request.transport, writes[:-1], ids, call["sent"])
                await response.write_eof(writes[-1].replace(*ids))
            else:
                call["sent"].append(time.monotonic())
                await response.write_eof(b"".join(writes).replace(*ids))
        except ConnectionError:
            pass  # Its caller was interrupted or killed.
        finally:
            call["closed"] = time.monotonic()
        return response

    async def calls(self, request):
        return web.json_response([self._calls.get(each, []) for each in await request.json()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--format", choices=FORMATS, required=True)
    options = parser.parse_args()
    for number in range(script.REPLIES):
        frames(options.format, number, False)
    model = Model(options.format)
    app = web.Application(client_max_size=64 << 20)
    app.add_routes([web.post("/calls", model.calls), web.post("/limit", model.limit)])
    app.add_routes([web.post("/{path:.*}", model.complete)])
    web.run_app(
        app,
        host="127.0.0.1",
        port=options.port,
        backlog=4096,
        access_log=None,
        handler_cancellation=True,
        # Not uvloop, which accepts one connection a round, and so holds up a thousand streams.
        loop=asyncio.new_event_loop(),
    )


if __name__ == "__main__":
    main()
