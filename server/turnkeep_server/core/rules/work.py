"""The work that the log says is in flight, and what to record when it comes back or is lost.

An outcome for work that is no longer in flight is ignored, so reporting one twice is harmless.
"""

from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.branches import (
    NEVER,
    TreeView,
    restless_turns,
    time_runs_out,
    wake_time,
)
from turnkeep_server.core.log.conversation.replies import ProviderWait, Reply
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.state import (
    Phase,
    Sessions,
    SessionState,
    Turn,
    active_turns,
    due_time,
    subagent_ids,
    working_turns,
)
from turnkeep_server.core.rules import (
    calls,
    consults,
    endings,
    guarding,
    parking,
    spend,
    workers,
)
from turnkeep_server.core.rules.change import Change, Circumstances, blob_id_of
from turnkeep_server.stored.v1.record_pb2 import OutputCheck, ProviderData, Settlement, Wait


class ModelCall(NamedTuple):
    session_id: str
    turn_id: str
    iteration: int


class ToolRun(NamedTuple):
    session_id: str
    turn_id: str
    call_id: str


class Consult(NamedTuple):
    session_id: str
    turn_id: str


Work = ModelCall | ToolRun | Consult


def in_flight(root: SessionState, sessions: Sessions) -> list[Work]:
    turns = working_turns(root, sessions)
    return [item for session, turn in turns for item in _of_turn(session, turn)]


def of_session(session: SessionState) -> list[Work]:
    """What is in flight in this session alone."""
    found = _of_turn(session, session.active) if session.active else []
    for turn in session.background:
        found += _of_turn(session, turn)
    return found


def _of_turn(session: SessionState, turn: Turn) -> list[Work]:
    if turn.is_parked:
        return []
    if turn.message_id and turn.is_consult:
        return [Consult(session.id, turn.id)]
    if turn.message_id:
        return [ModelCall(session.id, turn.id, turn.iteration)]
    return [ToolRun(session.id, turn.id, call.id) for call in turn.calls_in(Phase.RUNNING)]


def is_turn_at_work(tree: TreeView) -> bool:
    """Whether anything is in flight besides background calls."""
    return bool(tree.branch(tree.root_id).in_flight)


def is_at_work_in_background(root: SessionState) -> bool:
    return any(turn.calls_in(Phase.RUNNING) for turn in root.background)


def next_deadline(tree: TreeView, circumstances: Circumstances) -> int | None:
    root, now = tree.root, circumstances.now
    if root.active and root.active.ending:
        return None
    quiet_until = tree.branch(root.id).quiet_until
    if quiet_until > now and not (root.background or root.delayed):
        return None if quiet_until == NEVER else quiet_until
    times = [
        *map(due_time, root.delayed[:1]),
        *(each.deadline for turn in root.background for each in turn.calls.values()),
        workers.next_lapse(tree, circumstances.heartbeats, circumstances.agents.heartbeat_interval),
    ]
    for session, turn in restless_turns(root, tree, now):
        below = (tree.branch(child_id).quiet_until for child_id in subagent_ids(turn))
        times += [time for time in below if time > now]
        if turn.ending is not None:
            continue
        times.append(time_runs_out(session, turn))
        if wake_time(turn) > now:  # A due one waits for room instead.
            times.append(wake_time(turn))
        times += [each.deadline for each in turn.calls.values()]
    first = min(time for time in times if time is not None)
    return None if first == NEVER else first


def _calling_turn(session: SessionState, message_id: str) -> Turn | None:
    turn = session.active
    is_calling = turn is not None and turn.message_id == message_id and not turn.is_parked
    return turn if is_calling else None


def call_id(message_id: str, index: int) -> str:
    return f"call_{message_id.removeprefix('msg_')}_{index}"


