"""The sections and keys of turnkeep.toml. docs/reference/configuration.md explains each."""

from typing import Annotated, Literal

import msgspec

from turnkeep_server.base import limits
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.sandbox import GrantsConfig, SandboxConfig
from turnkeep_server.config.sections import Count, Dollars, Positive, Seconds, Section, SmallCount
from turnkeep_server.config.webhooks import WebhookConfig

Scope = Literal["read", "run", "approve", "work", "manage", "admin"]


class TlsConfig(Section, frozen=True):
    cert: str
    key: str
    client_ca: str | None = None  # Turns on mutual TLS.


class ServerConfig(Section, frozen=True):
    listen: str = "127.0.0.1:50051"
    health_listen: str | None = None
    http_listen: str | None = None
    http_origins: tuple[str, ...] = ()  # Of other sites' pages that may call the HTTP port.
    tls: TlsConfig | None = None
    processes: Annotated[int, msgspec.Meta(ge=1, le=limits.PROCESSES)] = 1
    model: str | None = None
    drain: Seconds | None = None
    lease_seconds: Annotated[float, msgspec.Meta(ge=1, le=3600)] = 10.0
    max_running_sessions: Positive = 2048
    worker_heartbeat: Seconds = Seconds(10)
    allow_unauthenticated: bool = False
    data_dir: str = "turnkeep-data"  # Agent CLIs' clones and transcripts.
    max_cli_processes: Positive = 8


class StoreConfig(Section, frozen=True):
    retention: Seconds | None = None
    feed_retention: Seconds = Seconds(7 * 86_400)
    url: str = "sqlite:///turnkeep.db"
    url_env: str | None = None  # Loading reads that variable into `url`.


class TokenConfig(Section, frozen=True):
    name: str
    owner: str
    scopes: tuple[Scope, ...]
    token_env: str | None = None
    token_file: str | None = None  # Unlike a variable, it can change while the server runs.


class JwtConfig(Section, frozen=True):
    jwks_url: str
    issuer: str
    audience: str | list[str]
    owner_claim: str = "sub"
    scopes_claim: str | list[str] | None = None
    scope_prefix: str | None = None
    user_claim: str | None = None  # Unset: no JWT has the scope `chat`.
    user_agents: tuple[str, ...] = ()


class AuthConfig(Section, frozen=True):
    tokens: tuple[TokenConfig, ...] = ()
    jwt: JwtConfig | None = None
    allow: tuple[str, ...] = ()  # Entries that every owner has.


class LocalConfig(Section, frozen=True):
    # The embedded models that requests may name, each a Hugging Face name or a folder.
    models: dict[str, str] = {}


class ToolConfig(Section, frozen=True):
    python: str  # "module:function"
    require_approval: bool = False
    idempotent: bool = False
    sequential: bool = False
    background: bool = False
    timeout: Seconds = Seconds(600)
    description: str | None = None  # Unset: the docstring's.
    folder: str = "."  # Where the module is looked for, besides the installed packages.


class McpConfig(Section, frozen=True):
    command: list[str] | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    headers_env: dict[str, str] = {}
    headers_from: str | None = None  # "module:function", which gives each user's own.
    env: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()
    folder: str = "."  # Where the command runs, or where that module is looked for.
    sandbox: GrantsConfig | None = None  # Unset: the command is not confined.
    timeout: Seconds = Seconds(600)
    # Every tool of the server, or those whose own name matches one of the globs.
    require_approval: bool | list[str] = False
    idempotent: bool | list[str] = False
    sequential: bool = False
    background: bool | list[str] = False


class GuardConfig(Section, frozen=True):
    python: str  # "module:function"
    on: Literal["input", "output", "tool_call"]
    agents: tuple[str, ...] | None = None  # Unset: it binds every session.
    timeout: Seconds = Seconds(10)
    folder: str = "."


class ClientToolConfig(Section, frozen=True):
    name: str
    description: str | None = None
    input_schema_json: str | None = None
    timeout: Seconds | None = None
    queue: str | None = None
    sticky: bool = False
    for_user: bool = False
    sequential: bool = False
    background: bool = False
    idempotent: bool = False


