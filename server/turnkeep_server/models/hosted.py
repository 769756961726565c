"""One call to a hosted model: its request, its reply, and what callers are told of a failure."""

import asyncio
import contextlib
import copy
import zlib
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import aiohttp
import structlog

from turnkeep import v1
from turnkeep_server.core.log.conversation.messages import Message
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.models.fitting.options import with_options, without_credentials
from turnkeep_server.models.fitting.prompts import Fitted, changed_settings, fitted
from turnkeep_server.models.memory_claim import MemoryClaim, current_claim
from turnkeep_server.models.model import Draft, ModelError, Prompt, Rebuilt
from turnkeep_server.models.provider import Provider
from turnkeep_server.models.quirks import notes
from turnkeep_server.models.quirks.lessons import Lesson, blames_stored_reasoning, lessons
from turnkeep_server.models.quirks.table import Quirks, quirks_of
from turnkeep_server.models.transport import Connections, Transport, unreachable
from turnkeep_server.models.valve import Valve
from turnkeep_server.models.watchdog import Alive
from turnkeep_server.models.wire import history
from turnkeep_server.models.wire.format import Target
from turnkeep_server.models.wire.stream import ReplyStream
from turnkeep_server.stored.v1.record_pb2 import Sent

_MESSAGE_CHARACTERS = 1000
_LINGER_SECONDS = 0.25
_COMPLAINT_CHARACTERS = 2000
_AMENDMENTS = 10
_AMENDABLE = (v1.ERROR_REASON_PROVIDER_REJECTED, v1.ERROR_REASON_ATTACHMENT_REJECTED)

log = structlog.get_logger()
T = TypeVar("T")


class _Request(NamedTuple):
    prompt: Prompt
    quirks: Quirks
    drops_reasoning: bool = False
    # A paused reply goes on from one or the other.
    so_far: Message | None = None
    continuation: str = ""


@dataclass(slots=True)
class Learnt:
    """What a model takes, as its refusals have shown. That may differ from key to key."""

    quirks: Quirks


