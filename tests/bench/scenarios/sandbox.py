"""Time that each mechanism adds to a CLI's turn, over `kind = "none"`: the median of paired turns.

The CLI is the fake one, so that its own time varies little. It makes one model call, by the proxy.
"""

import time
from operator import sub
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
    turn, took = Turn(), {kind: [] for kind in ("none", *MECHANISMS)}

    async def reply(_):
        return web.Response(text=turn.reply)

    async with serving(web.post("/v1/messages", reply)) as url:
        backend = section(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="a-dummy-key")
        servers = {}
        for kind in took:
            stack.store_url = f"sqlite:///{stack.folder}/{kind}.db"
            servers[kind] = await stack.launch(using(kind) + backend)
            await servers[kind].api.ListBackends()  # This pays for the probes.
        for _ in range(size.samples):
            for kind, server in servers.items():
                start = time.monotonic()
                load.check_result(turn, await server.api.run(TASK, config={"backend": "fake"}))
                took[kind].append(ms_since(start))
    added = {f"{kind}_added_ms": median(map(sub, took[kind], took["none"])) for kind in MECHANISMS}
    return {"unconfined_ms": median(took["none"]), **added}
