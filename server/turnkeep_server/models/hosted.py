"""One call to a hosted model: its request, its reply, and what callers are told of a failure."""

import asyncio
import contextlib
import dataclasses
import re
from collections.abc import Callable, Coroutine

import aiohttp

from turnkeep import v1
from turnkeep_server.core.log.replies import Reply
from turnkeep_server.models.memory_claim import MemoryClaim, current_claim
from turnkeep_server.models.merging import Merger
from turnkeep_server.models.model import Draft, ModelError, Prompt
from turnkeep_server.models.provider import Provider
from turnkeep_server.models.transport import Connections, Transport, unreachable
from turnkeep_server.models.wire import history
from turnkeep_server.models.wire.format import Json, Target
from turnkeep_server.models.wire.stream import ReplyStream

_MESSAGE_CHARACTERS = 1000
_LINGER_SECONDS = 0.25
_ABOUT_THE_SCHEMA = re.compile(r"schema|format|mime|grammar|output_config", re.IGNORECASE)
_ABOUT_A_SIGNATURE = re.compile(r"signature|encrypted|thinking`? block", re.IGNORECASE)


class HostedModel:
    def __init__(self, full_name: str, provider: Provider, connections: Connections) -> None:
        name = full_name.partition(":")[2]
        self.name = full_name
        self._target = Target(full_name, name, provider.base_url.host or "")
        self._transport = Transport(provider, name, connections)
        self._provider = provider
        self._connections = connections

    async def attempt(self, prompt: Prompt, draft: Draft, alive: Callable[[], None]) -> Reply:
        if claim := current_claim.get():
            claim.holds_body(True)
        try:
            async with await self._open(prompt, alive) as response:
                if claim:
                    claim.holds_body(False)
                stream = ReplyStream(self._provider.format, draft)
                await _read(response, stream, alive, self._connections.merger, claim)
            return stream.finish(self.name, prompt.tools)
        except ModelError as error:
            failure = self._for_callers(error, prompt)
        except (aiohttp.ClientError, OSError) as error:
            failure = self._for_callers(unreachable(error), prompt)
        finally:
            if claim:
                claim.reply_ended()
        try:
            raise failure  # Out here, so that no unredacted error is chained to it.
        finally:
            del failure  # Or a cycle through this frame would keep the reply alive.

    async def _open(self, prompt: Prompt, alive: Callable[[], None]) -> aiohttp.ClientResponse:
        body = self._body(prompt)
        while True:
            try:
                return await self._transport.post(body, alive)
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
        return self._transport.encode(body)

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
    claim: MemoryClaim | None,
) -> None:
    content = response.content
    connection = response.connection
    # Whether a broken connection cut the reply short is for the stream to say.
    with contextlib.suppress(aiohttp.ClientError, OSError):
        while not stream.closed and (chunk := await content.readany()):
            alive()
            is_first = not stream.has_begun
            stream.feed(chunk)
            if claim and stream.is_long:
                await _with_signs_of_life(claim.room_for_long_reply(), alive)
                claim = None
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
