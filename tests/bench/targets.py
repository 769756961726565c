"""The servers that can be measured, and how each is started."""

from dataclasses import dataclass, replace

from tests.bench import clients


@dataclass(frozen=True)
class Target:
    command: str  # It runs in a copy of apps/, and may name {port}, {store} and {model}.
    client: type
    stores: tuple[str, ...]
    peer: str | None = None  # Its environment in peers.py. None is the project's own.
    wire_format: str = "openai"

    @property
    def is_turnkeep(self):
        return issubclass(self.client, clients.Turnkeep)


def _turnkeep(store, wire_format="openai"):
    command = "python -m turnkeep_server.cli serve --listen 127.0.0.1:{port} --store {store}"
    command += f" --model {wire_format}:scripted"
    return Target(command, clients.Turnkeep, (store,), wire_format=wire_format)


_RELAY = "python -m tests.bench.relay --database store.db --port {port}"
_AGENTIC_API = (
    "agentic-server --llm-api-base {model} --skip-llm-ready-check"
    " --gateway-host 127.0.0.1 --gateway-port {port} --db-url sqlite://store.db"
)
_AGNO = "uvicorn agno_app:app --no-access-log --port {port}"
_AEGRA = "uvicorn aegra_api.main:app --port {port}"
_ADK = (
    "adk api_server adk_agents --no-reload --auto_create_session"
    " --session_service_uri sqlite:///store.db --port {port}"
)
_LANGGRAPH = "langgraph dev --no-browser --no-reload --n-jobs-per-worker 128 --port {port}"

TARGETS = {
    "relay": Target(_RELAY, clients.Relay, ("sqlite",)),
    "turnkeep": _turnkeep("sqlite"),
    "turnkeep-unbatched": replace(_turnkeep("sqlite"), client=clients.TurnkeepUnbatched),
    "turnkeep-pg": _turnkeep("postgres"),
    "turnkeep-responses": _turnkeep("sqlite", "openai-responses"),
    "turnkeep-anthropic": _turnkeep("sqlite", "anthropic"),
    "turnkeep-gemini": _turnkeep("sqlite", "gemini"),
    "agentic-api": Target(
        _AGENTIC_API, clients.AgenticApi, ("sqlite",), "agentic-api", "openai-responses"
    ),
    "agno": Target(_AGNO, clients.Agno, ("sqlite",), "agno"),
    "agno-queue": Target(_AGNO, clients.AgnoQueued, ("postgres",), "agno"),
    "aegra": Target(_AEGRA, clients.LangGraph, ("postgres",), "aegra"),
    "aegra-redis": Target(_AEGRA, clients.LangGraph, ("postgres", "redis"), "aegra"),
    "adk": Target(_ADK, clients.Adk, ("sqlite",), "adk"),
    "langgraph-dev": Target(_LANGGRAPH, clients.LangGraphDev, (), "langgraph"),
}
