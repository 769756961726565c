"""`[sandbox]`, and the `sandbox` key of a backend, a workspace or an MCP command."""

import re
from typing import Annotated, Literal

import msgspec

from turnkeep_server.config.sections import Section

_HOST = re.compile(r"((?:\*\.)?[\w-]+(?:\.[\w-]+)*|\*|\[[0-9a-f:.]+\])\.?(?::([0-9]{1,5}))?", re.A)

Amount = Annotated[int, msgspec.Meta(ge=1, le=10**9)]


class SandboxConfig(Section, frozen=True):
    kind: Literal["auto", "bubblewrap", "landlock", "none"] = "auto"
    max_memory_mib: Amount = 8192  # Of all the processes in one sandbox.
    max_processes: Amount = 512
    max_file_mib: Amount = 4096
    hide: tuple[str, ...] = ()  # Loading adds the configuration file.


class GrantsConfig(Section, frozen=True):
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()


def host_and_ports(entry: str) -> tuple[str, tuple[int, ...]]:
    """What an entry of `hosts` stands for, or `ValueError`."""
    found = _HOST.fullmatch(entry.strip().lower())
    if not found or not 0 < int(found[2] or 1) < 65536:
        raise ValueError('must be like "pypi.org", "*.npmjs.org" or "git.example:8443"')
    return found[1].strip("[]"), (int(found[2]),) if found[2] else (80, 443)
