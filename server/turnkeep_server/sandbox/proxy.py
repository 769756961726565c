"""A sandbox's one way to the network: its model calls, and the hosts that it was granted."""

import asyncio
import base64
import contextlib
import socket
from collections.abc import Mapping
from typing import Any

import h11
import structlog
from yarl import URL

from turnkeep_server.base.errors import quoted
from turnkeep_server.base.proxies import proxy_for
from turnkeep_server.sandbox.exchange import READ_BYTES, Exchange, Refused
from turnkeep_server.sandbox.grants import Grants
from turnkeep_server.sandbox.hosts import ADDRESS, Hosts, address_of, is_the_servers
from turnkeep_server.sandbox.model_calls import ModelCalls

CONNECTIONS = 128  # At once, for each sandbox.
HEAD_SECONDS = CONNECT_SECONDS = 30.0
_LOGGED_REFUSALS = 20

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Proxy:
    """Serves one sandbox, for as long as that lasts. `environ` names the server's own proxy."""

    def __init__(self, grants: Grants, environ: Mapping[str, str]) -> None:
        self._hosts = Hosts(grants.hosts)
        self._models = ModelCalls(grants.models, environ)
        self._environ = environ
        self._tasks: set[asyncio.Task[None]] = set()
        self._refused: set[str] = set()

    def variables(self, port: int) -> dict[str, str]:
        """What tells a program of the proxy."""
        direct = ADDRESS if self._hosts.names_loopback else f"{ADDRESS},localhost,127.0.0.1,::1"
        named = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{ADDRESS}:{port}")
        named["NO_PROXY"] = direct
        return named | {name.lower(): value for name, value in named.items()}

    def serve(self, listener: socket.socket) -> None:
        """Takes the socket over."""
        listener.setblocking(False)
        self._keep(asyncio.create_task(self._accept(listener)), listener)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._models.close()

    def _keep(self, task: asyncio.Task[None], owned: socket.socket) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: owned.close())

    async def _accept(self, listener: socket.socket) -> None:
        places = asyncio.Semaphore(CONNECTIONS)
        while await places.acquire():
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            self._keep(task := asyncio.create_task(self._answer(connection)), connection)
            task.add_done_callback(lambda _: places.release())

    async def _answer(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection.dup())
        exchange = Exchange(reader, writer)
        try:
            with contextlib.suppress(OSError, h11.ProtocolError, ValueError):
                try:
                    async with asyncio.timeout(HEAD_SECONDS):
                        request = await exchange.request()
                    if request.target.startswith(b"/"):
                        await self._models.forward(request, exchange)
                    else:
                        await self._pass_on(request, exchange)
                except Refused as refused:
                    self._log(str(refused))
                    await exchange.refuse(refused)
                writer.close()
                await writer.wait_closed()
        finally:
            writer.transport.abort()

    async def _pass_on(self, request: h11.Request, exchange: Exchange) -> None:
        is_tunnel = request.method == b"CONNECT"
        url = URL(("https://" if is_tunnel else "") + request.target.decode(), encoded=True)
        host, port = url.raw_host or "", url.port or 0
        if not self._hosts.matching(host, port) or not (is_tunnel or url.scheme == "http"):
            raise Refused(403, f"{quoted(f'{host}:{port}')} is not among this sandbox's hosts")
        onward = proxy_for(url, self._environ)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                reader, writer = await self._connect(host, port, onward)
        except OSError:
            raise Refused(502, f"{quoted(host)} cannot be reached") from None
        try:
            if is_tunnel:
                if onward:
                    writer.write(_head(request, url, onward))
                    await _tunnel_opened(reader, host)
                exchange.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                writer.write(exchange.unread())
                sending = asyncio.create_task(_copy(exchange.reader, writer))
            else:
                writer.write(_head(request, url, onward))
                sending = asyncio.create_task(_send_body(request, exchange, writer))
            try:
                await _copy(reader, exchange.writer)
            finally:
                sending.cancel()
        finally:
            writer.transport.abort()

    async def _connect(self, host: str, port: int, onward: URL | None) -> Streams:
        if onward:  # The name is for that proxy to resolve.
            is_tls = onward.scheme == "https"
            return await asyncio.open_connection(onward.raw_host, onward.port, ssl=is_tls or None)
        loop = asyncio.get_running_loop()
        found: list[Any] = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(address_of(each[4][0]) for each in found))
        for address in addresses:
            if not self._hosts.may_resolve_to(host, port, address):
                raise Refused(403, f"{quoted(host)} has an inner address, which `hosts` must name")
            if await asyncio.to_thread(is_the_servers, address, port):
                raise Refused(403, "the server's own ports are closed to a sandbox")
        # By address, since the name might resolve differently a second time.
        for address in addresses[:-1]:
            with contextlib.suppress(OSError):
                return await asyncio.open_connection(str(address), port)
        return await asyncio.open_connection(str(addresses[-1]), port)

    def _log(self, why: str) -> None:
        if why not in self._refused and len(self._refused) < _LOGGED_REFUSALS:
            self._refused.add(why)
            structlog.get_logger().info("a sandbox's request was refused", why=why)


def _head(request: h11.Request, url: URL, onward: URL | None) -> bytes:
    """The request's head, for the host itself or for the server's own proxy."""
    is_tunnel = request.method == b"CONNECT"
    host = f"{url.host_subcomponent}:{url.port}" if is_tunnel else url.host_port_subcomponent
    target = host if is_tunnel else f"http://{host}" * bool(onward) + url.raw_path_qs
    lines = [f"{request.method.decode()} {target} HTTP/1.1", f"host: {host}"]
    if onward and onward.user:
        login = base64.b64encode(f"{onward.user}:{onward.password or ''}".encode()).decode()
        lines.append(f"proxy-authorization: Basic {login}")
    if not is_tunnel:
        lines.append("connection: close")  # The next request may be for another host.
        is_chunked = b"transfer-encoding" in dict(request.headers)
        dropped = (b"host", b"connection", b"expect", b"content-length" if is_chunked else b"")
        lines += [
            (name + b": " + value).decode("latin-1")
            for name, value in request.headers
            if name not in dropped and not name.startswith(b"proxy-")
        ]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, RuntimeError):  # uvloop's word for a closed transport.
        while data := await reader.read(READ_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()


async def _tunnel_opened(reader: asyncio.StreamReader, host: str) -> None:
    with contextlib.suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] == [b"200"]:
            return
    raise Refused(502, f"the server's own proxy refused {quoted(host)}")


async def _send_body(request: h11.Request, exchange: Exchange, to: asyncio.StreamWriter) -> None:
    """Sends no more than the body, since what follows it is a request that nobody has checked."""
    is_chunked = b"transfer-encoding" in dict(request.headers)
    with contextlib.suppress(OSError, RuntimeError, h11.ProtocolError):
        async for data in exchange.body():
            to.write(b"%x\r\n%b\r\n" % (len(data), data) if is_chunked else data)
            await to.drain()
        to.write(b"0\r\n\r\n" if is_chunked else b"")
