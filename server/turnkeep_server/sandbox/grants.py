"""What one confined program is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from turnkeep_server.config.sandbox import GrantsConfig


@dataclass(frozen=True, slots=True)
class ModelRoute:
    """Model calls that the proxy makes for the program, which knows only a stand-in for the key."""

    url: str  # The provider's base URL.
    paths: str  # A regular expression for the paths under it that take model calls.
    stand_in: str
    key: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # Added to each call.


@dataclass(frozen=True, slots=True)
class Grants:
    """Paths are the server's. The system's programs need no grant."""

    work: Path  # Where it starts. It may write here,
    state: Path  # and here, where its HOME and TMPDIR are.
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    models: tuple[ModelRoute, ...] = ()
    writes_work: bool = True
    is_minimal: bool = False  # No proxy, and of /etc only what loads a program. It starts sooner.
    # HTTPS_PROXY and the like, if its traffic is to go on by another proxy than the server's.
    onward: Mapping[str, str] = field(default_factory=dict, repr=False)

    def plus(self, *sections: GrantsConfig | None) -> "Grants":
        """With what the `sandbox` keys of a backend, a workspace or an MCP command add."""
        given = [each for each in sections if each]
        return replace(
            self,
            read=sum((each.read for each in given), self.read),
            write=sum((each.write for each in given), self.write),
            hosts=sum((each.hosts for each in given), self.hosts),
        )