def model_replied(change: Change, session: SessionState, message_id: str, reply: Reply) -> None:
    if (turn := _calling_turn(session, message_id)) is None:
        return
    event = v1.Event()
    message = event.assistant_message
    message.message_id, message.model = message_id, reply.model
    message.stop_reason = reply.stop_reason
    message.usage.CopyFrom(reply.usage)
    message.text, message.text_blob_id = change.store_text(session, reply.text)
    message.reasoning, message.reasoning_blob_id = change.store_text(session, reply.reasoning)
    message.stop_detail = reply.stop_detail[: limits.REASON_BYTES // 4]
    if reply.citations:
        message.citations.extend(map(_bounded, reply.citations[: limits.CITATIONS]))
    room = limits.INLINE_ARGUMENTS_BYTES
    for index, requested in enumerate(reply.calls):
        call = message.tool_calls.add(
            id=call_id(message_id, index),
            name=requested.name[: limits.TOOL_NAME_CHARACTERS],
            approval_reason=requested.approval_reason,
        )
        call.arguments_json, call.arguments_blob_id = change.store_json(
            session, requested.arguments, room
        )
        room -= len(call.arguments_json.encode())
    provider, was_resumed = None, len(reply.bills) > 1
    if reply.native or reply.calls or was_resumed:
        call_ids = [requested.provider_id for requested in reply.calls]
        provider = ProviderData(native=reply.native, call_ids=call_ids, was_resumed=was_resumed)
    output = None
    if reply.output_json or reply.output_problem:
        output = OutputCheck(problem=reply.output_problem)
        output.json, output.blob_id = change.store_json(
            session, reply.output_json, limits.INLINE_FIELD_BYTES
        )
    if reply.sent is not None and reply.offer:
        reply.sent.offer_blob_id = blob_id_of(reply.offer)
        if reply.sent.offer_blob_id != session.offer_blob_id:
            change.store_blob(session, reply.offer)
    guarding.record(change, session, turn.id, reply.verdicts)
    change.emit(
        session,
        turn.id,
        event,
        provider=provider,
        output=output,
        sent=reply.sent,
        input_refused=reply.refuses_input and not reply.calls,
    )
    spend.count(change, turn, reply.usage.cost_micros)
    change.progressed = True
    for call, requested in zip(message.tool_calls or (), reply.calls, strict=True):
        if requested.problem:
            calls.abandon(change, session, turn, turn.calls[call.id], requested.problem)
        elif requested.block:
            text = f"The call was blocked, and did not run: {requested.block}"
            calls.settle_with_error(change, session, turn, call, v1.TOOL_OUTCOME_DENIED, text)
    if reply.block is not None:
        endings.fail(change, session, turn, reply.block)


def _bounded(citation: v1.Citation) -> v1.Citation:
    citation.url = citation.url[: limits.URL_CHARACTERS]
    citation.title = citation.title[: limits.CITATION_CHARACTERS]
    citation.quote = citation.quote[: limits.CITATION_CHARACTERS]
    return citation


def outage_timeout(config: v1.AgentConfig) -> int:
    is_set = config.HasField("outage_timeout")
    return micros(config.outage_timeout) if is_set else limits.DEFAULT_OUTAGE_TIMEOUT


def model_must_wait(
    change: Change,
    session: SessionState,
    message_id: str,
    error: v1.AgentError,
    wait: ProviderWait,
    was_cut: bool,
) -> None:
    """Parks the call, or fails the turn if another try would come too late or cost too much."""
    if (turn := _calling_turn(session, message_id)) is None:
        return
    allowed = outage_timeout(session.config)
    limit = f"the outage_timeout of {allowed / limits.SECOND:g} s"
    deadline = (turn.wait.since if turn.wait else change.now) + allowed
    cut_replies = (turn.wait.cut_replies if turn.wait else 0) + was_cut
    if change.now >= deadline:
        why = f"after {limit}"
    elif change.now + wait.at_least * limits.SECOND >= deadline:
        why = f"it asks for a wait of {wait.at_least:.0f} s, past {limit}"
    elif cut_replies > limits.COSTLY_DRAFTS:
        why = "its replies keep breaking off, and each is billed"
    else:
        is_throttled = error.reason == v1.ERROR_REASON_PROVIDER_RATE_LIMITED
        until = min(change.now + round(wait.seconds * limits.SECOND), deadline)
        parked = Wait(
            until=until, attempts=wait.attempts, detail=error.message, cut_replies=cut_replies
        )
        reason = "provider_rate_limit" if is_throttled else "provider_outage"
        parking.park(change, session, turn, reason, parked)
        return
    failure = v1.AgentError(reason=error.reason, message=f"{error.message} ({why})", retryable=True)
    endings.fail(change, session, turn, failure)


def model_failed(
    change: Change, session: SessionState, message_id: str, error: v1.AgentError
) -> None:
    if turn := _calling_turn(session, message_id):
        endings.fail(change, session, turn, error)


def waiting(change: Change, session: SessionState, message_id: str, reason: str) -> None:
    if _calling_turn(session, message_id):
        change.announce(session, wait_reason=reason)


def discard_draft(change: Change, session: SessionState, message_id: str, reason: str) -> None:
    if turn := _calling_turn(session, message_id):
        discarded = v1.DraftDiscarded(message_id=message_id, reason=reason)
        change.emit(session, turn.id, v1.Event(draft_discarded=discarded))


def compacted(
    change: Change, item: ModelCall, compaction: v1.Compacted, result_characters: int
) -> None:
    session = change.session(item.session_id)
    done = change.tree.sessions[session.id].history.last_compaction
    if item in of_session(session) and done != (compaction, result_characters):
        event = v1.Event(compacted=compaction)
        change.emit(session, item.turn_id, event, result_characters=result_characters)
        assert session.active is not None
        spend.count(change, session.active, compaction.usage.cost_micros)
        change.progressed = True


def recalled(change: Change, item: ModelCall, memories: v1.MemoriesRecalled) -> None:
    session = change.session(item.session_id)
    is_done = change.tree.sessions[session.id].history.recalled_at
    if item in of_session(session) and not is_done:
        change.emit(session, item.turn_id, v1.Event(memories_recalled=memories))


def tool_returned(
    change: Change, item: ToolRun, given: v1.ToolResult, error: v1.AgentError | None = None
) -> None:
    """With an `error`, the turn then fails."""
    session = change.session(item.session_id)
    if (turn := session.holder_of(item.call_id)) is not None:
        result = calls.returned(change, session, turn.calls[item.call_id].call.name, given)
        result.tool_call_id, result.outcome = item.call_id, given.outcome or result.outcome
        calls.settle(change, session, turn, result)
        change.progressed = True
        if error is not None:
            endings.end_early(change, session, turn, endings.failing(error))


def recover(change: Change, crashes: int) -> None:
    """Picks up after a server that died or gave up its lease with work in flight."""
    root = change.root
    if root.active is None or not is_turn_at_work(change):
        return
    change.taken_over = root.active, bool(crashes)
    is_ending = root.active.ending is not None
    if is_ending and not endings.has_files_to_store(change, root):
        return
    turns = list(active_turns(root, change.session))
    # A tool that kills the server is settled each time, so those deaths are not in a row.
    deaths = max(crashes, bool(crashes) + sum(turn.tool_crashes for _, turn in turns))
    if deaths >= limits.FATAL_CRASHES:
        text = f"the server died {deaths} times while it ran this turn; see its log"
        error = v1.AgentError(reason=v1.ERROR_REASON_RECOVERY_EXHAUSTED, message=text)
        endings.fail(change, root, root.active, error)
        return
    blame = Settlement(crashed=True) if crashes else None
    for session, turn in turns:
        if turn.is_parked or (turn.is_consult and session.wait_reason in consults.NOT_RUNNING):
            continue
        if turn.message_id:
            spend.settle_unreported(change, session, turn)
            reason = "the server that was receiving it stopped"
            discard_draft(change, session, turn.message_id, reason)
        # With a snapshot it may go on, which the files on the server that takes it decide.
        if turn.message_id and turn.is_consult and not session.snapshot.id:
            endings.end_early(change, session, turn, endings.failing(consults.lost()))
        for call in turn.calls_in(Phase.RUNNING):
            if change.agents.is_idempotent(call.name) and not is_ending:
                change.emit(session, turn.id, v1.Event(tool_started=v1.ToolStarted(call=call)))
            else:
                why = "the server stopped while it ran"
                calls.abandon(change, session, turn, turn.calls[call.id], why, blame)
                blame = None


def broke(change: Change, item: Work) -> None:
    """The work raised an error that nobody foresaw. Its turn must still end."""
    session = change.session(item.session_id)
    turn = session.holder_of(item.call_id) if isinstance(item, ToolRun) else None
    if isinstance(item, ToolRun) and turn is not None and turn.is_background:
        calls.abandon(change, session, turn, turn.calls[item.call_id], "the server met a fault")
    elif session.active is not None and session.active.id == item.turn_id:
        give_up(change, session)


def give_up(change: Change, session: SessionState) -> None:
    if session.active is not None:
        text = "the turn failed on a fault in the server; its log has the details"
        error = v1.AgentError(reason=v1.ERROR_REASON_INTERNAL, message=text)
        endings.fail(change, session, session.active, error)
