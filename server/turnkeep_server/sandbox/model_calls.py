"""Makes a confined program's model calls, with the key that the program never sees."""

import hmac
import re
from collections.abc import Mapping, Sequence

import aiohttp
import h11
from yarl import URL

from turnkeep_server.base.limits import KIB
from turnkeep_server.base.proxies import proxy_for
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.sandbox.exchange import Exchange, Refused
from turnkeep_server.sandbox.grants import ModelRoute

CONNECT_SECONDS = 30.0
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
# Those of one connection, and those that could turn a model call into another request.
_NOT_PASSED = re.compile(
    r"host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|proxy-.*|forwarded"
    r"|accept-encoding|(set-)?cookie|location|x-(http-)?method.*|x-(forwarded|original|rewrite)-.*"
)
_QUERY_KEYS = ("alt", "beta", "api-version")
_ERROR_BYTES = 256 * KIB


class ModelCalls:
    def __init__(self, routes: Sequence[ModelRoute], environ: Mapping[str, str]) -> None:
        self._routes = routes
        self._environ = environ
        self._client: aiohttp.ClientSession | None = None

    async def forward(self, request: h11.Request, exchange: Exchange) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        route, key_headers = self._route(headers)
        target = URL(request.target.decode(), encoded=True)
        if "upgrade" in headers:  # This status makes Codex turn to plain HTTP at once.
            raise Refused(426, "model calls go over plain HTTP")
        if request.method != b"POST" or not re.fullmatch(route.paths, target.raw_path):
            raise Refused(403, "only model calls are passed to the provider")
        base = URL(route.url)
        url = base.with_path(base.raw_path.rstrip("/") + target.raw_path, encoded=True)
        query = {key: value for key, value in target.query.items() if key in _QUERY_KEYS}
        sent = {k: v for k, v in headers.items() if not _NOT_PASSED.fullmatch(k)}
        if "transfer-encoding" in headers:
            sent.pop("content-length", None)
        try:
            async with self._session().post(
                url.with_query({**query, **base.query}),
                headers={**sent, **key_headers, **route.headers},
                data=exchange.body(),
                proxy=proxy_for(url, self._environ),
                allow_redirects=False,
            ) as response:
                await _relay(response, exchange, route)
        except aiohttp.ClientPayloadError:
            raise ConnectionResetError from None  # The program must see that it was cut short.
        except aiohttp.ClientError as error:
            raise Refused(502, f"the provider cannot be reached ({type(error).__name__})") from None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _route(self, headers: Mapping[str, str]) -> tuple[ModelRoute, dict[str, str]]:
        """The route whose stand-in the request bears, and its headers with real keys in them."""
        found, swapped = None, {}
        for name in _KEY_HEADERS:
            scheme, space, given = headers.get(name, "").rpartition(" ")
            for route in self._routes:
                is_its = hmac.compare_digest(given.encode(), route.stand_in.encode())
                if is_its and (found is None or found.url == route.url):
                    found, swapped[name] = route, f"{scheme}{space}{route.key}"
        if found is None:
            raise Refused(403, "only this session's model calls are passed to the provider")
        return found, swapped

    def _session(self) -> aiohttp.ClientSession:
        self._client = self._client or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self._client


async def _relay(response: aiohttp.ClientResponse, exchange: Exchange, route: ModelRoute) -> None:
    """A provider may quote the key that it refuses, so headers and errors are searched for it."""
    redact = Redactor([route.key, *route.headers.values()], marker="[secret]")
    headers = [
        (name, redact.text(value.decode("latin-1")).encode("latin-1"))
        for name, value in response.raw_headers
        if not _NOT_PASSED.fullmatch(lower := name.decode("latin-1").lower())
        and lower not in ("content-length", "content-encoding")
    ]
    await exchange.begin(response.status, headers)
    if response.status < 300:
        async for data in response.content.iter_any():
            await exchange.write(data)
    else:
        error = b""
        while data := await response.content.read(_ERROR_BYTES - len(error)):
            error += data
        await exchange.write(redact.text(error.decode(errors="replace")).encode())
    await exchange.end()
