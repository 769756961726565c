"""How the protocols name an agent, and a session: by its id, or else by a key."""

import re
from typing import TypedDict

from turnkeep import v1

_SESSION_ID = re.compile(r"ses_[0-9a-f]+")


class SessionName(TypedDict, total=False):
    session_id: str
    session_key: str


def session_named(name: str) -> SessionName:
    """Fields for a request. An id must exist, and a key makes its session on first use."""
    return {"session_id": name} if _SESSION_ID.fullmatch(name) else {"session_key": name}


def config_for(agent: str) -> v1.AgentConfig | None:
    """To be merged. `default` leaves a session that exists with the agent that it has."""
    return None if agent == "default" else v1.AgentConfig(agent_id=agent)
