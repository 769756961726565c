"""Time that each mechanism adds to a CLI's turn, over `kind = "none"`: medians of new sessions.

The CLI is the fake one, so that its own time varies little. It makes one model call, by the proxy.
"""

import time
from statistics import median

from aiohttp import web

from tests.bench.load import ms_since
from tests.bench.script import Turn
from tests.support.clis import serving
from tests.support.fake_backend import section
from tests.support.sandboxes import MECHANISMS, using

MOST = {f"{kind}_added_ms": 50 for kind in MECHANISMS}
TASK = """
from http.client import HTTPConnection
model = HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
model.request("POST", "/v1/messages", "{}", {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
say(model.getresponse().read().decode())
"""


async def measure(stack, load, size):
    turn, took = Turn(), {}

    async def reply(_):
        return web.Response(text=turn.reply)

    async with serving(web.post("/v1/messages", reply)) as url:
        backend = section(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="a-dummy-key")
        for kind in ("none", *MECHANISMS):
            server, times = await stack.launch(using(kind) + backend), []
            for _ in range(1 + size.samples):
                start = time.monotonic()
                load.check_result(turn, await server.api.run(TASK, config={"backend": "fake"}))
                times.append(ms_since(start))
            took[kind] = median(times[1:])  # The first pays for the probes.
            server.terminate()
            await server.exited()
    added = {f"{kind}_added_ms": took[kind] - took["none"] for kind in MECHANISMS}
    return {"unconfined_ms": took["none"], **added}
