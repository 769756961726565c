"""Which of the server's paths a confined program sees, whichever mechanism enforces it."""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from turnkeep_server.config.schema import Config
from turnkeep_server.config.secrets import secret_files
from turnkeep_server.sandbox.grants import Grants

_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# Of /etc, only what programs need in order to run.
_SETTINGS = re.compile(
    r"alternatives|ca-certificates.*|crypto-policies|debian_version|fonts|group|hosts|java.*"
    r"|ld\.so\..*|ld-musl.*|locale\.alias|localtime|magic|maven|mime\.types|nsswitch\.conf"
    r"|os-release|passwd|perl|protocols|python3.*|services|shells|terminfo|timezone"
    r"|claude-code|codex|gemini-cli"  # The policies that an administrator sets for the CLIs.
)
_LOADER = re.compile(r"alternatives|ld\.so\.cache|ld-musl.*")
_CERTIFICATES = (
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem"),
)
# Where images and operators keep applications and their settings, among the system's programs.
_NOT_PROGRAMS = ("/usr/src", "/usr/app", "/usr/local/etc", "/usr/local/src", "/usr/local/var")
_MOST_LINKS = 40


@dataclass(frozen=True, slots=True)
class View:
    """Its paths hold no links. Of those that lie above a file, the nearest decides."""

    shown: dict[Path, bool]  # Whether each may be written.
    hidden: list[Path]  # Each lies within something that is shown.
    links: dict[Path, str]  # Those that lead to what is shown, with their targets.


def view_of(grants: Grants, private: Iterable[str]) -> View:
    names, certificates = (_LOADER, ()) if grants.is_minimal else (_SETTINGS, _CERTIFICATES)
    settings = [f"/etc/{name}" for name in os.listdir("/etc") if names.fullmatch(name)]
    wanted = dict.fromkeys([*_PROGRAMS, *settings, *certificates, *grants.read], False)
    wanted |= {str(grants.work): grants.writes_work, str(grants.state): True}
    wanted |= dict.fromkeys(grants.write, True)
    writable = [os.path.realpath(path) for path, writes in wanted.items() if writes]
    shown: dict[Path, bool] = {}
    links: dict[Path, str] = {}
    for path, writes in wanted.items():
        if os.path.exists(path):
            real, followed = _resolved(path)
            # An agent may have planted a link that lies where it can write.
            if not any(is_within(link, writable) for link in followed):
                shown[real] = writes or shown.get(real, False)
                links |= followed
    secret = {Path(os.path.realpath(path)) for path in private if os.path.exists(path)}
    hidden: list[Path] = []
    for each in sorted(secret - shown.keys()):
        nearest = next((above for above in each.parents if above in shown or above in hidden), None)
        if nearest in shown:
            hidden.append(each)
    return View(shown, hidden, links)


def private_paths(config: Config) -> Iterator[str]:
    """What stays hidden though a folder above it is shown. Only a grant that names it shows it."""
    yield from (*_NOT_PROGRAMS, ".env", config.server.data_dir, *config.sandbox.hide)
    yield from secret_files(config)
    if tls := config.server.tls:
        yield tls.key
    if (url := config.store.url.strip()).startswith("sqlite:///"):
        store = os.path.realpath(os.path.expanduser(url.removeprefix("sqlite:///")))
        yield from (store, *glob.glob(f"{glob.escape(store)}[-.]*"))
    yield from (each.config_dir for each in config.backends.values() if each.config_dir)
    for workspace in config.workspaces.values():
        yield workspace.path or (workspace.git or "").removeprefix("file://")


def install_of(command: Sequence[str], search_path: str) -> tuple[str, ...]:
    """What a command must read to run: its program's install, its interpreter's, and its files."""
    program = shutil.which(command[0], path=search_path)
    files = [each for each in command[1:] if os.path.isabs(each) and os.path.isfile(each)]
    found = [path for file in files for path in _package_of(file)]
    if program:
        found += _package_of(program := os.path.abspath(program))
        if interpreter := shutil.which(_interpreter_of(program), path=search_path):
            found += _package_of(interpreter)
    return tuple(found)


def is_within(path: Path, folders: Iterable[Path | str]) -> bool:
    return any(f"{path}/".startswith(f"{str(folder).rstrip('/')}/") for folder in folders)


def _package_of(file: str) -> list[str]:
    real, links = _resolved(file)
    found = [Path(file)]
    if "node_modules" in real.parts:
        found.append(Path(*real.parts[: real.parts.index("node_modules") + 1]))
    for step in (*links, real):
        prefix = step.parent.parent
        # Not the whole prefix, which may be ~/.local or a home.
        if step.parent.name == "bin" and (step == real or (prefix / "pyvenv.cfg").exists()):
            found += [prefix / name for name in ("lib", "lib64", "libexec", "pyvenv.cfg")]
    return [str(each) for each in found]


def _interpreter_of(script: str) -> str:
    try:
        with open(script, "rb") as file:
            found = re.match(rb"#! *(?:\S*/env +(?:-\S+ +)*)?(\S+)", file.read(512))
    except OSError:
        return ""
    return os.fsdecode(found[1]) if found else ""


def _resolved(path: str) -> tuple[Path, dict[Path, str]]:
    """The real path, and each link on the way to it."""
    real, links = "/", dict[Path, str]()
    ahead = os.path.join(os.getcwd(), path).split("/")
    for _ in range(_MOST_LINKS):
        while ahead and not os.path.islink(step := os.path.normpath(os.path.join(real, ahead[0]))):
            real, ahead = step, ahead[1:]
        if not ahead:
            break
        target = links[Path(step)] = os.readlink(step)
        real, ahead = "/" if target.startswith("/") else real, [*target.split("/"), *ahead[1:]]
    return Path(real), links
