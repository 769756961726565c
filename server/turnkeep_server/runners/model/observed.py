"""Wraps a model, to report each call to it: a `chat` span, and its time, tokens and cost."""

import time

from turnkeep_server.core.log import traces
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.guards.replies import ReplyGuards
from turnkeep_server.models.model import Draft, Model, ModelError, Postponed, Prompt
from turnkeep_server.telemetry import content
from turnkeep_server.telemetry import conventions as names
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.telemetry.spans import Moment, Span

MOMENTS_KEPT = 32


class ObservedModel:
    def __init__(
        self,
        model: Model,
        name: str,
        session: SessionState,
        to: Telemetry,
        guards: ReplyGuards | None,
    ) -> None:
        self._guards = guards
        self._model = model
        self._name = name
        self._session_id, self._user_id = session.id, session.origin.user_id
        self._parent = traces.of_turn(session.active) if session.active else None
        self._to = to

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        call, metrics = _Call(draft, self._name, self._to), self._to.metrics
        outcome: Reply | BaseException
        try:
            outcome = reply = await self._model.reply(prompt, call)
        except BaseException as error:
            outcome = error
            if metrics is not None and isinstance(error, ModelError) and _was_sent(error):
                metrics.model_failed(self._name, names.error_type(error.reason), call.seconds())
            raise
        else:
            if metrics is not None:
                metrics.model_replied(self._name, reply.usage, call.seconds(), call.first_chunk)
            return reply
        finally:
            self._trace(prompt, call, outcome)
            del outcome  # An error's traceback would keep this frame, and so the prompt, alive.

    def _trace(self, prompt: Prompt, call: "_Call", outcome: Reply | BaseException) -> None:
        tracer, parent = self._to.tracer, self._parent
        if tracer is None or parent is None or not parent.sampled or not _was_sent(outcome):
            return
        provider, model = names.provider_and_model(self._name)
        optional = {
            names.USER: self._user_id or None,
            names.TEMPERATURE: prompt.temperature,
            names.MAX_TOKENS: prompt.max_output_tokens,
            names.TIME_TO_FIRST_CHUNK: call.first_chunk,
            names.RETRIES: call.retries or None,
            names.WAITED: call.attempt_began - call.began or None,
        }
        attributes: names.Attributes = {
            names.OPERATION: names.CHAT,
            names.PROVIDER: provider,
            names.MODEL: model,
            names.STREAM: True,
            names.CONVERSATION: self._session_id,
        }
        attributes |= {name: value for name, value in optional.items() if value is not None}
        own = traces.beside(parent, tracer.new_span_id())
        name = f"{names.CHAT} {model}"
        span = Span(name, own, parent.span_id, call.start, call.now(), attributes, "CLIENT")
        span.moments = call.moments
        if isinstance(outcome, Reply):
            attributes |= names.usage(outcome.usage)
            attributes[names.FINISH_REASONS] = (names.finish_reason(outcome.stop_reason),)
        elif isinstance(outcome, ModelError):
            span.error, span.why = names.error_type(outcome.reason), str(outcome)
        elif isinstance(outcome, Exception):
            span.error = "INTERNAL"
        else:
            attributes[names.OUTCOME] = "cancelled"
        if tracer.captures_content:
            attributes[names.INPUT_MESSAGES] = content.input_messages(prompt.messages)
            if prompt.system:
                attributes[names.SYSTEM_INSTRUCTIONS] = content.system_instructions(prompt.system)
            # Guards have yet to see the reply, and may block it.
            if isinstance(outcome, Reply) and not (self._guards and self._guards.holds(outcome)):
                attributes[names.OUTPUT_MESSAGES] = content.output_messages(outcome)
        tracer.emit(span)


def _was_sent(outcome: Reply | BaseException) -> bool:
    return not isinstance(outcome, Postponed) or outcome.was_sent


class _Call:
    """Stands before the real draft, and so sees the first token, and each wait and retry."""

    def __init__(self, draft: Draft, model: str, to: Telemetry) -> None:
        self._draft = draft
        self._model = model
        self._metrics = to.metrics
        self.start = time.time_ns() // 1000
        self.began = self.attempt_began = time.monotonic()
        self.first_chunk: float | None = None
        self.retries = 0
        self.moments: list[Moment] = []

    def seconds(self) -> float:
        return time.monotonic() - self.began

    def now(self) -> int:
        return self.start + int(self.seconds() * 1e6)

    def add_text(self, text: str) -> None:
        if self.first_chunk is None:
            self.first_chunk = time.monotonic() - self.attempt_began
        self._draft.add_text(text)

    def add_reasoning(self, text: str) -> None:
        if self.first_chunk is None:
            self.first_chunk = time.monotonic() - self.attempt_began
        self._draft.add_reasoning(text)

    def add_arguments(self, index: int, name: str, text: str) -> None:
        self._draft.add_arguments(index, name, text)

    async def restart(self, reason: str) -> None:
        self.retries += 1
        self._note(names.RETRY)
        if self._metrics is not None:
            self._metrics.model_retried(self._model)
        await self._draft.restart(reason)
        self.attempt_began, self.first_chunk = time.monotonic(), None

    async def waiting(self, reason: str) -> None:
        if reason:
            self._note(reason)
        await self._draft.waiting(reason)
        self.attempt_began = time.monotonic()

    def _note(self, what: str) -> None:
        if len(self.moments) < MOMENTS_KEPT:
            self.moments.append(Moment(what, self.now()))
