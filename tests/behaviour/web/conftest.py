import aiohttp
import pytest


@pytest.fixture
async def serve_http(serve):
    """As `serve`, with the HTTP port open at `server.url`."""
    return lambda toml="", **options: serve(toml, **{"http_listen": "127.0.0.1:0"} | options)


@pytest.fixture
async def web(serve_http):
    return await serve_http()


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session
