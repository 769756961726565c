import contextlib

import openai
import pytest


@pytest.fixture
async def connect():
    """An SDK that checks every response and event against its own types."""
    async with contextlib.AsyncExitStack() as stack:

        def make(server, token="unused", **options):
            client = openai.AsyncOpenAI(
                base_url=f"{server.url}/v1",
                api_key=token,
                http_client=openai.DefaultAsyncHttpxClient(trust_env=False, verify=False),
                _strict_response_validation=True,
                **options,
            )
            stack.push_async_callback(client.close)
            return client

        yield make


@pytest.fixture
def sdk(web, connect):
    return connect(web)
