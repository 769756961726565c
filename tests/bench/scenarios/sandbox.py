"""Time that each mechanism adds to a CLI's turn, over `kind = "none"`: the median of paired turns.

The CLI is the fake one, so that its own time varies little. It makes one model call, by the proxy.
Each turn begins a session, in an empty folder or in a clone, where the patch is made confined too.
"""

import time
from operator import sub
from statistics import median

from aiohttp import web

from tests.bench.load import ms_since
from tests.bench.script import Turn
from tests.support.clis import make_repository, serving
from tests.support.fake_backend import section
from tests.support.sandboxes import MECHANISMS, using

PLACES = {"folder": None, "clone": {"name": "shop"}}
MOST = {f"{place}_{kind}_added_ms": 50 for place in PLACES for kind in MECHANISMS}
TASK = """
from http.client import HTTPConnection
model = HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
model.request("POST", "/v1/messages", "{}", {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
say(model.getresponse().read().decode())
"""


async def measure(stack, load, size):
    turn, servers, figures = Turn(), {}, {}
    make_repository(stack.folder / "shop", {"a.txt": "a"})

    async def reply(_):
        return web.Response(text=turn.reply)

    async with serving(web.post("/v1/messages", reply)) as url:
        toml = section(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="a-dummy-key")
        toml += '[workspaces.shop]\ngit = "./shop"\n'
        for kind in ("none", *MECHANISMS):
            stack.store_url = f"sqlite:///{stack.folder}/{kind}.db"
            servers[kind] = await stack.launch(using(kind) + toml)
            await servers[kind].api.ListBackends()  # This pays for the probes.
        for place, workspace in PLACES.items():
            config = {"backend": "fake", "workspace": workspace}
            took = {kind: [] for kind in servers}
            for _ in range(size.consults):
                for kind, server in servers.items():
                    start = time.monotonic()
                    load.check_result(turn, await server.api.run(TASK, config=config))
                    took[kind].append(ms_since(start))
            figures[f"{place}_unconfined_ms"] = median(took["none"])
            for kind in MECHANISMS:
                figures[f"{place}_{kind}_added_ms"] = median(map(sub, took[kind], took["none"]))
    return figures
