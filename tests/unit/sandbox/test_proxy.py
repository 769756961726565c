"""The proxy, between a plain HTTP client and a host of the test's own."""

import asyncio
import contextlib
import socket

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.support.clis import as_if_elsewhere, serving
from turnkeep_server.backends.keys import ANTHROPIC, PROVIDERS, StandIns
from turnkeep_server.sandbox.grants import Grants
from turnkeep_server.sandbox.hosts import Hosts, address_of
from turnkeep_server.sandbox.proxy import Proxy

KEY = "the-providers-real-key"


@pytest.fixture
async def host():
    """Its URL, and the requests that reached it. It answers with the status that the body names."""
    seen = []

    async def answer(request):
        seen.append(request)
        status = int(await request.text() or 200)
        quoted = request.headers.get("x-api-key", "") if status > 200 else "hello"
        return web.Response(status=status, text=quoted, headers={"location": "/", "echo": quoted})

    async with serving(web.route("*", "/{path:.*}", answer)) as url:
        yield URL(url), seen


@contextlib.asynccontextmanager
async def proxied(environ=None, **granted):
    proxy = Proxy(Grants(None, None, **granted), environ or {})
    proxy.serve(listener := socket.create_server(("127.0.0.1", 0)))
    try:
        async with aiohttp.ClientSession() as client:
            yield client, URL(f"http://127.0.0.1:{listener.getsockname()[1]}")
    finally:
        await proxy.close()


async def test_only_this_sessions_model_calls_get_the_key_and_no_answer_shows_it(host):
    url, seen = host
    environ = {
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": f"{url}/gateway",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: the-gateways-key",
    }
    ours, anothers = (StandIns.of(PROVIDERS, environ) for _ in range(2))
    async with proxied(models=tuple(ours.routes)) as (client, proxy):
        inside = ours.applied_to(environ, str(proxy))
        assert "key" not in str(inside.values()) and inside[ANTHROPIC.url_variable] == str(proxy)

        async def call(
            path="/v1/messages", method="POST", key=inside["ANTHROPIC_API_KEY"], body=""
        ):
            target = URL(f"{proxy}{path}", encoded=True)
            options = {"headers": {"x-api-key": key}, "data": body, "allow_redirects": False}
            async with client.request(method, target, **options) as response:
                assert KEY not in f"{response.headers} {await response.text()}"
                return response.status

        for refused in (
            call(key=anothers.routes[0].stand_in),
            call(key=""),
            call(method="GET"),
            call("/v1/files"),
            call("/v1/messages/../files"),
            call("/responses"),
        ):
            assert (await refused, seen) == (403, [])
        assert await call("/v1/messages?beta=true&to=elsewhere") == 200
        assert [await call(body="401"), await call(body="307")] == [401, 307]
    assert (len(seen), seen[0].path_qs) == (3, "/gateway/v1/messages?beta=true")
    assert (seen[0].headers["x-api-key"], seen[0].headers["x-gateway"]) == (KEY, "the-gateways-key")


async def tunnelled(proxy, url):
    reader, writer = await asyncio.open_connection(proxy.host, proxy.port)
    writer.write(
        f"CONNECT {url.authority} HTTP/1.1\r\nhost: a\r\n\r\nGET / HTTP/1.0\r\n\r\n".encode()
    )
    with contextlib.closing(writer):
        return (await reader.read()).decode()


@pytest.mark.parametrize(
    ("entry", "is_the_servers", "answer"),
    [
        ("127.0.0.1:{port}", False, "hello"),
        ("127.0.0.1", False, "not among this sandbox's hosts"),
        ("*:{port}", False, "has an inner address"),
        ("127.0.0.1:{port}", True, "the server's own ports"),
    ],
)
async def test_a_host_is_reached_only_if_named(host, monkeypatch, entry, is_the_servers, answer):
    url, seen = host
    if not is_the_servers:
        as_if_elsewhere(monkeypatch)
    async with proxied(hosts=(entry.format(port=url.port),)) as (client, proxy):
        async with client.get(url, proxy=proxy) as response:
            assert answer in await response.text()
        assert answer in await tunnelled(proxy, url)
    assert len(seen) == (2 if answer == "hello" else 0)


async def test_the_servers_own_proxy_carries_what_is_allowed(host):
    url, seen = host
    environ = {"HTTP_PROXY": str(url.with_user("me").with_password("pass"))}
    async with proxied(environ, hosts=("registry.invalid",)) as (client, proxy):
        for name, status in (("registry", 200), ("other", 403)):
            async with client.get(f"http://{name}.invalid/a", proxy=proxy) as response:
                assert response.status == status
    assert [(each.host, each.headers["proxy-authorization"]) for each in seen] == [
        ("registry.invalid", "Basic bWU6cGFzcw==")
    ]


@pytest.mark.parametrize(
    ("entry", "name", "address", "allowed"),
    [
        ("*.a.example", "b.a.example", "10.0.0.1", True),
        ("*.a.example", "ba.example", "10.0.0.1", False),
        ("*.a.example", "b.a.example", "127.0.0.1", False),
        ("a.example", "A.example.", "127.0.0.1", True),
        ("a.example", "a.example", "169.254.0.1", False),
        ("a.example", "a.example", "::ffff:169.254.0.1", False),
        ("*", "a.example", "10.0.0.1", False),
        ("*", "a.example", "0.0.0.0", False),
    ],
)
def test_an_inner_address_takes_a_more_exact_entry(entry, name, address, allowed):
    assert Hosts([entry]).may_resolve_to(name, 443, address_of(address)) == allowed
