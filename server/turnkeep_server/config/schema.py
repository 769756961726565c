"""The sections and keys of turnkeep.toml. docs/configuration.md explains each."""

from typing import Annotated, Any, Literal

import msgspec

WireFormat = Literal["openai", "openai-responses", "anthropic", "gemini"]
Positive = Annotated[int, msgspec.Meta(ge=1)]


class Seconds(float):
    """A length of time, written as `"90s"`, `"30d"` or a number of seconds."""


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class ServerConfig(Section, frozen=True):
    listen: str = "127.0.0.1:50051"
    model: str | None = None
    drain: Seconds = Seconds(20)
    lease_seconds: Annotated[float, msgspec.Meta(ge=1, le=3600)] = 10.0
    max_running_sessions: Positive = 2048
    allow_unauthenticated: bool = False


class StoreConfig(Section, frozen=True):
    url: str = "sqlite:///turnkeep.db"
    url_env: str | None = None  # Loading reads that variable into `url`.


class ProviderConfig(Section, frozen=True):
    format: WireFormat | None = None  # Needed unless the section is named for a format.
    base_url: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    headers_env: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    omit_body: tuple[str, ...] = ()  # Fields to leave out of each request, as dotted paths.
    max_attempts: Positive = 5
    first_backoff: Seconds = Seconds(0.5)
    idle_timeout: Seconds = Seconds(300)


class LocalConfig(Section, frozen=True):
    # The embedded models that requests may name, each a Hugging Face name or a folder.
    models: dict[str, str] = {}


class ToolConfig(Section, frozen=True):
    python: str  # "module:function"
    require_approval: bool = False
    idempotent: bool = False
    timeout: Seconds = Seconds(600)
    description: str | None = None  # Unset: the docstring's.
    folder: str = "."  # Where the module is looked for, besides the installed packages.


class McpConfig(Section, frozen=True):
    command: list[str] | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    headers_env: dict[str, str] = {}
    env: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()
    folder: str = "."  # Where the command runs.
    timeout: Seconds = Seconds(600)
    # Every tool of the server, or those whose own name matches one of the globs.
    require_approval: bool | list[str] = False
    idempotent: bool | list[str] = False


class Config(Section, frozen=True):
    server: ServerConfig = ServerConfig()
    store: StoreConfig = StoreConfig()
    providers: dict[str, ProviderConfig] = {}
    local: LocalConfig = LocalConfig()
    tools: dict[str, ToolConfig] = {}
    mcp: dict[str, McpConfig] = {}
