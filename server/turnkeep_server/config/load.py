"""Builds the configuration: a flag beats a `TURNKEEP_*` variable, which beats the file."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.config.access import check_access
from turnkeep_server.config.decode import BadValue, decode
from turnkeep_server.config.file import read_toml
from turnkeep_server.config.hooks import check_hooks
from turnkeep_server.config.paths import anchor_paths
from turnkeep_server.config.schema import Config, ServerConfig
from turnkeep_server.config.tools import check_tools
from turnkeep_server.config.webhooks import check_webhooks

DEFAULT_FILE = Path("turnkeep.toml")

# Each setting that has a flag and a variable, with the section and key that it overrides.
OVERRIDES = {
    "listen": ("server", "listen"),
    "http": ("server", "http_listen"),
    "store": ("store", "url"),
    "model": ("server", "model"),
    "processes": ("server", "processes"),
    "lease_seconds": ("server", "lease_seconds"),
    "allow_unauthenticated": ("server", "allow_unauthenticated"),
}


def load_config(
    environ: Mapping[str, str], path: Path | None = None, **flags: str | float | bool | None
) -> Config:
    """The configuration, or a `SetupError`. `flags` are named as in `OVERRIDES`; None is unset."""
    if path is None and environ.get("TURNKEEP_CONFIG"):
        path = Path(environ["TURNKEEP_CONFIG"])
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    config = Config() if path is None else _from_file(path)

    for name, (section, key) in OVERRIDES.items():
        variable = f"TURNKEEP_{name.upper()}"
        if flags.get(name) is not None:
            config = _override(config, section, key, flags[name], f"--{name.replace('_', '-')}")
        elif environ.get(variable):
            config = _override(config, section, key, environ[variable], variable)

    if store_variable := config.store.url_env:
        if not environ.get(store_variable):
            raise SetupError(f"{path}: store.url_env: the variable {store_variable} is not set")
        config = replace(config, store=replace(config.store, url=environ[store_variable].strip()))
    _check_processes(config)
    return config


def _check_processes(config: Config) -> None:
    if (count := config.server.processes) == 1:
        return
    if config.store.url.strip().startswith("sqlite:"):
        raise SetupError(
            f"{count} processes need PostgreSQL: a SQLite store is locked by one process, and "
            "cannot tell others of its changes. Give --store a postgresql:// URL, or run one "
            "process. `turnkeep copy-store` moves your sessions."
        )
    if sys.platform != "linux":
        raise SetupError(
            f"{count} processes need Linux, which spreads one port's connections over them. "
            "Here, run replicas behind a load balancer."
        )


def _override(config: Config, section: str, key: str, value: object, source: str) -> Config:
    if isinstance(value, str):
        value = value.strip()  # An env file saved on Windows leaves a carriage return.
    try:
        given = decode({section: {key: value}}, Config, from_text=True)
        _check_addresses(given.server)
    except BadValue as error:
        raise SetupError(f"{source}: {error.problem}") from None
    changes = {key: getattr(getattr(given, section), key)}
    if key == "url":
        changes["url_env"] = None
    return replace(config, **{section: replace(getattr(config, section), **changes)})


def _from_file(path: Path) -> Config:
    table = read_toml(path)
    try:
        config = decode(table, Config)
        _check_addresses(config.server)
        _check_origins(config)
        if config.store.url_env and "url" in table["store"]:
            raise BadValue("store", "set url or url_env, not both")
        _check_zeros(config)
        check_access(config)
        check_tools(config)
        check_hooks(config)
        check_webhooks(config.webhooks)
        return anchor_paths(config, table, path.absolute())
    except BadValue as error:
        raise SetupError(f"{path}: {error.key}: {error.problem}") from None


def _check_zeros(config: Config) -> None:
    """Elsewhere 0 often means no limit. Here it would delete every session, or fail every call."""
    if config.store.retention is not None and not config.store.retention:
        raise BadValue("store.retention", "must be more than 0; to keep sessions, leave it out")
    if config.store.feed_retention < 1:
        raise BadValue("store.feed_retention", "must be at least 1s")
    for name, provider in config.providers.items():
        if not provider.idle_timeout:
            raise BadValue(f"providers.{name}.idle_timeout", "must be more than 0")


def _check_origins(config: Config) -> None:
    for index, origin in enumerate(config.server.http_origins):
        key = f"server.http_origins[{index}]"
        if origin == "*" and config.auth is None:
            raise BadValue(key, "with no [auth], * would let any web page run agents on your keys")
        if not re.fullmatch(r"\*|[A-Za-z][\w+.-]*://[\w.:\[\]-]+/?", origin, re.ASCII):
            raise BadValue(
                key, f"{quoted(origin)} is not an origin, such as https://app.example.com"
            )


def _check_addresses(server: ServerConfig) -> None:
    for key in ("listen", "health_listen", "http_listen"):
        if (address := getattr(server, key)) is not None:
            _check_listen(address, f"server.{key}")


def _check_listen(address: str, key: str) -> None:
    # gRPC itself would take port 70000 as 4464, and a missing port as 443.
    found = re.fullmatch(r"(\[[^\s\]]+\]|[^\s:/]+):([0-9]{1,5})", address)
    if not found or int(found[2]) > 65535:
        problem = f"{quoted(address)} is not HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051"
        raise BadValue(key, problem)
