"""Making sessions, and letting messages into them."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.log.ledger import Ledger
from turnkeep_server.core.log.records import set_time
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules import consults, endings, guarding, questions, replays
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Admission, Chain, Origin, TraceContext


@dataclass(slots=True)
class Incoming:
    """A message whose fields have been checked."""

    turn_id: str  # Used if it starts a turn.
    text: str
    attachments: Sequence[v1.Attachment] = ()
    config: v1.AgentConfig | None = None
    context_json: str = ""
    on_busy: v1.OnBusy.ValueType = v1.ON_BUSY_UNSPECIFIED
    attempt: v1.Attempt | None = None
    chain: Chain | None = None
    sender: str = ""  # For a message from a peer, the call that sent it.
    trace: TraceContext | None = None
    merge_config: bool = False
    part: v1.AgentConfig | None = None  # As it was sent, once `config` has been merged.
    priority: v1.Priority.ValueType = v1.PRIORITY_UNSPECIFIED
    retry_of: str = ""  # The turn that it goes on from.
    origin: v1.MessageOrigin.ValueType = v1.MESSAGE_ORIGIN_UNSPECIFIED
    start_time: int = 0
    from_user: bool = False
    instructions: str = ""


def create_session(change: Change, session: SessionState, origin: Origin) -> None:
    event = v1.Event()
    event.session_created.config.CopyFrom(change.agents.resolve(origin.config))
    change.emit(session, "", event, origin=origin)


def admit(change: Change, session: SessionState, message: Incoming) -> str:
    """Records the message, and returns the id of the turn that it starts or joins."""
    replays.check_not_replay(session, "takes no message")
    if session.stopped:
        text = "the session is stopped and takes no more messages; start a new session"
        raise Refusal(v1.ERROR_REASON_SESSION_STOPPED, text)
    if message.retry_of:
        check_retry(
            change.ledger(session), message.retry_of, bool(message.text or message.attachments)
        )
    _check_backend(change, session, message)
    if change.agents.guards:
        guarding.check_message(change, session, message.config)
    if message.attempt is not None:
        _fence(change, session, message.attempt)
    is_delayed = message.start_time > change.now
    question = _question_answered(session, message)
    joined = session.active if question else _apply_on_busy(change, session, message)
    change.admits = True

    if is_delayed and len(session.delayed) >= limits.DELAYED_TURNS:
        text = f"{len(session.delayed)} delayed turns already wait in this session; withdraw some"
        raise Refusal(v1.ERROR_REASON_QUEUE_FULL, text)
    waiting = len(session.queued) + (session.active.unheard_steers if session.active else 0)
    if waiting >= limits.WAITING_MESSAGES and not (question or is_delayed):
        text = f"{waiting:,} messages already wait in this session; let some finish first"
        raise Refusal(v1.ERROR_REASON_QUEUE_FULL, text, retry_after=1.0)

    # Thousands of these may come due at once, and nobody is waiting for any of them.
    is_timed = is_delayed or message.origin == v1.MESSAGE_ORIGIN_SCHEDULE
    event = v1.Event()
    sent = event.user_message
    sent.text, sent.text_blob_id = change.store_text(session, message.text)
    sent.on_busy, sent.origin, sent.from_user = message.on_busy, message.origin, message.from_user
    sent.priority = message.priority or (v1.PRIORITY_LOW if is_timed else v1.PRIORITY_UNSPECIFIED)
    sent.retry_of_turn_id, sent.instructions = message.retry_of, message.instructions
    if message.attachments:
        sent.attachments.extend(change.store_attachments(session, message.attachments))
    if message.attempt is not None:
        sent.attempt.CopyFrom(message.attempt)
    turn_id = joined.id if joined else message.turn_id
    admission = None if joined else _admission(session, message)
    if question:
        sent.tool_call_id, admission = question.id, Admission(context_json=message.context_json)
    elif is_delayed:
        set_time(sent.start_time, message.start_time)
        admission = Admission(
            config=message.config if message.part is None else message.part,
            merge_config=message.part is not None,
            context_json=message.context_json,
            trace=message.trace,
        )
    change.emit(session, turn_id, event, admission=admission)
    if question:
        given = v1.ToolResult(
            tool_call_id=question.id, content=message.text, attachments=message.attachments
        )
        questions.answer(change, session, question, given)
    return turn_id


def _question_answered(session: SessionState, message: Incoming) -> v1.ToolCall | None:
    """The `ask_user` call that the message answers, if it is an ordinary one from a caller."""
    is_ordinary = message.origin == v1.MESSAGE_ORIGIN_CALLER and not (
        message.start_time or message.retry_of or message.on_busy == v1.ON_BUSY_INTERRUPT
    )
    question = questions.open_question(session) if is_ordinary else None
    if question and message.config is not None and message.config != session.requested_config:
        text = "differs from that of the turn whose question this message answers; leave it unset"
        raise Refusal(v1.ERROR_REASON_STEER_MISMATCH, text, field="config")
    return question


def check_latest(session: SessionState, turn_id: str) -> None:
    if not turn_id:
        return
    ended = session.last_result.turn_id if session.last_result else ""
    if turn_id != (session.open_turns[-1].id if session.open_turns else ended):
        text = "is not the session's latest turn; read what came after it, or fork from it"
        raise Refusal(v1.ERROR_REASON_SESSION_BUSY, text, field="after_turn_id")


def check_retry(ledger: Ledger, turn_id: str, repeats_message: bool) -> None:
    """Only the last turn can go on, but a message that no model has had may come late."""
    span = ledger.turns[turn_id]
    later = (each for each in ledger.turns.values() if each.queued_at > span.queued_at)
    if span.state not in (v1.AGENT_STATE_FAILED, v1.AGENT_STATE_INTERRUPTED):
        why = "has not ended" if not span.last else "did not fail, and was not interrupted"
    elif span.is_retried:
        why = "has been retried already; retry that retry if it failed too"
    elif not repeats_message and any(each.is_heard or not each.last for each in later):
        why = "has later turns, whose model was sent its message; send a new message instead"
    else:
        return
    raise Refusal(v1.ERROR_REASON_TURN_NOT_RETRYABLE, f"{turn_id} {why}")


def _check_backend(change: Change, session: SessionState, message: Incoming) -> None:
    config = session.config
    if not session.has_run and session.queued and (first := session.queued[0].config) is not None:
        config = change.agents.resolve(first)
    if message.config is not None and message.config != session.requested_config:
        before, config = config, change.agents.resolve(message.config)
        if session.has_run or session.queued:
            consults.check_fixed(before, config, has_folder=bool(session.snapshot.id))
        elif config.backend and session.sequence > 1:
            raise consults.unsupported("cannot take over a conversation", "config.backend")
    if config.backend:
        for index, attachment in enumerate(message.attachments):
            if attachment.media_type == "application/pdf":
                raise consults.unsupported(
                    "takes images and text files, but no PDF", f"attachments[{index}]"
                )


def _admission(session: SessionState, message: Incoming) -> Admission | None:
    config = message.config
    # Many callers send the same config with every message, and it need not be stored each time.
    if config == session.requested_config and all(turn.config is None for turn in session.queued):
        config = None
    if config is None and not message.context_json and not (message.chain or message.trace):
        return None
    return Admission(
        config=config, context_json=message.context_json, chain=message.chain, trace=message.trace
    )


def _fence(change: Change, session: SessionState, attempt: v1.Attempt) -> None:
    ledger, generation = change.ledger(session), attempt.dispatch_generation
    dispatch = f"generation {generation} of task {quoted(attempt.task_id)}"
    if ledger.is_aborted(attempt):
        text = f"{dispatch} was aborted; dispatch it again with a higher generation"
        raise Refusal(v1.ERROR_REASON_ATTEMPT_ABORTED, text)
    if generation < (seen := ledger.dispatches.get(attempt.task_id, 0)):
        text = f"{dispatch} is stale: this session has seen generation {seen}"
        raise Refusal(v1.ERROR_REASON_ATTEMPT_STALE, text)
    for turn in session.open_turns:
        older = turn.attempt
        if older and older.task_id == attempt.task_id and older.dispatch_generation < generation:
            endings.interrupt(change, session, turn, f"displaced by {dispatch}")


def _apply_on_busy(change: Change, session: SessionState, message: Incoming) -> Turn | None:
    """Returns the turn that the message joins, if it joins one."""
    active = session.active if session.active and session.active.ending is None else None
    if message.on_busy == v1.ON_BUSY_REJECT and (active or session.queued):
        busy_with = (active or session.queued[0]).id
        text = f"the session is busy with {busy_with}; wait for it, or send with another on_busy"
        raise Refusal(v1.ERROR_REASON_SESSION_BUSY, text)
    if message.on_busy == v1.ON_BUSY_INTERRUPT and session.open_turns:
        endings.displace(change, session, session.open_turns[0])
    elif message.on_busy == v1.ON_BUSY_STEER and active is not None:
        if active.is_consult:
            raise consults.unsupported(
                "cannot be steered; queue the message, or interrupt", "on_busy"
            )
        if message.config is not None and message.config != session.requested_config:
            raise _steer_mismatch("config")
        if message.context_json not in ("", active.context_json):
            raise _steer_mismatch("context_json")
        if active.iteration < session.config.max_iterations:
            return active
    return None


def _steer_mismatch(field: str) -> Refusal:
    text = "differs from that of the turn to be steered; leave it unset, or queue the message"
    return Refusal(v1.ERROR_REASON_STEER_MISMATCH, text, field=field)
