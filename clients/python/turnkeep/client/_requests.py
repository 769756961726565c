"""Builds a turn's request from keyword arguments."""

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Final, TypedDict, TypeVar

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client._attachments import attachment
from turnkeep.client._calls import Approver, by_name
from turnkeep.functions import FunctionTool

M = TypeVar("M", bound=Message)

_DURATIONS: Final = ("approval_timeout", "outage_timeout")


class TurnOptions(TypedDict, total=False):
    """The keyword arguments of `run`, `stream` and `retry`. None is the same as leaving one out."""

    tools: Sequence[Callable[..., Any] | FunctionTool | v1.ToolSpec | str] | None
    handlers: Sequence[Callable[..., Any] | FunctionTool] | None
    approve: Approver | None
    decline_unknown_tools: bool | None
    # As in `v1.RunRequest`.
    attachments: Sequence[str | os.PathLike[str] | v1.Attachment] | None
    session_id: str | None
    session_key: str | None
    user_id: str | None
    config: v1.AgentConfig | None
    merge_config: bool | None
    context_json: str | None
    instructions: str | None
    request_id: str | None
    on_busy: v1.OnBusy.ValueType | None
    attempt: v1.Attempt | None
    labels: Mapping[str, str] | None
    priority: v1.Priority.ValueType | None
    # As in `v1.AgentConfig`. They change only what they name: in `config` or, with none, in the
    # session's own.
    agent_id: str | None
    model: str | None
    system_prompt: str | None
    temperature: float | None
    max_iterations: int | None
    max_output_tokens: int | None
    reasoning_effort: str | None
    tool_choice: str | None
    require_approval: Sequence[str] | None
    approval_timeout: timedelta | float | None
    outage_timeout: timedelta | float | None
    provider_options_json: str | None
    step_mode: bool | None
    output_schema_json: str | None
    budget: v1.Budget | None
    fallback_models: Sequence[str] | None
    backend: str | None
    workspace: str | v1.Workspace | None


def build(task: str, options: TurnOptions) -> tuple[v1.RunRequest, dict[str, FunctionTool]]:
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    for key in ("attachments", "require_approval", "fallback_models", "tools"):
        if isinstance(given.get(key), str | os.PathLike):  # It would be read letter by letter.
            given[key] = [given[key]]
    for key in _DURATIONS:
        if isinstance(given.get(key), int | float):
            given[key] = timedelta(seconds=given[key])
    if isinstance(given.get("workspace"), str):
        given["workspace"] = v1.Workspace(name=given["workspace"])
    given.pop("approve", None)
    given.pop("decline_unknown_tools", None)
    listed = list(given.pop("tools", ()))
    if names := [each for each in listed if isinstance(each, str)]:
        given["tools"] = names
    offered = by_name(each for each in listed if not isinstance(each, str | v1.ToolSpec))
    for tool in offered.values():
        if tool.spec.background and not tool.spec.queue:
            raise ValueError(f"{tool.name}: a background call outlasts its turn; give it a queue")
    specs = [tool.spec for tool in offered.values()]
    specs += [each for each in listed if isinstance(each, v1.ToolSpec)]
    specs += given.pop("client_tools", ())
    tools = by_name(given.pop("handlers", ())) | offered
    attachments = [attachment(each) for each in given.pop("attachments", ())]
    config = {k: given.pop(k) for k in list(given) if k in v1.AgentConfig.DESCRIPTOR.fields_by_name}
    for key in given.keys() - v1.RunRequest.DESCRIPTOR.fields_by_name.keys():
        raise TypeError(f"unexpected keyword argument {key!r}")

    request = v1.RunRequest(task=task, attachments=attachments, **given)
    if config or specs:
        request.merge_config |= not request.HasField("config")
        _apply(v1.AgentConfig(**config, client_tools=specs), request.config)
    if request.on_busy == v1.ON_BUSY_STEER and (tools or options.get("approve")):
        raise ValueError("a message that steers takes no tools or approve: its turn has a caller")
    request.request_id = request.request_id or uuid.uuid4().hex
    return request, tools


def may_inherit_tools(request: v1.RunRequest) -> bool:
    """Whether its turn may be offered client tools that its caller did not ask for."""
    continues = bool(request.session_id or request.session_key)
    return request.merge_config and (
        bool(request.config.client_tools) or (continues and not request.config.agent_id)
    )


def _apply(changes: v1.AgentConfig, config: v1.AgentConfig) -> None:
    """Sets the fields that `changes` has, and adds to the lists. A tool replaces its namesake."""
    names = {tool.name for tool in changes.client_tools}
    for tool in [tool for tool in config.client_tools if tool.name in names]:
        config.client_tools.remove(tool)
    for key in _DURATIONS:
        if changes.HasField(key):  # Merging would mix its seconds and nanoseconds.
            config.ClearField(key)
    config.MergeFrom(changes)


def recast(request: Message, kind: type[M], **more: object) -> M:
    """A copy of a request, as another kind that has the same fields."""
    return kind(**{field.name: value for field, value in request.ListFields()}, **more)


def as_start(task: str, start_time: datetime | None, options: TurnOptions) -> v1.StartRequest:
    request, tools = build(task, options)
    if options.get("approve") or not all(tool.spec.queue for tool in tools.values()):
        raise ValueError("start waits for nothing, so it takes no approve, and only workers' tools")
    if start_time is not None and start_time.utcoffset() is None:
        raise ValueError("start_time needs a time zone, as in datetime.now(UTC)")
    return recast(request, v1.StartRequest, start_time=start_time)


def as_retry(request: v1.RunRequest, turn_id: str) -> v1.RetryTurnRequest:
    """`context_json` is only for the caller's own tools: the server has kept the turn's."""
    fields = {field.name: value for field, value in request.ListFields()}
    fields.pop("context_json", None)
    for key in fields.keys() - v1.RetryTurnRequest.DESCRIPTOR.fields_by_name.keys():
        raise TypeError(f"a retry takes no {key!r}: it goes on with what the turn had")
    return v1.RetryTurnRequest(turn_id=turn_id, **fields)


def with_request_id(request: M) -> M:
    if getattr(request, "request_id", None) != "":
        return request
    return recast(request, type(request), request_id=uuid.uuid4().hex)