class BudgetConfig(Section, frozen=True):
    max_total_tokens: Count | None = None
    max_duration: Seconds | None = None
    max_subagent_calls: SmallCount | None = None
    max_model_calls: SmallCount | None = None


class WorkspaceChoice(Section, frozen=True):
    name: str
    ref: str | None = None


class NamedAgentConfig(Section, frozen=True):
    """A description, and the fields of `AgentConfig`."""

    description: str = ""
    model: str | None = None
    system_prompt: str | None = None
    temperature: float | None = None
    max_iterations: SmallCount | None = None
    max_output_tokens: SmallCount | None = None
    reasoning_effort: str | None = None
    tool_choice: str | None = None
    client_tools: tuple[ClientToolConfig, ...] = ()
    tools: tuple[str, ...] = ()
    require_approval: tuple[str, ...] = ()
    approval_timeout: Seconds | None = None
    step_mode: bool | None = None
    output_schema_json: str | None = None
    budget: BudgetConfig | None = None
    fallback_models: tuple[str, ...] = ()
    outage_timeout: Seconds | None = None
    provider_options_json: str | None = None
    backend: str | None = None
    workspace: WorkspaceChoice | None = None


class BackendConfig(Section, frozen=True):
    kind: Literal["claude-code", "codex", "gemini", "acp"] | None = None  # Default: its name.
    enabled: bool = True
    command: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    env: dict[str, str] = {}
    config_dir: str | None = None  # The CLI's own folder, for its login and settings.
    auto_approve: tuple[str, ...] = ()
    sandbox: GrantsConfig = GrantsConfig()
    expose_keys: bool = False  # For a CLI that cannot make its model calls through the proxy.


class WorkspaceConfig(Section, frozen=True):
    git: str | None = None
    git_env: str | None = None  # Instead of `git`, for a URL that holds a password.
    path: str | None = None
    setup: str | tuple[str, ...] | None = None  # For the shell, or a program and its arguments.
    sandbox: GrantsConfig = GrantsConfig()


class LimitsConfig(Section, frozen=True):
    """For each owner. `config.owners.limits_of` has the defaults."""

    max_running_turns: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None
    max_queued_turns: Count | None = None
    usd_per_day: Dollars | None = None
    requests_per_second: Annotated[float, msgspec.Meta(ge=0.001, le=1e6)] | None = None
    max_open_streams: Positive | None = None
    # For each of its end users, in what they do with the scope `chat`.
    user_max_running_turns: Positive | None = None
    user_tokens_per_day: Count | None = None
    user_bytes_per_day: Count | None = None
    user_max_sessions: Positive | None = None
    user_requests_per_second: Annotated[float, msgspec.Meta(ge=0.001, le=1e6)] | None = None
    user_max_open_calls: Positive | None = None


class OwnerConfig(Section, frozen=True):
    allow: tuple[str, ...] = ()
    limits: LimitsConfig = LimitsConfig()


class TelemetryConfig(Section, frozen=True):
    """The rest is in the standard OTEL_* variables."""

    metrics_listen: str | None = None
    capture_content: bool = False
    # Where the console links a trace to.
    trace_url: Annotated[str, msgspec.Meta(pattern=r"^https?://.*\{trace_id\}")] | None = None


class Config(Section, frozen=True):
    default_agent: str | None = None
    agents: dict[str, NamedAgentConfig] = {}
    server: ServerConfig = ServerConfig()
    store: StoreConfig = StoreConfig()
    auth: AuthConfig | None = None
    providers: dict[str, ProviderConfig] = {}
    local: LocalConfig = LocalConfig()
    backends: dict[str, BackendConfig] = {}
    workspaces: dict[str, WorkspaceConfig] = {}
    sandbox: SandboxConfig = SandboxConfig()
    tools: dict[str, ToolConfig] = {}
    mcp: dict[str, McpConfig] = {}
    guards: dict[str, GuardConfig] = {}
    webhooks: dict[str, WebhookConfig] = {}
    limits: LimitsConfig = LimitsConfig()
    owners: dict[str, OwnerConfig] = {}
    telemetry: TelemetryConfig = TelemetryConfig()
