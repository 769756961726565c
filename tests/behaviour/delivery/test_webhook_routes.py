"""Webhooks over HTTPS and through a proxy, from a real process, which reads its CAs at start-up."""

import asyncio
import base64
import contextlib

import pytest

from tests.support.certificates import Pair
from tests.support.probes import eventually
from tests.support.webhooks import ENVIRON, Receiver

LOGIN = b"Proxy-Authorization: Basic " + base64.b64encode(b"ann:dummy@word")


async def pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)


@contextlib.asynccontextmanager
async def proxy(secure, plain):
    """It takes tunnels to one receiver and plain requests to the other, whatever host they name."""

    async def relay(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if LOGIN not in head or b"barred" in head:
            writer.write(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
            writer.close()
            return
        is_tunnel = head.startswith(b"CONNECT")
        port = (secure if is_tunnel else plain).port
        replies, onward = await asyncio.open_connection("127.0.0.1", port)
        if is_tunnel:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            onward.write(head)
        await asyncio.gather(pipe(reader, onward), pipe(replies, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"http://ann:dummy%40word@127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_it_checks_certificates_uses_the_proxy_and_shows_no_secret(spawn, receiver, tmp_path):
    context = Pair("crm", names=["crm.test"]).server_context(tmp_path)
    async with Receiver(context) as secure, proxy(secure, receiver) as through:
        hosts = {
            "direct": secure.url,
            "tunnelled": "https://bob:dummy-word@crm.test",
            "plain": "http://crm.test",
            "impostor": "https://other.test",
            "barred": "https://barred.test",
        }
        toml = "".join(
            f'[webhooks.{name}]\nurl = "{host}/{name}?key=dummy-key"\nsecret_env = "HOOK_SECRET"\n'
            'events = ["turn_finished"]\n'
            for name, host in hosts.items()
        )
        routes = {"HTTP_PROXY": through, "HTTPS_PROXY": through}
        trusting = {"SSL_CERT_FILE": str(tmp_path / "tls.crt")}
        server = await spawn(toml, environ=ENVIRON | routes | trusting)
        await server.api.run()
        await secure.received(1, "direct")
        await receiver.received(1, "plain")
        [tunnelled] = await secure.received(1, "tunnelled")
        assert tunnelled.headers["authorization"].startswith("Basic ")
        assert "proxy-authorization" not in tunnelled.headers

        async def only_failures_are_left():
            left = (await server.api.ListDeliveries()).deliveries
            return {each.webhook: each.last_error for each in left} == {
                "impostor": "its certificate is not trusted",
                "barred": "the proxy refused the call",
            }

        await eventually(only_failures_are_left)
        await server.kill()
        assert not secure.of("impostor")
        assert "dummy" not in "".join(server.log)
