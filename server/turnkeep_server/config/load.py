"""Builds the configuration: a flag beats a `TURNKEEP_*` variable, which beats the file."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from turnkeep_server.config.access import check_access
from turnkeep_server.config.decode import BadValue, decode
from turnkeep_server.config.schema import Config, LocalConfig, McpConfig, StoreConfig, ToolConfig
from turnkeep_server.config.tools import check_tools
from turnkeep_server.core.errors import SetupError, quoted
from turnkeep_server.core.limits import MIB

Tools = TypeVar("Tools", ToolConfig, McpConfig)

DEFAULT_FILE = Path("turnkeep.toml")
FILE_BYTES = 4 * MIB
SQLITE = "sqlite:///"

# Each setting that has a flag and a variable, with the section and key that it overrides.
OVERRIDES = {
    "listen": ("server", "listen"),
    "store": ("store", "url"),
    "model": ("server", "model"),
    "lease_seconds": ("server", "lease_seconds"),
    "allow_unauthenticated": ("server", "allow_unauthenticated"),
}
_BACKSLASH_ADVICE = 'write paths with forward slashes, as in "C:/data/turnkeep.db"'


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
    return config


def _override(config: Config, section: str, key: str, value: object, source: str) -> Config:
    if isinstance(value, str):
        value = value.strip()  # An env file saved on Windows leaves a carriage return.
    try:
        given = decode({section: {key: value}}, Config, from_text=True)
        _check_listen(given.server.listen)
    except BadValue as error:
        raise SetupError(f"{source}: {error.problem}") from None
    changes = {key: getattr(getattr(given, section), key)}
    if key == "url":
        changes["url_env"] = None
    return replace(config, **{section: replace(getattr(config, section), **changes)})


def _from_file(path: Path) -> Config:
    table = _parse(path)
    folder = path.absolute().parent
    try:
        config = decode(table, Config)
        _check_listen(config.server.listen)
        if config.server.health_listen is not None:
            _check_listen(config.server.health_listen, "server.health_listen")
        check_access(config)
        config = _anchor_tls(config, folder)
        if "url" in table.get("store", {}):
            config = replace(config, store=_anchor_store(config.store, folder))
        if "data_dir" in table.get("server", {}):
            data_dir = str(_anchor("server.data_dir", config.server.data_dir, folder))
            config = replace(config, server=replace(config.server, data_dir=data_dir))
        config = _anchor_backends(config, folder)
        check_tools(config)
        config = replace(
            config,
            tools=_anchor_folders("tools", config.tools, folder),
            mcp=_anchor_folders("mcp", config.mcp, folder),
        )
        return replace(config, local=_anchor_models(config.local, folder))
    except BadValue as error:
        raise SetupError(f"{path}: {error.key}: {error.problem}") from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise SetupError(f"{path}: cannot read the configuration: {error.strerror}") from None
    if len(data) > FILE_BYTES:
        raise SetupError(f"{path}: a configuration may have at most {FILE_BYTES:,} bytes")
    if b"\0" in data:
        raise SetupError(f'{path}: this is UTF-16 ("Unicode") or not text; save it as UTF-8')
    try:
        text = data.decode("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise SetupError(f"{path}: values are nested too deeply") from None
    except ValueError as error:
        raise SetupError(f"{path}: not valid TOML: {error}{_hint(text, error)}") from None


def _hint(text: str, error: ValueError) -> str:
    """The likely cause of a syntax error. It never shows the line, which may hold a secret."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1 if found else -1]
    if "\\" in line:
        return f". A backslash starts an escape: {_BACKSLASH_ADVICE}"
    if re.search("[“”‘’]", line):
        return ". That line has curly quotes: use straight ones"
    if re.search(r"[^\S \t\r]", line):
        return ". That line has a non-breaking or other unusual space: use a plain one"
    if "Invalid value" in str(error):
        return ". Text needs quotes, and true and false are lower case"
    return ""


def _check_listen(address: str, key: str = "server.listen") -> None:
    # gRPC itself would take port 70000 as 4464, and a missing port as 443.
    found = re.fullmatch(r"(\[[^\s\]]+\]|[^\s:/]+):([0-9]{1,5})", address)
    if not found or int(found[2]) > 65535:
        problem = f"{quoted(address)} is not HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051"
        raise BadValue(key, problem)


def _anchor_store(store: StoreConfig, folder: Path) -> StoreConfig:
    if store.url_env:
        raise BadValue("store", "set url or url_env, not both")
    if not store.url.startswith(SQLITE) or store.url in (SQLITE, f"{SQLITE}:memory:"):
        return store
    location = _anchor("store.url", store.url.removeprefix(SQLITE), folder)
    return replace(store, url=f"{SQLITE}{location}")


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


def _anchor(key: str, written: str, folder: Path) -> Path:
    """A path from the file, which is relative to that file's folder."""
    # "data\new.db" is valid TOML, with a line break in it.
    if re.search(r"[\\\x00-\x1f]", written):
        raise BadValue(key, f"has a backslash or a control character: {_BACKSLASH_ADVICE}")
    return Path.home() / written[2:] if written.startswith("~/") else folder / written
