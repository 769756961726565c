"""Makes the paths in a configuration file absolute. They are relative to the file's folder."""

import re
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from turnkeep_server.config.decode import BadValue
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.sandbox import host_and_ports
from turnkeep_server.config.schema import (
    BackendConfig,
    Config,
    GuardConfig,
    LocalConfig,
    McpConfig,
    StoreConfig,
    ToolConfig,
    WorkspaceConfig,
)

Tools = TypeVar("Tools", ToolConfig, McpConfig, ProviderConfig, GuardConfig)
Granting = TypeVar("Granting", BackendConfig, WorkspaceConfig, McpConfig)

BACKSLASH_ADVICE = 'write paths with forward slashes, as in "C:/data/turnkeep.db"'
_SQLITE = "sqlite:///"


def anchor_paths(config: Config, written: dict[str, Any], file: Path) -> Config:
    """`written` is the file's table. The default store and data folder stay relative."""
    folder = file.parent
    config = _anchor_secret_files(_anchor_sandboxes(config, file), folder)
    if "url" in written.get("store", {}):
        config = replace(config, store=_anchor_store(config.store, folder))
    if "data_dir" in written.get("server", {}):
        data_dir = str(_anchor("server.data_dir", config.server.data_dir, folder))
        config = replace(config, server=replace(config.server, data_dir=data_dir))
    return replace(
        _anchor_backends(_anchor_tls(config, folder), folder),
        tools=_anchor_folders("tools", config.tools, folder),
        mcp=_anchor_folders("mcp", config.mcp, folder),
        guards=_anchor_folders("guards", config.guards, folder),
        providers=_anchor_folders("providers", config.providers, folder),
        local=_anchor_models(config.local, folder),
    )


def _anchor_store(store: StoreConfig, folder: Path) -> StoreConfig:
    if not store.url.startswith(_SQLITE) or store.url in (_SQLITE, f"{_SQLITE}:memory:"):
        return store
    location = _anchor("store.url", store.url.removeprefix(_SQLITE), folder)
    return replace(store, url=f"{_SQLITE}{location}")


def _anchor_secret_files(config: Config, folder: Path) -> Config:
    def anchored(key: str, written: str | None) -> str | None:
        return written and str(_anchor(key, written, folder))

    providers = {
        name: replace(
            each, api_key_file=anchored(f"providers.{name}.api_key_file", each.api_key_file)
        )
        for name, each in config.providers.items()
    }
    tokens = tuple(
        replace(each, token_file=anchored(f"auth.tokens[{index}].token_file", each.token_file))
        for index, each in enumerate(config.auth.tokens if config.auth else ())
    )
    auth = config.auth and replace(config.auth, tokens=tokens)
    return replace(config, providers=providers, auth=auth)


def _anchor_tls(config: Config, folder: Path) -> Config:
    if (tls := config.server.tls) is None:
        return config
    paths = {
        key: str(_anchor(f"server.tls.{key}", written, folder))
        for key, written in asdict(tls).items()
        if written is not None
    }
    return replace(config, server=replace(config.server, tls=replace(tls, **paths)))


def _anchor_models(local: LocalConfig, folder: Path) -> LocalConfig:
    models = {}
    for name, source in local.models.items():
        location = _anchor(f"local.models.{name}", source, folder)
        is_folder = source.startswith((".", "~")) or location.is_dir()
        models[name] = str(location) if is_folder else source
    return replace(local, models=models)


def _anchor_folders(section: str, entries: dict[str, Tools], folder: Path) -> dict[str, Tools]:
    return {
        name: replace(entry, folder=str(_anchor(f"{section}.{name}.folder", entry.folder, folder)))
        for name, entry in entries.items()
    }


def _anchor_backends(config: Config, folder: Path) -> Config:
    backends, workspaces = dict(config.backends), dict(config.workspaces)
    for name, backend in config.backends.items():
        if backend.config_dir:
            location = _anchor(f"backends.{name}.config_dir", backend.config_dir, folder)
            backends[name] = replace(backends[name], config_dir=str(location))
        if backend.command and "/" in backend.command[0]:
            program = _anchor(f"backends.{name}.command", backend.command[0], folder)
            backends[name] = replace(backends[name], command=(str(program), *backend.command[1:]))
    for name, workspace in config.workspaces.items():
        if workspace.path:
            location = _anchor(f"workspaces.{name}.path", workspace.path, folder)
            workspaces[name] = replace(workspaces[name], path=str(location))
        # As git reads it, a colon before any slash makes a URL.
        if workspace.git and not re.match("[^/]+:", workspace.git):
            location = _anchor(f"workspaces.{name}.git", workspace.git, folder)
            workspaces[name] = replace(workspaces[name], git=str(location))
    return replace(config, backends=backends, workspaces=workspaces)


def _anchor_sandboxes(config: Config, file: Path) -> Config:
    folder = file.parent
    hide = _anchor_each("sandbox.hide", (*config.sandbox.hide, ".env"), folder)
    return replace(
        config,
        sandbox=replace(config.sandbox, hide=(*hide, str(file))),
        backends=_anchor_grants("backends", config.backends, folder),
        workspaces=_anchor_grants("workspaces", config.workspaces, folder),
        mcp=_anchor_grants("mcp", config.mcp, folder),
    )


def _anchor_grants(section: str, entries: dict[str, Granting], folder: Path) -> dict[str, Granting]:
    anchored = dict(entries)
    for name, entry in entries.items():
        if grants := entry.sandbox:
            key = f"{section}.{name}.sandbox"
            for index, host in enumerate(grants.hosts):
                try:
                    host_and_ports(host)
                except ValueError as error:
                    raise BadValue(f"{key}.hosts[{index}]", str(error)) from None
            read = _anchor_each(f"{key}.read", grants.read, folder)
            write = _anchor_each(f"{key}.write", grants.write, folder)
            anchored[name] = replace(entry, sandbox=replace(grants, read=read, write=write))
    return anchored


def _anchor_each(key: str, written: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    if "" in written:
        raise BadValue(key, "has an empty path")
    return tuple(str(_anchor(key, each, folder)) for each in written)


def _anchor(key: str, written: str, folder: Path) -> Path:
    # "data\new.db" is valid TOML, with a line break in it.
    if re.search(r"[\\\x00-\x1f]", written):
        raise BadValue(key, f"has a backslash or a control character: {BACKSLASH_ADVICE}")
    return Path.home() / written[2:] if written.startswith("~/") else folder / written
