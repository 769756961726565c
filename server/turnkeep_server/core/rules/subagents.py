"""Subagents: each is a child session, and each call to one is a turn there."""

import hashlib
import json

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.state import Phase, SessionState, Turn, child_turn_id
from turnkeep_server.core.log.tool_names import BACKEND_PREFIX, SUBAGENT_PREFIX
from turnkeep_server.core.rules import admission, calls
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.endings import settlement_for
from turnkeep_server.stored.v1.record_pb2 import Origin

ARGUMENTS_SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {
            "task": {
                "type": "string",
                "description": "What to do. It sees nothing of your conversation but this.",
            },
            "conversation": {
                "type": "string",
                "description": "Calls with the same name share a memory, and run one after "
                "another. Use different names for separate jobs. The default is `default`.",
            },
        },
        "required": ["task"],
    }
)


class _CannotDelegate(Exception):
    pass


def delegate(change: Change, parent: SessionState, turn: Turn, call: v1.ToolCall) -> None:
    if len(turn.calls_in(Phase.DELEGATED)) >= limits.SUBAGENTS_AT_ONCE:
        return
    try:
        task, conversation = _arguments(call)
        config = _config_for(parent, call)
        child = _child(change, parent, f"{call.name}\0{conversation}", config)
        message = admission.Incoming(
            child_turn_id(call.id),
            task,
            config=config,
            context_json=turn.context_json,
            trace=traces.of_call(turn, call.id),
        )
        admission.admit(change, child, message)
    except (_CannotDelegate, Refusal) as problem:
        calls.abandon(change, parent, turn, turn.calls[call.id], str(problem))
        return
    started = v1.ToolStarted(call=call)
    started.call.child_session_id = child.id
    change.emit(parent, turn.id, v1.Event(tool_started=started))


def _arguments(call: v1.ToolCall) -> tuple[str, str]:
    if call.arguments_blob_id:
        raise _CannotDelegate("its task is too long")
    arguments = json.loads(call.arguments_json, parse_int=str)
    task = str(arguments.get("task", "")).encode(errors="replace").decode()
    if not task.strip():
        raise _CannotDelegate("its task is empty")
    return task, str(arguments.get("conversation") or "default")


def _config_for(parent: SessionState, call: v1.ToolCall) -> v1.AgentConfig:
    inherited = parent.config
    if call.name.startswith(BACKEND_PREFIX):
        config = v1.AgentConfig(backend=call.name.removeprefix(BACKEND_PREFIX))
        if inherited.HasField("workspace"):
            config.workspace.CopyFrom(inherited.workspace)
    else:
        config = v1.AgentConfig(
            agent_id=call.name.removeprefix(SUBAGENT_PREFIX),
            require_approval=inherited.require_approval,
            step_mode=False,
        )
    if inherited.HasField("approval_timeout"):
        config.approval_timeout.CopyFrom(inherited.approval_timeout)
    return config


def _child(change: Change, parent: SessionState, name: str, config: v1.AgentConfig) -> SessionState:
    own_part = hashlib.sha256(f"{parent.id}\0{name}".encode(errors="replace")).hexdigest()[:20]
    child_id = f"{change.tree.root_id}.{own_part}"
    if child_id not in change.tree.sessions:
        if parent.origin.depth >= limits.SUBAGENT_DEPTH:
            raise _CannotDelegate(
                f"subagents nest only {limits.SUBAGENT_DEPTH} deep; do it yourself"
            )
        new = [each for each in change.edits if each not in change.tree.sessions]
        if len(change.tree.sessions) + len(new) > limits.SUBAGENTS_PER_ROOT:
            raise _CannotDelegate(
                "there are too many conversations; use the name of an earlier one"
            )
    child = change.session(child_id)
    if not child.sequence:
        origin = Origin(
            owner=parent.origin.owner,
            user_id=parent.origin.user_id,
            labels=parent.origin.labels,
            config=config,
            parent_session_id=parent.id,
            depth=parent.origin.depth + 1,
        )
        admission.create_session(change, child, origin)
    return child


def collect(change: Change, parent: SessionState, turn: Turn) -> None:
    """Settles each call whose subagent's turn has just ended."""
    for call in turn.calls_in(Phase.DELEGATED):
        if call.child_session_id in change.moved and (
            ended := change.ended.get(child_turn_id(call.id))
        ):
            outcome = ended[1]
            result = v1.ToolResult(
                tool_call_id=call.id, name=call.name, outcome=v1.TOOL_OUTCOME_RETURNED
            )
            if outcome.state == v1.AGENT_STATE_INTERRUPTED:
                why, open_call = "the turn ended first", turn.calls[call.id]
                calls.abandon(change, parent, turn, open_call, why, settlement_for(*ended))
                continue
            if outcome.state != v1.AGENT_STATE_COMPLETED:
                result.is_error = True
                result.content = f"The subagent did not finish: {outcome.error.message}"
            elif outcome.output_json:
                result.content = outcome.output_json
            else:
                result.content, result.content_blob_id = outcome.output, outcome.output_blob_id
            calls.settle(change, parent, turn, result, settlement_for(*ended))
