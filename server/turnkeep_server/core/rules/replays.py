"""A replay: a recorded turn that runs again, with its tool calls answered from the recording."""

import hashlib
import json
from contextlib import suppress

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules import calls, consults
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Admission, Settlement, TraceContext

LABEL = "replay"
_NOT_RECORDED = (
    "The call did not run: this is a replay of an earlier turn, which made no such call, so there "
    "is no result for it."
)


def unsupported(text: str, field: str = "") -> Refusal:
    return Refusal(v1.ERROR_REASON_REPLAY_UNSUPPORTED, text, field=field)


def check_config(config: v1.AgentConfig) -> None:
    if config.backend:
        raise consults.unsupported("runs its own tools, so it has no part in a replay")


def check_not_replay(session: SessionState, what: str) -> None:
    if session.is_replay:
        raise unsupported(f"this session is a replay, which {what}; replay its source again")


def digest_of(call: v1.ToolCall) -> bytes:
    """Spacing, the order of keys and the spelling of numbers make no difference."""
    arguments = call.arguments_blob_id or call.arguments_json or "{}"
    with suppress(ValueError, RecursionError):
        arguments = json.dumps(json.loads(arguments, parse_float=_number), sort_keys=True)
    return hashlib.sha256(f"{call.name}\0{arguments}".encode()).digest()[:16]


def digest_of_any(tool: str) -> bytes:
    """For a saved call that takes any arguments. No real call's are other than an object."""
    return digest_of(v1.ToolCall(name=tool, arguments_json="*"))


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def start(change: Change, trace: TraceContext | None) -> str:
    """Admits the replay's one turn, unless an earlier try has. Gives its id."""
    root = change.root
    replay = root.origin.replay
    if replay.turn_id not in change.ledger(root).turns and not root.stopped:
        change.admits = True
        admission = Admission(context_json=replay.context_json, trace=trace)
        event = v1.Event(user_message=replay.message)
        change.emit(root, replay.turn_id, event, admission=admission)
    return replay.turn_id


def steer(change: Change, session: SessionState, turn: Turn) -> None:
    """Brings the messages that joined the recorded turn during the iteration which now starts."""
    for each in session.origin.replay.steers:
        if each.iteration == turn.iteration:
            change.emit(session, turn.id, v1.Event(user_message=each.message))


def answer_calls(change: Change, session: SessionState, turn: Turn) -> None:
    """Each recorded call answers once, so a repeat that the recorded turn lacks diverges."""
    recorded = session.origin.replay.calls
    for call in [each.call for each in turn.calls.values()]:
        digests = (digest_of(call), digest_of_any(call.name))
        matches = (n for d in digests for n, each in enumerate(recorded, 1) if each.digest == d)
        number = next((n for n in matches if n not in turn.recorded_calls_used), 0)
        result = v1.ToolResult()
        if number:
            result.CopyFrom(recorded[number - 1].result)
        else:
            result.content, result.outcome = _NOT_RECORDED, v1.TOOL_OUTCOME_NOT_RUN
            result.is_error = result.diverged = True
        result.tool_call_id, result.name = call.id, call.name
        calls.settle(change, session, turn, result, Settlement(recorded_call=number))
