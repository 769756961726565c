"""Guards over one tool call: over the call itself, and over a message that it carries."""

import json
import re
from typing import NamedTuple

from turnkeep import v1
from turnkeep.guards import Call
from turnkeep_server.base.text import mended
from turnkeep_server.core.log.tool_names import (
    ASK_USER,
    BACKEND_PREFIX,
    FOLLOW_UP,
    SUBAGENT_PREFIX,
)
from turnkeep_server.core.rules import calls, guarding
from turnkeep_server.core.rules.configs.agents import Stage
from turnkeep_server.core.rules.guarding import INPUT, OUTPUT
from turnkeep_server.guards.screen import Screen

_BUILT_IN = {ASK_USER: ("question", OUTPUT), FOLLOW_UP: ("note", INPUT)}
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'  # In JSON.


class Carried(NamedTuple):
    """An argument that becomes a message: to a subagent, to a later turn, or to the user."""

    argument: str  # Empty for all of them, which the end user is shown.
    stage: Stage
    screen: Screen

    async def passed(self, arguments_json: str) -> str:
        """The arguments, with that one as the guards left it. Raises `Blocked`."""
        if not self.argument:
            text = mended(re.sub(_STRING, _unescaped, arguments_json))
            left = await self.screen.text(self.stage, text, "arguments", is_arguments=True)
            return arguments_json if left == text else left
        # Numbers are read as floats, since an integer can have too many digits to parse.
        arguments = json.loads(arguments_json, parse_int=float)
        # Of a key that comes twice only the last is checked, so the other must not be kept.
        has_repeats = len(
            json.loads(arguments_json, parse_int=float, object_pairs_hook=list)
        ) > len(arguments)
        text = mended(str(arguments.get(self.argument, "")))
        left = await self.screen.text(self.stage, text, self.argument)
        if left == text and not has_repeats:
            return arguments_json
        return mended(json.dumps(arguments | {self.argument: left}, ensure_ascii=False))


def _unescaped(string: re.Match[str]) -> str:
    """Or a model could spell a word so that only its reader would see it."""
    return json.dumps(json.loads(string[0], strict=False), ensure_ascii=False)


def carried_by(screen: Screen, config: v1.AgentConfig, call: Call) -> Carried | None:
    """None unless the call carries a message, and a guard binds that."""
    agents, more = screen.agents, set()
    if tool := calls.client_tool(config, call.name):
        if not tool.for_user:
            return None
        argument, stage = "", OUTPUT
    elif call.name.startswith(SUBAGENT_PREFIX):
        named = v1.AgentConfig(agent_id=call.name.removeprefix(SUBAGENT_PREFIX))
        argument, stage, more = "task", INPUT, {agents.agent_id(named)}
    elif call.name.startswith(BACKEND_PREFIX):
        argument, stage = "task", INPUT
    elif call.name in _BUILT_IN and call.name in agents.built_in:
        argument, stage = _BUILT_IN[call.name]
    else:
        return None
    own = screen.for_call(call.id, more)
    return Carried(argument, stage, own) if own.binding(stage) else None


async def approval_reason(screen: Screen, config: v1.AgentConfig, call: Call) -> str:
    """Empty if the call may run unasked. Raises `Blocked`."""
    owners = guarding.owners_of_worker_tool(screen.agents, config, call.name)
    return await screen.for_call(call.id, owners).call(call)
