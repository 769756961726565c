"""A receiver of webhooks, which verifies each with the Standard Webhooks library, and the feed."""

import asyncio
import base64
import time
from dataclasses import dataclass

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

SECRET = "whsec_" + base64.b64encode(b"a dummy key for the tests' hooks").decode()
ENVIRON = {"HOOK_SECRET": SECRET}
KINDS = (
    "turn_started",
    "turn_finished",
    "approval_requested",
    "approval_decided",
    "tool_requested",
)


@dataclass
class Arrival:
    webhook: str
    headers: dict
    raw: bytes
    body: dict
    time: float  # Unix time.

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def place(self):
        return self.body["data"]["session_id"], self.body["data"]["sequence"]


class Receiver:
    """`answers[NAME]` is a status, or an async function from an `Arrival` to a response."""

    def __init__(self, tls=None):
        self._tls = tls
        self.answers = {}
        self.arrivals = []
        self.forged = []
        self._arrived = asyncio.Condition()

    async def __aenter__(self):
        app = web.Application(client_max_size=8 << 20)
        app.router.add_post("/{name}", self._receive)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def toml(self, name="hook", more="", secret_env='"HOOK_SECRET"'):
        return f'[webhooks.{name}]\nurl = "{self.url}/{name}"\nsecret_env = {secret_env}\n{more}\n'

    def of(self, name="hook"):
        return [each for each in self.arrivals if each.webhook == name]

    async def received(self, count, name="hook"):
        async with asyncio.timeout(30), self._arrived:
            await self._arrived.wait_for(lambda: len(self.of(name)) >= count)
        return self.of(name)

    async def _receive(self, request):
        raw, headers = await request.read(), {k.lower(): v for k, v in request.headers.items()}
        try:
            body = Webhook(SECRET).verify(raw, headers)
        except WebhookVerificationError:
            self.forged.append(raw)
            return web.Response(status=401)
        arrival = Arrival(request.match_info["name"], headers, raw, body, time.time())
        answer = self.answers.get(arrival.webhook, 204)
        async with self._arrived:
            self.arrivals.append(arrival)
            self._arrived.notify_all()
        return await answer(arrival) if callable(answer) else web.Response(status=answer)


async def open_feed(api, timeout=60, **fields):
    """Gives the stream, and its starting cursor."""
    stream = api.WatchFeed(timeout=timeout, **fields)
    first = await stream.read()
    assert first.cursor and not first.HasField("event")
    return stream, first.cursor


async def take(stream, count):
    """The next responses that have an event."""
    responses = []
    while len(responses) < count:
        if (response := await stream.read()).HasField("event"):
            responses.append(response)
    return responses


def published(log):
    return [event for event in log if event.WhichOneof("kind") in KINDS]
