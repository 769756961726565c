"""Every scenario runs on both clients. The blocking one is driven from threads."""

import asyncio
import contextlib
import functools

import pytest

from turnkeep.client import AsyncClient, Client


class Threaded:
    """Gives `Client` and `Turn` the shape of their asyncio twins."""

    def __init__(self, blocking):
        self._blocking = blocking

    def __getattr__(self, name):
        value = getattr(self._blocking, name)
        if name in ("feed", "stream", "text", "turns", "watch", "worker"):
            return lambda *args, **options: Threaded(value(*args, **options))
        return functools.partial(asyncio.to_thread, value) if callable(value) else value

    async def __aiter__(self):
        items = iter(self._blocking)
        while (item := await asyncio.to_thread(next, items, None)) is not None:
            yield item

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.close()


@pytest.fixture(params=["sync", "asyncio"])
def flavour(request):
    return request.param


@pytest.fixture
async def connect(flavour):
    async with contextlib.AsyncExitStack() as stack:

        def connect(*args, **options):
            client = (AsyncClient if flavour == "asyncio" else Client)(*args, **options)
            client = client if flavour == "asyncio" else Threaded(client)
            stack.push_async_exit(client)
            return client

        yield connect


@pytest.fixture
async def client(server, connect):
    return connect(server.address)
