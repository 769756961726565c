"""What a model is told of the built-in tools that act on sessions, and so need no tool source."""

import json
from typing import Any

from turnkeep_server.base import limits
from turnkeep_server.core.log.tool_names import ASK_USER, FOLLOW_UP, MESSAGE_PEER
from turnkeep_server.models.model import ToolDefinition


def _tool(name: str, description: str, **arguments: dict[str, Any]) -> tuple[str, ToolDefinition]:
    schema = {"type": "object", "properties": arguments, "required": list(arguments)}
    return name, ToolDefinition(name, description, json.dumps(schema, separators=(",", ":")))


SESSION_TOOLS = dict(
    [
        _tool(
            MESSAGE_PEER,
            "Sends a message to another member of your team. It returns at once; any answer comes "
            "later, as a message to you.",
            to={"type": "string", "description": "The member's name."},
            message={"type": "string"},
        ),
        _tool(
            ASK_USER,
            "Asks the user a question, and waits for the answer. Use it only for what you need in "
            "order to go on.",
            question={"type": "string", "minLength": 1, "maxLength": limits.NOTE_CHARACTERS},
        ),
        _tool(
            FOLLOW_UP,
            "Starts a new turn of this conversation later, in which you are given your note. Use "
            "it to check on something, or to come back to the user.",
            after_seconds={
                "type": "number",
                "minimum": 1,
                "maximum": limits.LONGEST_WAIT // limits.SECOND,
            },
            note={
                "type": "string",
                "description": "What you should do then.",
                "minLength": 1,
                "maxLength": limits.NOTE_CHARACTERS,
            },
        ),
    ]
)
