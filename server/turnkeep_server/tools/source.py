"""What the toolbox and the places that its tools come from have in common."""

from dataclasses import dataclass, field

from turnkeep.context import ToolContext


@dataclass(frozen=True, slots=True)
class ServerTool:
    name: str  # A Python tool's name, or `server.tool`.
    description: str
    schema_json: str


@dataclass(frozen=True, slots=True)
class Audience:
    """Whom one model call's tools are listed for. Each server's headers are fetched once for it."""

    context: ToolContext
    headers: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)


class ToolsUnavailable(Exception):
    """Some of an agent's tools cannot be offered now. It has a `Refusal`'s message and detail."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
