"""The scripted model's HTTP server."""

import asyncio
import collections
import dataclasses
import inspect
import itertools
import json

from aiohttp import web

from tests.support.scripted import anthropic, gemini, openai_chat, openai_responses
from tests.support.scripted.received import Received, Violation, check_history, require
from tests.support.scripted.refusals import check_model
from tests.support.scripted.replies import (
    PATIENCE,
    Drop,
    ErrorFrame,
    Fail,
    Gate,
    Raw,
    Say,
    Verbatim,
)

FORMATS = {
    "openai": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
}
ENDPOINTS = {
    "/chat/completions": "openai",
    "/responses": "openai-responses",
    "/v1/messages": "anthropic",
    ":streamGenerateContent": "gemini",
}


class ScriptedModel:
    """Serves all four wire formats on loopback, in the running event loop."""

    def __init__(self, tls=None):
        self._tls = tls
        self.url = ""
        self.requests = []
        self.violations = []
        self._replies = collections.deque()
        self._arrived = asyncio.Event()
        self._call_numbers = itertools.count(1)
        self._signed_calls = set()
        self._handlers = set()

    async def __aenter__(self):
        app = web.Application(client_max_size=512 * 1024 * 1024)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048, ssl_context=self._tls).start()
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        for handler in self._handlers:
            handler.cancel()
        await self._runner.cleanup()

    @property
    def environ(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy-openai-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": "dummy-gemini-key",
        }

    def script(self, *replies):
        self._replies.extend(replies)

    def respond(self, received):
        """Answers once the script has run out. Tests may assign their own, sync or async."""
        return Say("echo: " + received.last_user_text)

    async def received(self, count=1):
        """Waits until `count` requests have come, and returns the last of those."""
        async with asyncio.timeout(PATIENCE):
            while len(self.requests) < count:
                self._arrived.clear()
                await self._arrived.wait()
        return self.requests[count - 1]

    async def _handle(self, request):
        name = next((name for end, name in ENDPOINTS.items() if request.path.endswith(end)), None)
        if name is None:
            raise web.HTTPNotFound
        peer = request.transport.get_extra_info("peername")
        received = Received(name, request.raw_path, request.headers, await request.read(), peer)
        self._handlers.add(asyncio.current_task())
        try:
            reply = await self._choose_reply(received)
            if isinstance(reply, Fail):
                return _failure(FORMATS[name], reply)
            if isinstance(reply, Say):
                reply = Verbatim(*self._render(received, reply))
            return await _stream(request, reply)
        finally:
            self._handlers.discard(asyncio.current_task())

    async def _choose_reply(self, received):
        try:
            self._check(received)
        except (Violation, KeyError, TypeError, ValueError) as violation:
            self.violations.append(f"{received.format}: {violation!r}")
            return Fail(400, self.violations[-1])
        finally:
            self.requests.append(received)
            self._arrived.set()
        reply = self._replies.popleft() if self._replies else self.respond(received)
        return await reply if inspect.isawaitable(reply) else reply

    def _check(self, received):
        received.json = json.loads(received.body)
        if received.format == "gemini":
            received.model = received.path.partition(":stream")[0].rpartition("/models/")[2]
        else:
            received.model = received.json["model"]
            require(received.json["stream"], "the scripted model only streams")
        wire = FORMATS[received.format]
        wire.read(received)
        check_history(received, wire.TOOL_NAME)
        check_model(received)
        for message in received.messages:
            for call in message.calls:
                signed = (received.format, received.model, call.id) in self._signed_calls
                require(message.signed or not signed, "a call came back without its reasoning")

    def _render(self, received, say):
        calls = [
            dataclasses.replace(call, id=f"scripted_{next(self._call_numbers)}")
            if call.id is None
            else call
            for call in say.calls
        ]
        if say.reasoning:
            self._signed_calls.update((received.format, received.model, c.id) for c in calls)
        writer = FORMATS[received.format].Writer(received, say)
        yield b"".join(writer.begin())
        for piece in say.pieces:
            if isinstance(piece, ErrorFrame):
                message = piece.message or f"scripted error {piece.status}"
                yield b"".join(writer.error(piece.status, message, piece.code))
                return
            yield b"".join(writer.text(piece)) if isinstance(piece, str) else piece
        yield b"".join(writer.end(calls))


def _failure(wire, fail):
    body = wire.error(fail.status, fail.message or f"scripted error {fail.status}", fail.code)
    headers = {} if fail.retry_after is None else {"Retry-After": str(fail.retry_after)}
    return web.json_response(body, status=fail.status, headers=headers)


async def _stream(request, reply):
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    try:
        await response.prepare(request)
        for piece in reply.pieces:
            match piece:
                case Raw(data):
                    await response.write(data)
                case Gate():
                    await piece.hold()
                case Drop(clean):
                    if not clean:
                        request.transport.close()
                    break
                case _:
                    raise TypeError(f"not a piece of a reply: {piece!r}")
    except ConnectionError:
        pass  # The client left, as it may.
    return response
