"""The way to one webhook's URL."""

import asyncio
import io
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp
from yarl import URL

from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.http_failures import cause_of, retry_after
from turnkeep_server.base.proxies import proxy_for
from turnkeep_server.config.access import as_list
from turnkeep_server.config.webhooks import WebhookConfig
from turnkeep_server.delivery.signing import key_from, signed_headers


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str  # Owners see it, so it names no host and quotes no reply.
    retry_after: float | None = None
    is_final: bool = False


class Receiver:
    def __init__(self, name: str, settings: WebhookConfig, environ: Mapping[str, str]) -> None:
        """Raises `SetupError`. No message shows the URL, which may hold a key."""
        self.name, self.settings = name, settings
        self._keys = [
            key
            for variable in as_list(settings.secret_env)
            for key in _keys_in(variable, environ, f"webhooks.{name}.secret_env")
        ]
        try:
            self._url = URL(settings.url)
            self._proxy = proxy_for(self._url, environ)
        except ValueError:
            raise SetupError(f"webhooks.{name}.url: it, or the proxy's, is malformed") from None
        self._session: aiohttp.ClientSession | None = None

    async def post(self, delivery_id: str, body: bytes) -> Failure | None:
        """The status decides. The reply's body is never read, so it can be of any size."""
        headers = signed_headers(self._keys, delivery_id, int(time.time()), body)
        try:
            async with (
                asyncio.timeout(self.settings.timeout),
                self._connections().post(
                    self._url,
                    data=io.BytesIO(body),
                    headers=headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                ) as response,
            ):
                return _failure_in(response)
        except TimeoutError:
            return Failure(f"no answer within {self.settings.timeout:g} s")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Failure(cause_of(error))

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _connections(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers={"content-type": "application/json", "user-agent": "turnkeep"},
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None),
                auto_decompress=False,
            )
        return self._session


def _keys_in(variable: str, environ: Mapping[str, str], key: str) -> list[bytes]:
    if not (secrets := environ.get(variable, "").split()):
        raise SetupError(f"{key}: the variable {variable} is not set")
    try:
        return [key_from(secret) for secret in secrets]
    except ValueError as error:
        advice = 'make one with: echo "whsec_$(openssl rand -base64 32)"'
        raise SetupError(f"{key}: the secret in {variable} {error}; {advice}") from None


def _failure_in(response: aiohttp.ClientResponse) -> Failure | None:
    status = response.status
    if 200 <= status < 300:
        return None
    redirect = ", a redirect, which is not followed" if 300 <= status < 400 else ""
    cause = f"it answered {status}{redirect}"
    return Failure(cause, retry_after(response.headers), is_final=status == HTTPStatus.GONE)
