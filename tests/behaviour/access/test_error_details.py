"""An owner is told the cause of a provider's failure. Where the provider is, only the log says."""

import socket

import pytest

from tests.support.tenants import tenant


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield str(bound.getsockname()[1])


def provider(port):
    return f'[providers.openai]\nbase_url = "http://127.0.0.1:{port}"\nmax_attempts = 1\n'


async def test_a_providers_host_is_not_shown_to_an_owner(guarded, server_log, closed_port):
    result = await tenant(await guarded(provider(closed_port)), "acme").run()
    assert "takes no connection" in result.error.message
    assert closed_port not in str(result.error) and "127.0.0.1" not in str(result.error)
    assert closed_port in str(server_log)


async def test_with_no_auth_the_caller_is_the_operator(serve, closed_port):
    assert closed_port in (await (await serve(provider(closed_port))).api.run()).error.message
