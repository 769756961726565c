"""A scripted model that does what its task spells out, so that trees of agents need no script."""

import collections
import itertools
import json

from tests.support.calls import kind
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1
from turnkeep_server.models.wire.names import wire_name


def plan(*calls):
    """A task that makes the model ask for these calls at once, and answer with their results."""
    return "plan " + json.dumps(calls)


def use(name, **arguments):
    return [name, arguments]


def ask(agent, task, conversation="default"):
    return use(f"agent:{agent}", task=task, conversation=conversation)


def calling(name, **arguments):
    return Say(calls=[Use(wire_name(name), arguments)])


class Follower:
    """The task `hold NAME` stops its reply at `gates[NAME]`. Other tasks are echoed."""

    def __init__(self):
        self.gates = collections.defaultdict(Gate)

    def __call__(self, received):
        results = list(itertools.takewhile(lambda m: m.role == "tool", reversed(received.messages)))
        if results:
            return Say(" | ".join(message.text for message in reversed(results)) or "nothing")
        verb, _, rest = received.last_user_text.partition(" ")
        if verb == "plan":
            return Say(calls=[Use(wire_name(name), given) for name, given in json.loads(rest)])
        if verb == "hold":
            return Say("held", self.gates[rest], f" {rest}")
        return Say("echo: " + received.last_user_text[:100])


def outcomes(result):
    return [
        v1.ToolOutcome.Name(each.outcome).removeprefix("TOOL_OUTCOME_")
        for each in result.tool_results
    ]


def ending(result):
    """Such as `COMPLETED` or, for a failed turn, its reason."""
    if result.state == v1.AGENT_STATE_FAILED:
        return v1.ErrorReason.Name(result.error.reason).removeprefix("ERROR_REASON_")
    return v1.AgentState.Name(result.state).removeprefix("AGENT_STATE_")


def innermost(event):
    return innermost(event.child_event.event) if kind(event) == "child_event" else event


async def children(api, session_id):
    return (await api.ListSessions(parent_session_id=session_id, page_size=100)).sessions


async def allow(api, session_id, call, **fields):
    await api.ConfirmToolCall(session_id=session_id, tool_call_id=call.id, allow=True, **fields)
