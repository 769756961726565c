"""Tool calls that workers run: queueing, handing out, heartbeats and loss."""

from collections.abc import Iterator
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.branches import NEVER, TreeView, restless_turns
from turnkeep_server.core.log.ledger import Ledger
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.state import OpenCall, Phase, SessionState, Turn
from turnkeep_server.core.rules import calls
from turnkeep_server.core.rules.change import Change, Heartbeats
from turnkeep_server.stored.v1.record_pb2 import Handout, Settlement

# Stands for the worker of a sticky call that any worker with an id may take.
ANY_NAMED_WORKER = "*"


@dataclass(frozen=True, slots=True)
class QueuedCall:
    """An open call for a tool worker."""

    call_id: str
    session_id: str
    queue: str
    worker_id: str  # The worker that has it or, before that, the only one that may take it.
    taken: bool


def queued_calls(tree: TreeView) -> list[QueuedCall]:
    return [
        QueuedCall(
            each.call.id,
            session.id,
            _tool(session, each).queue,
            each.worker_id if each.phase is Phase.WITH_WORKER else _bound_to(session, each),
            taken=each.phase is Phase.WITH_WORKER,
        )
        for session, each in _worker_calls(tree)
    ]


def _worker_calls(tree: TreeView) -> Iterator[tuple[SessionState, OpenCall]]:
    """A turn that is paused or ending offers no call, but keeps those that are taken."""
    root = tree.root
    if not (root.background or (root.active and root.active.calls)):
        return
    turns = [*restless_turns(root, tree, 0), *((root, turn) for turn in root.background)]
    for session, turn in turns:
        offers = not turn.pause_requested and not is_held(root)
        for each in turn.calls.values():
            if each.phase is Phase.WITH_WORKER or (each.phase is Phase.QUEUED and offers):
                yield session, each


def is_held(root: SessionState) -> bool:
    """Whether the tree may hand out no call for now."""
    return root.active is not None and bool(root.active.pause_requested or root.active.ending)


def _tool(session: SessionState, open_call: OpenCall) -> v1.ToolSpec:
    turn = session.holder_of(open_call.call.id)
    tool = calls.client_tool(turn.agent if turn else session.config, open_call.call.name)
    assert tool is not None
    return tool


def _bound_to(session: SessionState, open_call: OpenCall) -> str:
    tool = _tool(session, open_call)
    return session.sticky_workers.get(tool.queue, ANY_NAMED_WORKER) if tool.sticky else ""


def enqueue(
    change: Change, session: SessionState, turn: Turn, call: v1.ToolCall, tool: v1.ToolSpec
) -> None:
    queued = v1.ToolQueued(
        call=calls.expiring(change, call, limits.WORKER_QUEUE_WAIT), queue=tool.queue
    )
    change.emit(session, turn.id, v1.Event(tool_queued=queued))


def take(
    change: Change, session: SessionState, call_id: str, worker_id: str, secret: str
) -> v1.ToolCall | None:
    """None if the call is no longer there for this worker."""
    offered = (each for _, each in _worker_calls(change))
    open_call = next((each for each in offered if each.call.id == call_id), None)
    turn = session.holder_of(call_id)
    if open_call is None or open_call.phase is not Phase.QUEUED or turn is None:
        return None
    if _bound_to(session, open_call) not in ("", worker_id, worker_id and ANY_NAMED_WORKER):
        return None
    tool = _tool(session, open_call)
    wait = micros(tool.timeout) or limits.DEFAULT_TOOL_TIMEOUT
    started = v1.ToolStarted(call=calls.expiring(change, open_call.call, wait), worker_id=worker_id)
    handout = Handout(secret=secret, sticky_queue=tool.queue if tool.sticky else "")
    change.emit(session, turn.id, v1.Event(tool_started=started), handout=handout)
    return started.call


def is_latest_token(ledger: Ledger, call_id: str, secret: str) -> bool:
    """Refuses a token that was never given out."""
    entry = ledger.calls.get(call_id)
    if entry is None or not secret or secret not in entry.secrets:
        raise stale_token("was never given out")
    return entry.secrets[-1] == secret


def stale_token(why: str) -> Refusal:
    text = f"{why}; drop this call, and poll for another"
    return Refusal(v1.ERROR_REASON_STALE_WORKER_TOKEN, text, field="token")


def next_lapse(tree: TreeView, heartbeats: Heartbeats, interval: int) -> int:
    """When the first worker will count as lost, unless it has been heard from since."""
    times = (_lapse(session, each, heartbeats, interval) for session, each in _worker_calls(tree))
    return min((time for time in times if time is not None), default=NEVER)


def _lapse(
    session: SessionState, open_call: OpenCall, heartbeats: Heartbeats, interval: int
) -> int | None:
    if open_call.phase is Phase.QUEUED and _bound_to(session, open_call) in ("", ANY_NAMED_WORKER):
        return None
    heard = max(
        open_call.since, heartbeats.audible_since, heartbeats.times.get(open_call.call.id, 0)
    )
    if open_call.phase is Phase.QUEUED:
        heard = max(heard, session.update_time)  # It may only now have come off a pause.
    return heard + limits.MISSED_HEARTBEATS * interval


def expire(change: Change, session: SessionState, turn: Turn, open_call: OpenCall) -> None:
    circumstances, tool = change.circumstances, _tool(session, open_call)
    is_taken = open_call.phase is Phase.WITH_WORKER
    lapse = _lapse(
        session, open_call, circumstances.heartbeats, circumstances.agents.heartbeat_interval
    )
    lost = lapse is not None and lapse <= circumstances.heartbeats.read_time
    lost &= is_taken or not (turn.pause_requested or is_held(change.root))
    if lost and tool.sticky:
        _lose_sticky_worker(change, session, turn, open_call, tool.queue)
    elif lost or (open_call.deadline or 0) <= circumstances.now:
        if is_taken and tool.idempotent and open_call.starts < limits.HANDOUTS_PER_CALL:
            enqueue(change, session, turn, open_call.call, tool)
        elif is_taken:
            why = "its worker stopped answering" if lost else "it timed out"
            calls.abandon(change, session, turn, open_call, why)
        else:
            calls.abandon(change, session, turn, open_call, "no worker took it within an hour")


def _lose_sticky_worker(
    change: Change, session: SessionState, turn: Turn, open_call: OpenCall, queue: str
) -> None:
    why = (
        "the worker that ran this session's earlier calls is lost, with its files and state; "
        "the next call goes to a fresh worker"
    )
    worker_id = open_call.worker_id or session.sticky_workers.get(queue)
    is_current = worker_id == session.sticky_workers.get(queue)
    waiting = [
        each
        for each in turn.calls.values()
        if is_current
        and each is not open_call
        and each.phase is Phase.QUEUED
        and _tool(session, each).queue == queue
        and _bound_to(session, each) == worker_id
    ]
    settlement = Settlement(lost_queue=queue) if is_current else None
    for each in (open_call, *waiting):
        calls.abandon(change, session, turn, each, why, settlement)
