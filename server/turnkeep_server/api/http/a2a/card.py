"""An agent's card, which tells a client where and how to call it."""

from importlib.metadata import version

from turnkeep import v1
from turnkeep_server.api.access.identity import ANYONE
from turnkeep_server.api.checks.attachment_bytes import IMAGE_TYPES
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.jsonrpc import Json

_VERSION = version("turnkeep")


async def card_of(gateway: Gateway, name: str, base_url: str) -> Json | None:
    """None for an agent that is not the caller's to use."""
    agents = (await gateway.call(v1.ListAgentsRequest())).agents
    agent_id = name.partition("@")[0]
    found = [a for a in agents if a.agent_id == agent_id or (a.is_default and name == "default")]
    if not found and name != "default":
        return None
    description = (found and found[0].description) or f"The agent {name}."
    card: Json = {
        "name": name,
        "description": description,
        "version": _VERSION,
        "supportedInterfaces": [
            {
                "url": f"{base_url}/a2a/{name}",
                "protocolBinding": "JSONRPC",
                "protocolVersion": "1.0",
            }
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": ["text/plain", "application/json", "application/pdf", *IMAGE_TYPES],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [{"id": name, "name": name, "description": description, "tags": ["agent"]}],
    }
    if await gateway.identity() is not ANYONE:
        card["securitySchemes"] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
        card["securityRequirements"] = [{"schemes": {"bearer": {}}}]
    return card
