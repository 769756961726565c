"""One call to a hosted model, over HTTP."""

import asyncio
import contextlib
import dataclasses
import email.utils
import io
import math
import re
import time
from collections.abc import Callable, Coroutine, Mapping

import aiohttp
import msgspec

from turnkeep import v1
from turnkeep_server.core.log.replies import Reply
from turnkeep_server.models.allowance import Allowance, current_allowance
from turnkeep_server.models.merging import Merger
from turnkeep_server.models.model import Draft, ModelError, Prompt
from turnkeep_server.models.provider import Provider
from turnkeep_server.models.wire import failures, history
from turnkeep_server.models.wire.format import Json, Target
from turnkeep_server.models.wire.stream import ReplyStream

_MESSAGE_CHARACTERS = 1000
_CONNECT_SECONDS = 30
_LINGER_SECONDS = 0.25
_LARGEST_SINGLE_WRITE = 1 << 20
_ABOUT_THE_SCHEMA = re.compile(r"schema|format|mime|grammar|output_config", re.IGNORECASE)
_ABOUT_A_SIGNATURE = re.compile(r"signature|encrypted|thinking`? block", re.IGNORECASE)
_CAUSES = (
    (aiohttp.ServerTimeoutError, f"no connection within {_CONNECT_SECONDS} s"),
    (aiohttp.ClientConnectorDNSError, "its host name is unknown"),
    (aiohttp.ClientConnectorCertificateError, "its certificate is not trusted"),
    (aiohttp.ClientSSLError, "the TLS handshake failed"),
    (aiohttp.ClientProxyConnectionError, "the proxy takes no connection"),
    (aiohttp.ClientHttpProxyError, "the proxy refused the call"),
    (aiohttp.ClientConnectorError, "it takes no connection"),
    (aiohttp.ClientResponseError, "its answer is not HTTP"),
    (Exception, "the connection broke"),
)


