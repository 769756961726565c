"""Sends a request to a provider over HTTP, and types what goes wrong before its reply begins."""

import asyncio
import io
from collections.abc import Callable

import aiohttp
import msgspec

from turnkeep import v1
from turnkeep_server.base.http_failures import cause_of, retry_after
from turnkeep_server.models.model import ModelError
from turnkeep_server.models.provider import Provider
from turnkeep_server.models.wire import failures
from turnkeep_server.models.wire.format import Json

_CONNECT_SECONDS = 30
_LARGEST_SINGLE_WRITE = 1 << 20


class Connections:
    """The pool that all providers share. It has no limit: the server bounds its running turns."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=30),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            )
        return self._session

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()


class Transport:
    """The way to one model of one provider."""

    def __init__(self, provider: Provider, model: str, connections: Connections) -> None:
        self._provider = provider
        self._url = provider.url(model)
        self._connections = connections

    def encode(self, body: Json) -> bytes:
        """The bytes that this provider is sent for a body in its wire format."""
        envelope = self._provider.route.envelope
        return msgspec.json.encode(envelope(body) if envelope else body)

    async def post(self, body: bytes, alive: Callable[[], None]) -> aiohttp.ClientResponse:
        """Returns a successful response, or raises. Any response, a refusal too, calls `alive`."""
        response = await self._response(body)
        alive()
        if response.status in (401, 403) and (identity := self._provider.identity):
            response.close()
            await identity.replace_refused()
            response = await self._response(body)
            alive()
        if response.status < 300:
            return response
        async with response:
            raise await _refusal(response)

    async def _response(self, body: bytes) -> aiohttp.ClientResponse:
        try:
            return await self._send(body)
        except (
            aiohttp.ClientOSError,
            aiohttp.ClientConnectionResetError,
            aiohttp.ServerDisconnectedError,
        ) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                raise
            # A pooled connection may have been closed by its server, which calls for no back-off.
            return await self._send(body)

    async def _send(self, body: bytes) -> aiohttp.ClientResponse:
        request = await self._provider.request("POST", self._url, body)
        return await self._connections.session().post(
            request.url,
            data=body if len(body) <= _LARGEST_SINGLE_WRITE else io.BytesIO(body),
            headers=request.headers,
            proxy=self._provider.proxy,
            allow_redirects=False,  # A redirect would carry the key to another host.
        )


async def _refusal(response: aiohttp.ClientResponse) -> ModelError:
    if response.status < 400:
        message = f"answered {response.status}, a redirect: set the base URL to the final address"
        return ModelError(v1.ERROR_REASON_PROVIDER_REJECTED, message)
    try:
        body = await response.content.readexactly(failures.ERROR_BODY_BYTES)
    except asyncio.IncompleteReadError as short:
        body = short.partial
    except aiohttp.ClientError:
        body = b""
    error = failures.parse_error(body)
    return failures.reported(error, response.status, retry_after(response.headers))


def unreachable(error: Exception) -> ModelError:
    """The error's own words name the provider's host, so they are for the operator."""
    is_late = isinstance(error, aiohttp.ServerTimeoutError)
    cause = f"no connection within {_CONNECT_SECONDS} s" if is_late else cause_of(error)
    failure = failures.unavailable(f"could not be reached: {cause}")
    failure.retryable = not isinstance(error, aiohttp.ClientConnectorCertificateError)
    # A response error's own text holds the whole URL, which may hold a key.
    failure.detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return failure
