"""An agent as a tool: its description, its arguments and its result."""

import msgspec

from turnkeep import v1
from turnkeep_server.api.http import reports
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.jsonrpc import Json


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    task: str
    session_key: str | None = None


_INPUT = {
    "type": "object",
    "properties": {
        "task": {
            "type": "string",
            "description": "What the agent should do, or the answer to its question. Leave it "
            "empty, with a session_key, to get the result of that conversation's last task.",
        },
        "session_key": {
            "type": "string",
            "description": "Continues a conversation: the session_key that an earlier result gave, "
            "or a name of your own. Without it the agent starts afresh.",
        },
    },
    "required": ["task"],
    "additionalProperties": False,
}
_TOLD = ("output", "note", "state", "session_id", "turn_id")
_OUTPUT = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in _TOLD},
    "required": _TOLD,
}


async def listed(gateway: Gateway) -> list[Json]:
    agents = (await gateway.call(v1.ListAgentsRequest())).agents
    return [
        {
            "name": agent.agent_id,
            "description": agent.description or f"Gives a task to the agent {agent.agent_id}.",
            "inputSchema": _INPUT,
            "outputSchema": _OUTPUT,
        }
        for agent in agents or [v1.AgentInfo(agent_id="default")]
    ]


async def result_of(gateway: Gateway, result: v1.AgentResult) -> Json:
    """Hosts show a model either the text or the structured content, so each has all of it."""
    output, note = await reports.answer_of(gateway, result), reports.why_no_answer(result)
    is_question = bool(reports.questions_of(result)) and result.state != v1.AGENT_STATE_PAUSED
    if is_question:
        output, advice = note, "That is a question. Send the answer as the next task"
    elif result.done:
        advice = "To go on with this conversation, call again"
    else:
        advice = "Do not repeat the task. For its result, call again later with an empty task"
    is_error = bool(note) and not is_question
    note = f'{note if is_error else ""}\n{advice}, with session_key "{result.session_id}".'.strip()
    state = v1.AgentState.Name(result.state).removeprefix("AGENT_STATE_").lower()
    told = (output, note, state, result.session_id, result.turn_id)
    return {
        "content": [{"type": "text", "text": text} for text in (output, note) if text],
        "structuredContent": dict(zip(_TOLD, told, strict=True)),
        "isError": is_error,
    }


def failure(problem: str) -> Json:
    """For a mistake that the calling model can read and correct."""
    return {"content": [{"type": "text", "text": problem}], "isError": True}