class Connections:
    """The pool that all providers share. It has no limit: the server bounds its running turns."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self.merger = Merger()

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


class HostedModel:
    def __init__(self, full_name: str, provider: Provider, connections: Connections) -> None:
        name = full_name.partition(":")[2]
        self.name = full_name
        self._target = Target(full_name, name, provider.base_url.host or "")
        self._url = provider.url(name)
        self._provider = provider
        self._connections = connections

    async def attempt(self, prompt: Prompt, draft: Draft, alive: Callable[[], None]) -> Reply:
        if allowance := current_allowance.get():
            allowance.holds_body(True)
        try:
            async with await self._open(prompt) as response:
                alive()
                if allowance:
                    allowance.holds_body(False)
                stream = ReplyStream(self._provider.format, draft)
                await _read(response, stream, alive, self._connections.merger, allowance)
            return stream.finish(self.name, prompt.tools)
        except ModelError as error:
            failure = self._for_callers(error, prompt)
        except (aiohttp.ClientError, OSError) as error:
            failure = self._for_callers(_unreachable(error), prompt)
        finally:
            if allowance:
                allowance.reply_ended()
        try:
            raise failure  # Out here, so that no unredacted error is chained to it.
        finally:
            del failure  # Or a cycle through this frame would keep the reply alive.

    async def _open(self, prompt: Prompt) -> aiohttp.ClientResponse:
        body = self._body(prompt)
        while True:
            try:
                return await self._post(body)
            except ModelError as error:
                if error.reason != v1.ERROR_REASON_PROVIDER_REJECTED:
                    raise
                prompt = _without_what_was_refused(prompt, str(error))
                refused, body = body, self._body(prompt)
                if body == refused:
                    raise

    def _body(self, prompt: Prompt) -> bytes:
        config = self._provider.config
        body = _merged(self._provider.format.body(self._target, prompt), config.extra_body)
        for path in config.omit_body:
            body = _without(body, path)
        return msgspec.json.encode(body)

    async def _post(self, body: bytes) -> aiohttp.ClientResponse:
        try:
            response = await self._send(body)
        except (
            aiohttp.ClientOSError,
            aiohttp.ClientConnectionResetError,
            aiohttp.ServerDisconnectedError,
        ) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                raise
            # A pooled connection may have been closed by its server, which calls for no back-off.
            response = await self._send(body)
        if response.status < 300:
            return response
        async with response:
            raise await _refusal(response)

    async def _send(self, body: bytes) -> aiohttp.ClientResponse:
        return await self._connections.session().post(
            self._url,
            data=body if len(body) <= _LARGEST_SINGLE_WRITE else io.BytesIO(body),
            headers=self._provider.headers,
            proxy=self._provider.proxy,
            allow_redirects=False,  # A redirect would carry the key to another host.
        )

    def _for_callers(self, error: ModelError, prompt: Prompt) -> ModelError:
        reason, retryable = error.reason, error.retryable
        said = self._provider.redact(str(error))
        if len(said) > _MESSAGE_CHARACTERS:
            said = said[:_MESSAGE_CHARACTERS] + "…"
        said = " ".join("".join(c if c.isprintable() else " " for c in said).split())
        if reason == v1.ERROR_REASON_PROVIDER_AUTHENTICATION:
            said += f" (check {self._provider.key_variable} on the server)"
        if reason == v1.ERROR_REASON_ATTACHMENT_REJECTED and not any(
            map(history.binary_media, prompt.messages)
        ):
            reason = (
                v1.ERROR_REASON_PROVIDER_UNAVAILABLE
                if retryable
                else v1.ERROR_REASON_PROVIDER_REJECTED
            )
        elif reason == v1.ERROR_REASON_ATTACHMENT_REJECTED:
            retryable = False
        message = f"{self.name} {said}"
        detail = self._provider.redact(error.detail)
        return ModelError(
            reason, message, retryable=retryable, retry_after=error.retry_after, detail=detail
        )


def _without_what_was_refused(prompt: Prompt, complaint: str) -> Prompt:
    """Leaves out the parts of a prompt that a call can do without, if the complaint names them."""
    if _ABOUT_A_SIGNATURE.search(complaint):
        # Signatures can lapse, as with a new account. That must not end the session for good.
        unsigned = [
            dataclasses.replace(message, native=b"", encoded={}) if message.native else message
            for message in prompt.messages
        ]
        prompt = dataclasses.replace(prompt, messages=unsigned)
    if _ABOUT_THE_SCHEMA.search(complaint):
        # Each model takes its own subset of JSON Schema. The server checks the answer anyway.
        prompt = dataclasses.replace(prompt, output_schema_json="")
    return prompt


async def _read(
    response: aiohttp.ClientResponse,
    stream: ReplyStream,
    alive: Callable[[], None],
    merger: Merger,
    allowance: Allowance | None,
) -> None:
    content = response.content
    connection = response.connection
    # Whether a broken connection cut the reply short is for the stream to say.
    with contextlib.suppress(aiohttp.ClientError, OSError):
        while not stream.closed and (chunk := await content.readany()):
            alive()
            is_first = not stream.has_begun
            stream.feed(chunk)
            if allowance and stream.is_long:
                await _with_signs_of_life(allowance.room_for_long_reply(), alive)
                allowance = None
            if is_first and stream.has_begun:
                await asyncio.sleep(0)  # Readers get the first text before anything else is done.
            if stream.has_begun and connection is not None and connection.transport is not None:
                assert connection.protocol is not None
                merger.merge_next(connection.transport, connection.protocol)
        if not content.is_eof():
            # The body's end lets the connection be used again, but is not worth a long wait.
            async with asyncio.timeout(_LINGER_SECONDS):
                await content.wait_eof()


async def _with_signs_of_life(wait: Coroutine[None, None, None], alive: Callable[[], None]) -> None:
    """A provider is not silent while it is we who have stopped reading."""

    async def keep_alive() -> None:
        while True:
            await asyncio.sleep(_LINGER_SECONDS)
            alive()

    keeping = asyncio.create_task(keep_alive())
    try:
        await wait
    finally:
        keeping.cancel()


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
    return failures.reported(error, response.status, _retry_after(response.headers))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[header]) / per_second):
                return max(seconds, 0)
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        moment = email.utils.parsedate_to_datetime(headers["retry-after"])
        return max(moment.timestamp() - time.time(), 0)
    return None


def _unreachable(error: Exception) -> ModelError:
    """The error's own words name the provider's host, so they are for the operator."""
    cause = next(text for kind, text in _CAUSES if isinstance(error, kind))
    failure = failures.unavailable(f"could not be reached: {cause}")
    failure.retryable = not isinstance(error, aiohttp.ClientConnectorCertificateError)
    # A response error's own text holds the whole URL, which may hold a key.
    failure.detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return failure


def _merged(body: Json, extra: Json) -> Json:
    merged = dict(body)
    for key, value in extra.items():
        ours = body.get(key)
        both_tables = isinstance(ours, dict) and isinstance(value, dict)
        merged[key] = _merged(body[key], value) if both_tables else value
    return merged


def _without(body: Json, path: str) -> Json:
    key, _, rest = path.partition(".")
    if not rest:
        return {name: value for name, value in body.items() if name != key}
    return {**body, key: _without(body[key], rest)} if isinstance(body.get(key), dict) else body
