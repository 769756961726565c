"""The file of saved cases, which people type and edit."""

import json
import re
from datetime import date, time
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.replay.logs import parsed_arguments
from turnkeep_server.cli.replay.outcomes import COMPLETED, Call, Outcome
from turnkeep_server.config.agents import named_agent
from turnkeep_server.config.decode import BadValue, decode
from turnkeep_server.config.file import read_toml
from turnkeep_server.config.schema import NamedAgentConfig
from turnkeep_server.config.sections import Count, Section

Texts = str | tuple[str, ...]
Json = str | dict[str, Any]  # Text can hold what TOML cannot, such as null.
ToolsCheck = Literal["same", "ordered", "names", "any"]


class Expect(Section, frozen=True):
    tools: ToolsCheck | None = None
    pattern: Texts = ()
    not_pattern: Texts = ()
    schema: Json | None = None  # Text names a file.
    python: Texts = ()
    judge: Texts = ()


class CaseCall(Section, frozen=True):
    tool: Annotated[str, msgspec.Meta(min_length=1)]
    arguments: Json | None = None  # Left out, it takes any.
    result: str | dict[str, Any] | list[Any] = ""
    is_error: bool = False


class File(Section, frozen=True):
    media_type: str
    data: bytes  # In base64.
    name: str = ""


class Earlier(Section, frozen=True):
    role: Literal["user", "assistant"]
    text: str = ""
    attachments: tuple[File, ...] = ()
    calls: tuple[CaseCall, ...] = ()


class Recorded(Section, frozen=True):
    turn_id: str = ""
    ending: str = COMPLETED
    model: str = ""
    agent_version: str = ""
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost_micros: Count | None = None
    model_seconds: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None


class Case(Section, frozen=True):
    name: str
    message: str
    agent: str = ""
    config: NamedAgentConfig | None = None
    history: tuple[Earlier, ...] = ()
    attachments: tuple[File, ...] = ()
    instructions: str = ""
    context: Json | None = None
    calls: tuple[CaseCall, ...] = ()
    answer: str | None = None
    recorded: Recorded = Recorded()
    expect: Expect = Expect()


class _Heading(Section, frozen=True):
    agent: str = ""
    expect: Expect = Expect()
    cases: tuple[dict[str, Any], ...] = ()


def read_cases(path: Path) -> tuple[list[Case], Expect]:
    """The cases, and what the file expects of them all."""
    try:
        heading = decode(read_toml(path, "file of cases", limits.CASES_BYTES), _Heading)
    except BadValue as error:
        advice = "; begin each case with [[cases]]" if error.key.startswith("case") else ""
        raise SetupError(f"{path}: {error}{advice}") from None
    cases: dict[str, Case] = {}
    for number, table in enumerate(heading.cases, 1):
        name = table.get("name")
        try:
            case = _checked(decode({"agent": heading.agent} | table, Case))
            if case.name in cases:
                raise BadValue("name", "an earlier case has it too")
        except BadValue as error:
            which = quoted(name) if isinstance(name, str) and name.strip() else f"number {number}"
            cause = re.sub(r"^: Object missing required field `(.*)`", r"\1 is missing", str(error))
            cause = cause.replace("belongs under [", "belongs under [cases.")
            raise SetupError(f"{path}: case {which}: {cause}") from None
        cases[case.name] = case
    return list(cases.values()), heading.expect


def _checked(case: Case) -> Case:
    if not case.name.strip():
        raise BadValue("name", "is empty")
    if not (case.message.strip() or case.attachments):
        raise BadValue("message", "is empty")
    objects = {"context": case.context}
    groups = {f"history[{n}].calls": each.calls for n, each in enumerate(case.history)}
    for key, calls in (groups | {"calls": case.calls}).items():
        objects |= {f"{key}[{n}].arguments": call.arguments for n, call in enumerate(calls)}
    for key, value in objects.items():
        if isinstance(value, str) and not isinstance(parsed_arguments(value), dict):
            raise BadValue(key, "must be a table, or the text of a JSON object")
    return case


def as_text(value: object) -> str:
    """TOML reads a date with no quotes as a date, where JSON has text."""

    def written(moment: date | time) -> str:
        return moment.isoformat().replace("+00:00", "Z")

    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=written)


def old_outcome(case: Case) -> Outcome:
    calls = [
        Call(
            each.tool,
            None if each.arguments is None else parsed_arguments(as_text(each.arguments)),
            as_text(each.result),
            each.is_error,
        )
        for each in case.calls
    ]
    return Outcome(answer=case.answer, calls=calls, **msgspec.structs.asdict(case.recorded))


def replay_request(case: Case) -> v1.ReplayTurnRequest:
    config = named_agent(case.config).config if case.config else v1.AgentConfig()
    if case.agent:
        config.agent_id = case.agent
    saved = v1.SavedTurn(instructions=case.instructions, context_json=as_text(case.context))
    last = Earlier(role="user", text=case.message, attachments=case.attachments)
    for earlier in (*case.history, last):
        _add_messages(saved, earlier)
    for call in case.calls:
        saved.calls.add(
            name=call.tool,
            arguments_json=as_text(call.arguments),
            any_arguments=call.arguments is None,
            content=as_text(call.result),
            is_error=call.is_error,
        )
    return v1.ReplayTurnRequest(saved=saved, config=config)


def _add_messages(saved: v1.SavedTurn, earlier: Earlier) -> None:
    message = saved.messages.add(
        role=v1.ROLE_USER if earlier.role == "user" else v1.ROLE_ASSISTANT,
        text=earlier.text,
        attachments=[v1.Attachment(**msgspec.structs.asdict(a)) for a in earlier.attachments],
    )
    for call in earlier.calls:
        call_id = f"call_{len(saved.messages)}"
        message.tool_calls.add(id=call_id, name=call.tool, arguments_json=as_text(call.arguments))
        saved.messages.add(role=v1.ROLE_TOOL, tool_call_id=call_id, text=as_text(call.result))
