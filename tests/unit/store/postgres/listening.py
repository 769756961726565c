"""Ways to wait for what a PostgreSQL store hears, and for its refusals."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from turnkeep import v1
from turnkeep_server.base.errors import Refusal


class Ears:
    def __init__(self, store):
        self.heard = set()
        store.cluster.listen(self)

    def __getattr__(self, kind):
        return lambda root_ids=(None,): self.heard.update((kind, one) for one in root_ids)

    async def hear(self, kind, root_id=None):
        await until(lambda: asyncio.sleep(0, (kind, root_id) in self.heard))
        self.heard.remove((kind, root_id))


async def until(check):
    async with asyncio.timeout(30):
        while not (result := await check()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return result


@asynccontextmanager
async def unavailable():
    with pytest.raises(Refusal) as raised:
        yield
    assert raised.value.reason == v1.ERROR_REASON_STORE_UNAVAILABLE
    assert raised.value.retry_after
