"""What the toolbox and the places that its tools come from have in common."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ServerTool:
    name: str  # A Python tool's name, or `server.tool`.
    description: str
    schema_json: str


class ToolsUnavailable(Exception):
    """Some of an agent's tools cannot be offered now. It has a `Refusal`'s message and detail."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
