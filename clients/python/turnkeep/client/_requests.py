"""Builds a turn's request from keyword arguments."""

import mimetypes
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client._calls import Approver, by_name
from turnkeep.functions import FunctionTool

M = TypeVar("M", bound=Message)

REQUEST_BYTES = 32 * 1024 * 1024
_SENT_AS_THEY_ARE = ("image/png", "image/jpeg", "image/gif", "application/pdf", "application/json")


class TurnOptions(TypedDict, total=False):
    """The keyword arguments of `run` and `stream`. None is the same as leaving one out."""

    tools: Sequence[Callable[..., Any] | FunctionTool | v1.ToolSpec | str] | None
    handlers: Sequence[Callable[..., Any] | FunctionTool] | None
    approve: Approver | None
    # As in `v1.RunRequest`.
    attachments: Sequence[str | os.PathLike[str] | v1.Attachment] | None
    session_id: str | None
    session_key: str | None
    config: v1.AgentConfig | None
    context_json: str | None
    request_id: str | None
    on_busy: v1.OnBusy.ValueType | None
    attempt: v1.Attempt | None
    labels: Mapping[str, str] | None
    # As in `v1.AgentConfig`. These override `config`.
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
    if isinstance(given.get("approval_timeout"), int | float):
        given["approval_timeout"] = timedelta(seconds=given["approval_timeout"])
    if isinstance(given.get("workspace"), str):
        given["workspace"] = v1.Workspace(name=given["workspace"])
    given.pop("approve", None)
    listed = list(given.pop("tools", ()))
    if names := [each for each in listed if isinstance(each, str)]:
        given["tools"] = names
    offered = by_name(each for each in listed if not isinstance(each, str | v1.ToolSpec))
    specs = [tool.spec for tool in offered.values()]
    specs += [each for each in listed if isinstance(each, v1.ToolSpec)]
    tools = by_name(given.pop("handlers", ())) | offered
    attachments = [_attachment(each) for each in given.pop("attachments", ())]
    config = {k: given.pop(k) for k in list(given) if k in v1.AgentConfig.DESCRIPTOR.fields_by_name}
    for key in given.keys() - v1.RunRequest.DESCRIPTOR.fields_by_name.keys():
        raise TypeError(f"unexpected keyword argument {key!r}")

    request = v1.RunRequest(task=task, attachments=attachments, **given)
    if config or specs:
        request.config.MergeFrom(v1.AgentConfig(**config))
        request.config.client_tools.extend(specs)
    if request.on_busy == v1.ON_BUSY_STEER and (tools or options.get("approve")):
        raise ValueError("a message that steers takes no tools or approve: its turn has a caller")
    request.request_id = request.request_id or uuid.uuid4().hex
    return request, tools


def recast(request: Message, kind: type[M], **more: object) -> M:
    """A copy of a request, as another kind that has the same fields."""
    return kind(**{field.name: value for field, value in request.ListFields()}, **more)


def with_request_id(request: M) -> M:
    if getattr(request, "request_id", None) != "":
        return request
    return recast(request, type(request), request_id=uuid.uuid4().hex)


def _attachment(source: str | os.PathLike[str] | v1.Attachment) -> v1.Attachment:
    if isinstance(source, v1.Attachment):
        return source
    path = Path(source)
    with path.open("rb") as file:
        data = file.read(REQUEST_BYTES + 1)
    if len(data) > REQUEST_BYTES:
        raise ValueError(f"{path} is too large to attach: a request may have 32 MiB")
    name = path.name.encode(errors="replace").decode()
    return v1.Attachment(name=name, media_type=_media_type(path), data=data)


def _media_type(path: Path) -> str:
    if path.suffix.lower() == ".webp":  # Not in every Python's table.
        return "image/webp"
    guess = mimetypes.guess_type(f"file{path.suffix}")[0] or ""
    # The tables call TypeScript a video and know no TOML. The server checks that it is text.
    return guess if guess in _SENT_AS_THEY_ARE or guess.startswith("text/") else "text/plain"