class HostedModel:
    def __init__(self, full_name: str, provider: Provider, connections: Connections) -> None:
        name = full_name.partition(":")[2]
        self.name = full_name
        self.provider = provider
        self._listed = quirks_of(full_name, provider.base_url.host or "", provider.format.name)
        self.learnt = Learnt(self._listed)
        self._logged: set[str] = set()
        self._transport = Transport(provider, name, connections)
        self._connections = connections

    def with_key(self, key: str) -> "HostedModel":
        """The same model, for one call with a user's own key. It has learnt nothing yet."""
        twin = copy.copy(self)
        twin.provider, twin.learnt = self.provider.with_key(key), Learnt(self.learnt.quirks)
        twin._transport = Transport(twin.provider, self.name.partition(":")[2], self._connections)
        return twin

    async def rebuilt(self, prompt: Prompt, sent: Sent) -> Rebuilt:
        quirks = notes.noted(sent, self._listed, prompt.output_schema_json)
        request = _Request(prompt, quirks, sent.without_reasoning)
        body, _ = await self._body(request, lambda is_heard=True: None)
        shown = without_credentials(self.provider.redact(body.decode()), self.provider.config)
        return Rebuilt(shown, zlib.crc32(body) == sent.checksum)

    async def attempt(self, prompt: Prompt, draft: Draft, alive: Alive) -> Reply:
        claim = current_claim.get()
        try:
            return await self._reply(prompt, draft, alive, claim)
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

    async def _reply(
        self, prompt: Prompt, draft: Draft, alive: Alive, claim: MemoryClaim | None
    ) -> Reply:
        """Amends the request for as long as a refusal, before the stream or in it, says how."""
        stream = ReplyStream(self.provider.format, draft, prompt)
        request = _Request(prompt, self.learnt.quirks)
        answers: dict[str, Lesson] = {}  # The last that was tried for each complaint.
        for amendments_left in range(_AMENDMENTS, -1, -1):
            try:
                fit, checksum = await self._stream(request, stream, alive, claim)
                break
            except ModelError as error:
                if error.reason not in _AMENDABLE or not amendments_left:
                    raise
                complaint = str(error).partition(": ")[2][:_COMPLAINT_CHARACTERS].lower()
                if claim:
                    claim.holds_body(True)
                if (amended := await self._amended(request, complaint, alive)) is None:
                    raise
                request, answers[complaint] = amended
            await stream.start_again(f"{self.name} refused the request, which has been amended")
        # Every owner shares what is learnt, so it must have worked, and not be one caller's doing.
        if not request.prompt.options_json:
            for lesson in filter(None, answers.values()):
                self.learnt.quirks = self.learnt.quirks.changed(lesson)
                log.info("learnt from a model's refusal", model=self.name, about=list(lesson))
        self._log_changes(request.prompt, fit.prompt)
        reply = stream.reply(self.name, fit.terms)
        reply.sent = Sent(checksum=checksum, without_reasoning=request.drops_reasoning)
        if request.quirks is not self._listed:
            notes.note(reply.sent, request.quirks, self._listed, prompt.output_schema_json)
        return reply

    async def _stream(
        self,
        request: _Request,
        stream: ReplyStream,
        alive: Alive,
        claim: MemoryClaim | None,
    ) -> tuple[Fitted, int]:
        """A provider may pause a long reply. It then takes several requests, read as one.

        Gives the checksum of the first.
        """
        checksum = 0
        while True:
            if claim:
                claim.holds_body(True)
            body, fit = await self._body(request, alive)
            checksum = checksum or zlib.crc32(body)
            async with await self._transport.post(body, alive) as response:
                del body
                if claim:
                    claim.holds_body(False)
                stream.begin(request.quirks)
                await _read(response, stream, alive, claim)
            if (pause := stream.end()) is None:
                return fit, checksum
            so_far = None if pause.token else stream.as_message(self.name)
            request = request._replace(so_far=so_far, continuation=pause.token)

    async def _amended(
        self, request: _Request, complaint: str, alive: Alive
    ) -> tuple[_Request, Lesson] | None:
        """The likeliest amendment that changes what is sent."""
        refused, fit = await self._body(request, alive)
        for amended, lesson in _amendments(request, fit.prompt, complaint):
            if (await self._body(amended, alive))[0] != refused:
                return amended, lesson
        return None

    async def _body(self, request: _Request, alive: Alive) -> tuple[bytes, Fitted]:
        prompt, quirks = request.prompt, request.quirks
        fitting = fitted(prompt, self.name, quirks, request.drops_reasoning)
        may_scale = any(message.attachments for message in prompt.messages)
        fit = await (_with_signs_of_life(fitting, alive) if may_scale else fitting)
        prompt = fit.prompt
        if request.so_far:
            prompt = prompt._replace(messages=[*prompt.messages, request.so_far])
        target = Target(self.name, self.name.partition(":")[2], quirks, request.continuation)
        body = self.provider.format.body(target, prompt)
        body = with_options(body, self.provider.config, prompt.options_json)
        return self._transport.encode(body), fit

    def _log_changes(self, asked: Prompt, sent: Prompt) -> None:
        for setting, outcome in changed_settings(asked, sent):
            if setting not in self._logged:
                self._logged.add(setting)
                event = "a model does not take a setting"
                log.warning(event, model=self.name, setting=setting, outcome=outcome)

    def _for_callers(self, error: ModelError, prompt: Prompt) -> ModelError:
        reason, retryable = error.reason, error.retryable
        said = self.provider.redact(str(error))
        if len(said) > _MESSAGE_CHARACTERS:
            said = said[:_MESSAGE_CHARACTERS] + "…"
        said = " ".join("".join(c if c.isprintable() else " " for c in said).split())
        if reason == v1.ERROR_REASON_PROVIDER_AUTHENTICATION:
            said += f" (check {self.provider.key_variable} on the server)"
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
        detail = self.provider.redact(error.detail)
        return ModelError(
            reason, message, retryable=retryable, retry_after=error.retry_after, detail=detail
        )


def _amendments(
    request: _Request, sent: Prompt, complaint: str
) -> Iterator[tuple[_Request, Lesson]]:
    if blames_stored_reasoning(complaint):
        yield request._replace(drops_reasoning=True), {}
    for lesson in lessons(complaint, sent, request.quirks):
        yield request._replace(quirks=request.quirks.changed(lesson)), lesson


async def _read(
    response: aiohttp.ClientResponse, stream: ReplyStream, alive: Alive, claim: MemoryClaim | None
) -> None:
    content, valve, has_begun = response.content, Valve(response.connection), False
    # Whether a broken connection cut the reply short is for the stream to say.
    with contextlib.suppress(aiohttp.ClientError, OSError):
        try:
            while not stream.closed and (chunk := await content.readany()):
                alive()
                stream.feed(chunk)
                if claim and stream.is_long:
                    await _with_signs_of_life(claim.room_for_long_reply(), alive)
                    claim = None
                if has_begun:
                    valve.shut_if_busy()
                elif stream.has_begun:
                    has_begun = True
                    await asyncio.sleep(0)  # Readers get the first text before all else is done.
        finally:
            valve.remove()
        if not content.is_eof():
            # The body's end lets the connection be used again, but is not worth a long wait.
            async with asyncio.timeout(_LINGER_SECONDS):
                await content.wait_eof()


async def _with_signs_of_life(wait: Coroutine[None, None, T], alive: Alive) -> T:
    """A provider is not silent while it is we who keep it waiting."""

    async def keep_alive() -> None:
        while True:
            await asyncio.sleep(_LINGER_SECONDS)
            alive(is_heard=False)

    keeping = asyncio.create_task(keep_alive())
    try:
        return await wait
    finally:
        keeping.cancel()
