"""Log lines, spans and metrics for what each commit ends.

A turn may wait for days and end on another replica. So nothing is kept open for it: the server
whose commit ends a turn or a tool call reports the whole of it, from what the log says.
"""

import functools

import structlog

from turnkeep import v1
from turnkeep_server.base.limits import SECOND
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.state import UNDER_WAY, OpenCall, SessionState, Turn
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.summaries.tallies import QUEUED, WAITING
from turnkeep_server.engine.commits import Committed
from turnkeep_server.engine.leases import Leases
from turnkeep_server.store.store import Store
from turnkeep_server.telemetry import content
from turnkeep_server.telemetry import conventions as names
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.telemetry.spans import Span

log = structlog.get_logger()


class Observer:
    def __init__(self, telemetry: Telemetry | None) -> None:
        self._tracer = telemetry.tracer if telemetry else None
        self._metrics = telemetry.metrics if telemetry else None

    async def watch(self, store: Store, leases: Leases) -> None:
        """Reports the gauges, until it is cancelled."""
        if (metrics := self._metrics) is None:
            return

        async def running() -> int:
            return len(leases.held)

        tally = functools.partial(store.tally, owner=None)
        metrics.gauge_turns("running", "On this server", running)
        metrics.gauge_turns("queued", "Not yet started, on all servers", lambda: tally(QUEUED))
        metrics.gauge_turns("waiting", "For their callers, on all servers", lambda: tally(WAITING))
        await metrics.watch_event_loop()

    def committed(self, committed: Committed) -> None:
        change, seconds = committed.change, committed.seconds
        try:
            if change.taken_over is not None:
                self._took_over(change, *change.taken_over)
            if self._metrics is not None:
                self._metrics.committed(seconds)
            if self._tracer is not None:
                for settled in change.settled:
                    self._call_ended(change.now, *settled)
            for turn, result in change.ended.values():
                self._turn_ended(change, turn, result)
        except Exception:  # The commit stands, and the work that it starts must go on.
            log.exception("could not report a commit", session_id=change.tree.root_id)

    def _took_over(self, change: Change, turn: Turn, crashed: bool) -> None:
        cause, session_id = "crash" if crashed else "handover", change.tree.root_id
        say = log.warning if crashed else log.info
        say("took over a turn", **log_ids(session_id, turn), cause=cause)
        if self._metrics is not None:
            self._metrics.took_over(cause)
        if self._tracer is not None and (parent := traces.of_turn(turn)):
            own, now = traces.beside(parent, self._tracer.new_span_id()), change.now
            attributes: names.Attributes = {names.CONVERSATION: session_id, names.CAUSE: cause}
            self._tracer.emit(Span(names.TAKEOVER, own, parent.span_id, now, now, attributes))

    def _turn_ended(self, change: Change, turn: Turn, result: v1.AgentResult) -> None:
        error = ""
        if result.state == v1.AGENT_STATE_FAILED:
            error = names.error_type(result.error.reason)
            why = content.clipped(result.error.message)
            log.warning("a turn failed", **log_ids(result.session_id, turn), reason=error, why=why)
        if self._metrics is None and self._tracer is None:
            return
        outcome = v1.AgentState.Name(result.state).removeprefix("AGENT_STATE_").lower()
        now = change.now
        began = now if turn.delay else turn.admit_time  # It was withdrawn before its time.
        if self._metrics is not None and result.session_id == change.tree.root_id:
            self._metrics.turn_ended(outcome, error, (now - began) / SECOND)
        if self._metrics is not None and turn.is_consult and turn.ran_with is not None:
            self._metrics.cli_answered(turn.ran_with.backend, result.usage)
        if self._tracer is None or turn.trace is None or not (own := traces.of_turn(turn)):
            return
        session = change.session(result.session_id)
        config = turn.ran_with or turn.config or session.requested_config
        attributes: names.Attributes = {
            **names.usage(result.usage),
            names.OPERATION: names.INVOKE_AGENT,
            names.CONVERSATION: session.id,
            names.TURN_ID: turn.id,
            names.OWNER: session.origin.owner,
            names.OUTCOME: outcome,
            names.WAITED: max((turn.start_time or now) - began, 0) / SECOND,
        }
        agent = config.agent_id or config.backend
        provider, model = names.provider_and_model(config.model)
        if config.backend:
            provider, model = config.backend, config.model
        known = {names.AGENT: agent, names.PROVIDER: provider, names.MODEL: model}
        known[names.USER] = session.origin.user_id
        attributes |= {name: value for name, value in known.items() if value}
        name = f"{names.INVOKE_AGENT} {agent}".rstrip()
        span = Span(name, own, turn.trace.span_id, began, now, attributes)
        span.error, span.why = error, result.error.message
        self._tracer.emit(span)

    def _call_ended(
        self, now: int, session: SessionState, turn: Turn, was: OpenCall, result: v1.ToolResult
    ) -> None:
        own, parent = traces.of_call(turn, was.call.id), traces.of_turn(turn)
        if self._tracer is None or own is None or parent is None:
            return
        outcome = v1.ToolOutcome.Name(result.outcome).removeprefix("TOOL_OUTCOME_")
        began = was.since if was.phase in UNDER_WAY else now
        attributes: names.Attributes = {
            names.OPERATION: names.EXECUTE_TOOL,
            names.CONVERSATION: session.id,
            names.TOOL: was.call.name,
            names.TOOL_CALL_ID: was.call.id,
            names.OUTCOME: outcome.lower(),
            names.WAITED: max(began - was.ask_time, 0) / SECOND,
        }
        if session.origin.user_id:
            attributes[names.USER] = session.origin.user_id
        if was.worker_id:
            attributes[names.WORKER] = was.worker_id
        if was.starts > 1:
            attributes[names.RETRIES] = was.starts - 1
        if self._tracer.captures_content:
            attributes[names.TOOL_ARGUMENTS] = content.clipped(was.call.arguments_json)
            attributes[names.TOOL_RESULT] = content.clipped(result.content)
        name = f"{names.EXECUTE_TOOL} {was.call.name}"
        span = Span(name, own, parent.span_id, was.ask_time, now, attributes)
        if result.is_error:
            span.error = "TOOL_ERROR" if result.outcome == v1.TOOL_OUTCOME_RETURNED else outcome
            span.why = result.content
        self._tracer.emit(span)


def log_ids(session_id: str, turn: Turn) -> dict[str, str]:
    return {"session_id": session_id, "turn_id": turn.id, **traces.log_id(turn.trace)}
