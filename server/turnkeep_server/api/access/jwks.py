"""The issuer's public keys: fetched ahead of need, and kept while it cannot be reached."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import aiohttp
import jwt
import structlog

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.base.limits import MIB
from turnkeep_server.config.access import is_loopback

log = structlog.get_logger()

_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
# None with a shared secret: anyone could sign with a public key taken for one.
ALGORITHMS = (*_RSA, "ES256", "ES384", "ES512", "EdDSA")
REFRESH_SECONDS = 300.0
UNKNOWN_KEY_SECONDS = 5.0  # Between the fetches that callers can cause.
FETCH_SECONDS = 5.0
DOCUMENT_BYTES = MIB


class _Unusable(Exception):
    """The issuer answered, but not with keys."""


class _Unreachable(Exception):
    pass


class IssuerKeys:
    def __init__(self, url: str, on_change: Callable[[], None]) -> None:
        self._url = url
        self._on_change = on_change
        self._document = b""
        self._keys: list[jwt.PyJWK] = []
        self._asked_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._refreshing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """A wrong address stops the server. An issuer that is down does not."""
        try:
            await self._fetch()
        except _Unusable as problem:
            raise SetupError(f"auth.jwt.jwks_url: {problem}") from None
        except _Unreachable as problem:
            log.warning("no JWT can be checked until the issuer answers", why=str(problem))
        self._refreshing = asyncio.create_task(self._keep_fresh())

    async def close(self) -> None:
        tasks = [task for task in (self._refreshing, self._fetching) if task is not None]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def matching(self, key_id: str | None, algorithm: str) -> list[jwt.PyJWK]:
        def known() -> list[jwt.PyJWK]:
            named = (key for key in self._keys if key_id in (None, key.key_id))
            return [key for key in named if key.algorithm_name == algorithm]

        if keys := known():
            return keys
        if time.monotonic() >= self._asked_at + UNKNOWN_KEY_SECONDS:
            self._asked_at = time.monotonic()
            self._refresh()
        if self._fetching is not None:
            await asyncio.wait([self._fetching])
        if not self._keys:
            text = "this server has not been able to fetch the keys that sign tokens; retry"
            raise Refusal(v1.ERROR_REASON_ISSUER_UNAVAILABLE, text, retry_after=UNKNOWN_KEY_SECONDS)
        return known()

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            self._refresh()

    def _refresh(self) -> None:
        async def fetch_or_keep() -> None:
            try:
                await self._fetch()
            except (_Unusable, _Unreachable) as problem:
                log.warning("could not refresh the issuer's keys", why=str(problem))

        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(fetch_or_keep())

    async def _fetch(self) -> None:
        document = await self._download()
        if not self._keys or document != self._document:
            self._keys = await asyncio.to_thread(_parse, document)
            self._document = document
            self._on_change()

    async def _download(self) -> bytes:
        timeout = aiohttp.ClientTimeout(total=FETCH_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=not is_loopback(self._url)) as web,
                web.get(self._url, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    passes = response.status >= 500 or response.status in (408, 429)
                    problem = f"it answered with HTTP {response.status}"
                    raise _Unreachable(problem) if passes else _Unusable(problem)
                document = bytearray()
                async for piece in response.content.iter_any():
                    document += piece
                    if len(document) > DOCUMENT_BYTES:
                        raise _Unusable(f"its answer has more than {DOCUMENT_BYTES:,} bytes")
                return bytes(document)
        except aiohttp.ClientConnectorCertificateError:
            raise _Unusable("its certificate is not trusted; set SSL_CERT_FILE to its CA") from None
        except (aiohttp.ClientError, OSError) as error:
            # Its message may quote the address, and that may hold a secret.
            raise _Unreachable(type(error).__name__) from None


def _parse(document: bytes) -> list[jwt.PyJWK]:
    try:
        entries = list(json.loads(document)["keys"])
    except (ValueError, TypeError, KeyError, RecursionError):
        problem = "its answer is not a key set; use the jwks_uri of the issuer's OpenID settings"
        raise _Unusable(problem) from None
    keys = [key for entry in entries if isinstance(entry, dict) for key in _signing_keys(entry)]
    if not keys:
        raise _Unusable(f"it has no public key for any of {', '.join(ALGORITHMS)}")
    return keys


def _signing_keys(entry: dict[str, Any]) -> Iterator[jwt.PyJWK]:
    """One for each algorithm that the key may be used with."""
    is_private = "d" in entry
    if entry.get("use", "sig") != "sig" or is_private:
        return
    for algorithm in _RSA if entry.get("kty") == "RSA" and "alg" not in entry else [None]:
        with contextlib.suppress(jwt.PyJWTError, KeyError, TypeError, ValueError):
            if (key := jwt.PyJWK(entry, algorithm)).algorithm_name in ALGORITHMS:
                yield key
