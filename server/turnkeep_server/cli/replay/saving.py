"""Makes cases out of past turns, and adds them to a file."""

import base64
import json
import re
import sys
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.operator.conversation import config_to_request, whole_messages
from turnkeep_server.cli.output.files import save
from turnkeep_server.cli.output.text import Page
from turnkeep_server.cli.replay.cases import Recorded, read_cases
from turnkeep_server.cli.replay.logs import LoggedTurn, parsed_arguments
from turnkeep_server.cli.replay.outcomes import COMPLETED, Call

Table = dict[str, Any]


def obstacle_to_saving(turn: LoggedTurn) -> str:
    if turn.obstacle:
        return turn.obstacle
    if turn.was_steered:
        return "a second message joined this turn, and a case has only one"
    if not turn.prompt or turn.prompt[-1].role != "user":
        return "the model of this turn was not answering a message"
    return ""


def case_table(turn: LoggedTurn) -> Table:
    *history, last = whole_messages(turn.prompt, turn.read_blob)
    config = _config_table(config_to_request(turn.config, turn.requested))
    outcome = turn.outcome
    recorded = {name: getattr(outcome, name) for name in Recorded.__struct_fields__}
    recorded["ending"] = None if outcome.ending == COMPLETED else outcome.ending
    agent = config.pop("agent_id", "")  # Even if empty, so that the file's own does not apply.
    return {"name": outcome.turn_id, "agent": agent, "message": last.text} | _filled(
        instructions=turn.sent and turn.sent.instructions,
        answer=outcome.answer,
        attachments=_files(last),
        config=config,
        history=_history(history),
        calls=[_call_table(call) for call in outcome.calls],
        recorded={name: value for name, value in recorded.items() if value not in (None, "")},
    )


def _filled(**fields: object) -> Table:
    return {name: value for name, value in fields.items() if value}


def _config_table(value: Any) -> Any:
    if isinstance(value, Duration):
        return value.ToJsonString()
    if not isinstance(value, Message):
        return value
    return {
        field.name: list(map(_config_table, each)) if field.is_repeated else _config_table(each)
        for field, each in value.ListFields()
    }


def _files(message: v1.AgentMessage) -> list[Table]:
    return [
        {"media_type": a.media_type, "name": a.name, "data": base64.b64encode(a.data).decode()}
        for a in message.attachments
    ]


def _history(messages: Sequence[v1.AgentMessage]) -> list[Table]:
    results = {each.tool_call_id: each.text for each in messages}
    return [
        _filled(
            role="user" if each.role == v1.ROLE_USER else "assistant",
            text=each.text,
            attachments=_files(each),
            calls=[
                _call_table(Call(c.name, parsed_arguments(c.arguments_json), results[c.id]))
                for c in each.tool_calls
            ],
        )
        for each in messages
        if each.role != v1.ROLE_TOOL
    ]


def _call_table(call: Call) -> Table:
    arguments = call.arguments
    try:
        tomli_w.dumps(arguments).encode()
    except (TypeError, UnicodeEncodeError):  # TOML has no null, and no half of a surrogate pair.
        arguments = json.dumps(arguments)
    table = {"tool": call.tool, "arguments": arguments, "result": call.result}
    return table | _filled(is_error=call.is_error)


def save_cases(path: Path, turns: Iterable[LoggedTurn]) -> None:
    """What the file has stays as it was typed, and a turn that it has is not added again."""
    known = {case.recorded.turn_id for case in read_cases(path)[0]} if path.exists() else set()
    pieces = [path.read_bytes()] if path.exists() else []
    notes, added, repeated = Page(sys.stderr), 0, 0
    for turn in turns:
        if obstacle := obstacle_to_saving(turn):
            notes.line(f"skipped {turn.outcome.turn_id}: {obstacle}")
        elif turn.outcome.turn_id in known:
            repeated += 1
        else:
            pieces.append(_written(case_table(turn)))
            added += 1
    if not (added or repeated):
        raise SetupError("none of these turns can be saved")
    data = b"\n".join(pieces)
    if len(data) > limits.CASES_BYTES:
        raise SetupError(f"{path} would pass {limits.CASES_BYTES:,} bytes; save fewer turns")
    try:
        tomllib.loads(data.decode("utf-8-sig"))
    except ValueError:
        raise SetupError(f"{path}: to add to it, begin each of its cases with [[cases]]") from None
    save(path, [data])
    notes.line(f"Cases added to {path}: {added:,}. Already there: {repeated:,}.")


def _written(case: Table) -> bytes:
    """What is invisible is escaped, so that the file is safe to show and to review."""
    has_returns = "\\r" in json.dumps(case)  # A string of several lines would lose them.
    text = tomli_w.dumps({"cases": [case]}, multiline_strings=not has_returns)
    return re.sub(
        r"[^\t\n -~]", lambda c: c[0] if c[0].isprintable() else f"\\U{ord(c[0]):08x}", text
    ).encode()
