"""What the HTTP layer needs from a wire format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from turnkeep_server.models.model import Prompt
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire.assembly import Assembly
from turnkeep_server.models.wire.sse import EventStream

Json = dict[str, Any]


class Target(NamedTuple):
    """The model that a request is for."""

    full_name: str  # `provider:name`
    name: str
    quirks: Quirks
    continuation: str = ""  # The token with which a paused reply goes on.


class Reader(Protocol):
    def read(self, frame: bytes) -> None:
        """Takes one event's data. If that does not decode, it raises before changing anything."""

    def close(self) -> None:
        """Hands the assembly whatever was held back until the stream's end."""


@dataclass(frozen=True, slots=True)
class Format:
    name: str
    base_url: str
    base_url_variable: str
    key_variables: tuple[str, ...]
    headers: Callable[[str], dict[str, str]]  # From the key, which may be empty.
    path: Callable[[str, str], str]  # From the base URL's path and the model's name.
    body: Callable[[Target, Prompt], Json]
    reader: Callable[[Assembly, Quirks], Reader]
    query: str = ""
    framing: Callable[[], EventStream] = EventStream
