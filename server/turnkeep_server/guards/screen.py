"""Asks guards for their verdicts. Anything but a clear answer blocks."""

import time
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import msgspec
import structlog

from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep.guards import Ask, Block, Call
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.text import mended
from turnkeep_server.core.log import traces
from turnkeep_server.core.rules.configs.agents import Agents, Stage
from turnkeep_server.core.rules.guarding import INPUT, TOOL_CALL
from turnkeep_server.stored.v1.record_pb2 import TraceContext
from turnkeep_server.telemetry import conventions as names
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.telemetry.spans import Span
from turnkeep_server.tools.python.hooks import Failed, Hook

log = structlog.get_logger()

_ALLOWED, _REPLACED = v1.GUARD_OUTCOME_ALLOWED, v1.GUARD_OUTCOME_REPLACED
_ASKED, _BLOCKED, _FAILED = (
    v1.GUARD_OUTCOME_ASKED,
    v1.GUARD_OUTCOME_BLOCKED,
    v1.GUARD_OUTCOME_FAILED,
)


class Blocked(Exception):
    """Its message is the guard's own reason, and never an inner error."""

    def __init__(self, verdict: v1.GuardVerdict) -> None:
        self.has_failed = verdict.outcome == _FAILED
        self.part = verdict.part
        unsaid = "it could not be checked" if self.has_failed else "no reason was given"
        super().__init__(verdict.reason or unsaid)

    def as_refusal(self, what: str) -> Refusal:
        text = f"{what} was blocked: {self}"
        return Refusal(v1.ERROR_REASON_GUARD_BLOCKED, text, field=self.part)


@dataclass(frozen=True)
class Guards:
    _agents: Callable[[], Agents]
    hooks: Mapping[str, Hook]  # By section.
    telemetry: Telemetry | None

    @property
    def agents(self) -> Agents:
        return self._agents()


@dataclass
class Screen:
    """One occasion for guards, such as a message or a reply. It gathers their verdicts."""

    guards: Guards
    agent_ids: Collection[str]
    context: ToolContext
    trace: TraceContext | None
    verdicts: list[v1.GuardVerdict] = field(default_factory=list)

    @property
    def agents(self) -> Agents:
        return self.guards.agents

    def binding(self, stage: Stage) -> list[str]:
        return self.agents.guards_of(self.agent_ids, stage)

    def for_call(self, call_id: str, more_agents: Collection[str] = ()) -> "Screen":
        """Its verdicts join this one's."""
        context = replace(self.context, call_id=call_id)
        return replace(self, context=context, agent_ids={*self.agent_ids, *more_agents})

    async def text(
        self, stage: Stage, text: str, part: str = "", *, is_arguments: bool = False
    ) -> str:
        """The text as the last guard left it. Raises `Blocked`."""
        for name in self.binding(stage) if text else ():
            verdict = v1.GuardVerdict(guard=name, stage=stage, part=part)
            answer = await self._ask(verdict, text, is_arguments)
            text = mended(answer) if isinstance(answer, str) else text
        return text

    async def call(self, call: Call) -> str:
        """Why the call needs an approval, or nothing if it needs none. Raises `Blocked`."""
        reason = ""
        for name in self.binding(TOOL_CALL):
            verdict = v1.GuardVerdict(guard=name, stage=TOOL_CALL)
            if isinstance(await self._ask(verdict, call), Ask):
                reason = reason or verdict.reason or "a guard asks for it"
        return reason

    async def _ask(
        self, verdict: v1.GuardVerdict, subject: str | Call, is_arguments: bool = False
    ) -> object:
        hook, start = self.guards.hooks[f"guards.{verdict.guard}"], time.time_ns() // 1000
        answer = await hook.call(self.context, subject)
        verdict.outcome, reason = _judged(answer, subject, verdict.stage)
        if is_arguments and verdict.outcome == _REPLACED and not is_object(mended(str(answer))):
            verdict.outcome, reason = _FAILED, "it rewrote a call's arguments, and not as JSON"
        if verdict.outcome == _FAILED:
            hook.log("a guard failed, and so blocks", reason, self.context)
        else:
            verdict.reason = mended(reason[: limits.GUARD_REASON_CHARACTERS])
        verdict.tool_call_id = self.context.call_id
        self.verdicts.append(verdict)
        self._trace(verdict, start)
        if verdict.outcome == _BLOCKED:
            log.info("a guard blocked", guard=verdict.guard, session_id=self.context.session_id)
        if verdict.outcome in (_BLOCKED, _FAILED):
            raise Blocked(verdict)
        return answer

    def _trace(self, verdict: v1.GuardVerdict, start: int) -> None:
        """The span never holds what was checked, which may be just what must not be kept."""
        tracer = self.guards.telemetry and self.guards.telemetry.tracer
        if not tracer or self.trace is None or not self.trace.sampled:
            return
        stage, outcome = v1.GuardStage.Name(verdict.stage), v1.GuardOutcome.Name(verdict.outcome)
        attributes: names.Attributes = {
            names.CONVERSATION: self.context.session_id,
            names.GUARD_NAME: verdict.guard,
            names.GUARD_STAGE: stage.removeprefix("GUARD_STAGE_").lower(),
            names.OUTCOME: outcome.removeprefix("GUARD_OUTCOME_").lower(),
        }
        if verdict.tool_call_id:
            attributes[names.TOOL_CALL_ID] = verdict.tool_call_id
        own, name = (
            traces.beside(self.trace, tracer.new_span_id()),
            f"{names.GUARD} {verdict.guard}",
        )
        span = Span(name, own, self.trace.span_id, start, time.time_ns() // 1000, attributes)
        span.error = "GUARD_FAILED" if verdict.outcome == _FAILED else ""
        tracer.emit(span)


def _judged(
    answer: object, subject: str | Call, stage: Stage
) -> tuple[v1.GuardOutcome.ValueType, str]:
    """The outcome and its reason, which for a failure is for the log alone."""
    match answer:
        case None:
            return _ALLOWED, ""
        case Failed(error):
            return _FAILED, "".join(traceback.format_exception(error))
        case Block(str(reason)):
            return _BLOCKED, reason
        case Ask(str(reason)) if stage == TOOL_CALL:
            return _ASKED, reason
        case str() if isinstance(subject, str):
            if len(answer) > max(len(subject), limits.GUARD_TEXT_CHARACTERS):
                return _FAILED, "the text that it returned is too long"
            if stage == INPUT and not answer.strip():
                return _BLOCKED, "nothing of it was left"
            return _ALLOWED if answer == subject else _REPLACED, ""
    third = "Ask(reason)" if stage == TOOL_CALL else "a string"
    return _FAILED, f"it returned a {type(answer).__name__}, not None, Block(reason) or {third}"


def is_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (ValueError, RecursionError):
        return False
