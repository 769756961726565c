"""What the HTTP port lets in, and how much of it."""

import asyncio
import gc
import ssl

import aiohttp
import pytest

from tests.behaviour.web.frames import RPC
from tests.support import tenants
from tests.support.certificates import MUTUAL, TLS, Pair
from turnkeep_server.api.http import connection
from turnkeep_server.api.http import server as http_server
from turnkeep_server.base.errors import SetupError

APP = "https://app.example.com"
LISTED = f'[server]\nhttp_origins = ["{APP}"]\n'
HEALTH = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"


def connect(server):
    return asyncio.open_connection(*server.url.removeprefix("http://").split(":"))


async def is_closed(reader):
    try:
        return await reader.read() == b""
    except ConnectionResetError:
        return True


async def test_with_no_auth_only_its_own_and_listed_pages_may_call(serve_http, http, model):
    server = await serve_http(LISTED)
    own = server.url.replace("127.0.0.1", "localhost")
    for headers, status in [
        ({"origin": server.url}, 200),
        ({"origin": own, "host": own.removeprefix("http://")}, 200),
        ({"origin": APP}, 200),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://localhost:1"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example", "origin": "http://localhost.other.example"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"content-type": "text/plain; application/json"}, 415),
    ]:
        response = await http.post(f"{server.url}{RPC}Run", json={"task": "hi"}, headers=headers)
        assert response.status == status, headers
        may_read = response.headers.get("access-control-allow-origin")
        assert may_read == (APP if headers.get("origin") == APP else None)
    assert len(model.requests) == 3


async def test_a_preflight_needs_no_token_and_passes_only_for_a_listed_origin(serve_http, http):
    server = await serve_http(LISTED + tenants.TOML, environ=tenants.ENVIRON)
    for origin, passes in ((APP, True), ("https://other.example", False)):
        asking = {"origin": origin, "access-control-request-headers": "authorization"}
        response = await http.options(f"{server.url}{RPC}Run", headers=asking)
        assert (response.headers.get("access-control-allow-headers") == "authorization") == passes
        assert ("access-control-allow-origin" in response.headers) == passes


async def test_with_no_auth_it_is_loopback_only_and_not_for_every_page(serve):
    with pytest.raises(SetupError, match="with no auth"):
        await serve(http_listen="0.0.0.0:0")
    for origin in ("*", "app.example.com", f"{APP}/chat"):
        with pytest.raises(SetupError, match="http_origins"):
            await serve(f'[server]\nhttp_origins = ["{origin}"]')


async def test_the_token_and_the_size_are_checked_before_the_body_is_read(serve_http):
    server = await serve_http(tenants.TOML, environ=tenants.ENVIRON)
    head = f"POST {RPC}Run HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n"
    head += "expect: 100-continue\r\ncontent-length: 40000000\r\n"
    for token, status in (("unknown", b"401"), (tenants.ENVIRON["T_acme_run"], b"429")):
        reader, writer = await connect(server)
        writer.write(f"{head}authorization: Bearer {token}\r\n\r\n".encode())
        assert status in await reader.readline()
        writer.close()


@pytest.mark.parametrize("ending", [b"", b"\r\n\r\n"])
async def test_headers_are_bounded(web, ending):
    reader, writer = await connect(web)
    writer.write(b"GET /healthz HTTP/1.1\r\nx: " + b"a" * 42_000 + ending)
    assert b"431" in await reader.readline()
    writer.close()


async def test_slow_senders_and_pipelines_are_cut_off(web, monkeypatch):
    reader, writer = await connect(web)
    writer.write(HEALTH * 100)
    assert await is_closed(reader)
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.05)
    reader, writer = await connect(web)
    writer.write(HEALTH[:20])
    assert await is_closed(reader)


async def test_a_caller_that_leaves_an_answer_unread_cannot_hold_its_connection(web):
    _, writer = await connect(web)
    reader, probe = await connect(web)
    probe.write(HEALTH)
    await reader.readuntil(b"ready")
    connections = (each for each in gc.get_objects() if isinstance(each, connection.Connection))
    unread = next(each for each in connections if each.client == writer.get_extra_info("sockname"))
    unread.transport.write(bytes(32 << 20))  # More than the sockets hold.
    writer.write(HEALTH)
    probe.write(HEALTH)
    await reader.readuntil(b"ready")
    assert unread.transport.is_closing()
    for each in (writer, probe):
        each.close()


async def test_idle_connections_give_way_to_a_caller(serve_http, http, monkeypatch):
    monkeypatch.setattr(http_server, "MOST_CONNECTIONS", 3)
    server = await serve_http()
    idle = [await connect(server) for _ in range(3)]
    assert (await http.post(f"{server.url}{RPC}Run", json={"task": "hi"})).status == 200
    assert await is_closed(idle[0][0])


async def test_health_follows_readiness(web, http):
    assert (await http.get(f"{web.url}/healthz")).status == 200
    web.parts.shutdown.begin()
    assert (await http.get(f"{web.url}/healthz")).status == 503


async def health_over_tls(server, trusted, folder=None):
    context = ssl.create_default_context(cadata=trusted.cert.decode())
    if folder:
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    async with aiohttp.ClientSession() as session:
        return (
            await session.get(f"{server.url.replace('http', 'https')}/healthz", ssl=context)
        ).status


async def test_tls_takes_up_a_renewed_certificate_and_can_be_mutual(serve_http, tmp_path):
    old = Pair("old").install(tmp_path)
    server = await serve_http(TLS)
    assert await health_over_tls(server, old) == 200
    new = Pair("new").install(tmp_path)
    assert await health_over_tls(server, new) == 200
    await server.stop()

    (tmp_path / "ca.crt").write_bytes(new.cert)
    server = await serve_http(MUTUAL)
    assert await health_over_tls(server, new, tmp_path) == 200
    with pytest.raises(aiohttp.ClientError):
        await health_over_tls(server, new)


async def test_a_connection_that_is_half_made_when_the_port_closes_is_closed_too(
    serve_http, tmp_path
):
    pair = Pair("server").install(tmp_path)
    server = await serve_http(TLS)
    reader, writer = await asyncio.open_connection(*server.url.rpartition("/")[2].split(":"))
    assert await health_over_tls(server, pair) == 200  # So the earlier one has been accepted.
    await server.stop()
    trusting = ssl.create_default_context(cadata=pair.cert.decode())
    await writer.start_tls(trusting, server_hostname="127.0.0.1")
    writer.write(HEALTH)
    assert await is_closed(reader)
    writer.close()
