"""The agents of a fault run, and their tools. Each tool notes its every run as an `Effect`."""

from tests.faults.chaos.server_tools import TOOLS
from tests.support.calls import tool
from turnkeep import v1

QUEUE = "jobs"
GATED = ("charge", "refund", "publish", "archive")
IDEMPOTENT = ("fetch", "render")
SUBAGENT = "agent:helper"
WITHOUT_EFFECT = (SUBAGENT, "ask_user", "follow_up")

CONFIG = v1.AgentConfig(
    tools=["ship", "refund", "fetch", "mail", *WITHOUT_EFFECT],
    client_tools=[
        tool("note"),
        tool("charge"),
        tool("publish", queue=QUEUE),
        tool("print", queue=QUEUE),
        tool("render", queue=QUEUE, idempotent=True),
        tool("archive", queue=QUEUE, background=True),
    ],
    require_approval=["charge", "publish", "archive"],  # The subagent inherits these.
)
SECTIONS = f"""
{TOOLS}
[agents.helper]
tools = ["ship", "refund", "fetch", "mail", "ask_user", "{SUBAGENT}"]
client_tools = [
    {{ name = "note" }},
    {{ name = "charge" }},
    {{ name = "publish", queue = "{QUEUE}" }},
    {{ name = "print", queue = "{QUEUE}" }},
    {{ name = "render", queue = "{QUEUE}", idempotent = true }},
]
"""
