"""An agent as a TOML file of its own, which has the keys of an `[agents]` section."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.agents import named_agent
from turnkeep_server.config.decode import BadValue, decode
from turnkeep_server.config.file import read_toml
from turnkeep_server.config.schema import NamedAgentConfig


def read_agent(path: Path) -> v1.AgentVersion:
    try:
        agent = named_agent(decode(read_toml(path), NamedAgentConfig))
    except BadValue as error:
        raise SetupError(f"{path}: {error.key}: {error.problem}") from None
    return v1.AgentVersion(description=agent.description, config=agent.config)


def as_toml(agent: v1.AgentVersion) -> list[str]:
    """Each line of a prompt is a line of the file, so that a diff shows which one has changed."""
    entries = [f"description = {_value(agent.description)}"] if agent.description else []
    entries += _entries(agent.config)
    return [line for entry in entries for line in entry.split("\n")]


def _entries(message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        if not field.is_repeated:
            yield f"{field.name} = {_value(value)}"
        else:
            yield "\n".join([f"{field.name} = [", *(f"  {_value(each)}," for each in value), "]"])


def _value(value: Any) -> str:
    if isinstance(value, Duration):
        return f'"{value.ToJsonString()}"'
    if isinstance(value, Message):
        return f"{{ {', '.join(_entries(value))} }}"
    if not isinstance(value, str):
        return json.dumps(value)
    lines = [re.sub(r"(?s).", _escaped, line) for line in value.split("\n")]
    return f'"{lines[0]}"' if len(lines) == 1 else '"""\n' + "\n".join(lines) + '"""'


def _escaped(found: re.Match[str]) -> str:
    if (character := found[0]) in '"\\':
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
