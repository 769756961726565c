"""What a built-in tool is, and what it is lent for one call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import msgspec

from turnkeep import v1
from turnkeep_server.sandbox.paths import WorkPaths
from turnkeep_server.sandbox.sandbox import Box


@dataclass(frozen=True, slots=True)
class Folder:
    """The session's folder, and the sandbox round it."""

    box: Box
    paths: WorkPaths


UseFolder = Callable[[Folder], Awaitable[v1.ToolResult]]


class Memories(Protocol):
    """Those of the session's user. Each call outlasts the store's troubles."""

    @property
    def is_repeat(self) -> bool:
        """Whether this call may have run already, before a crash."""

    async def save(self, text: str) -> tuple[str, bool] | None:
        """Gives its id, and whether it is new. None if there is no room for it."""

    async def search(self, query: str, limit: int) -> list[v1.Memory]:
        """The best matches or, for an empty query, the newest."""

    async def named(self, id_or_text: str) -> v1.Memory | None: ...

    async def delete(self, memory_id: str) -> None: ...


UseMemories = Callable[[Memories | None], Awaitable[v1.ToolResult]]


class Loan(Protocol):
    async def with_memories(self, use: UseMemories) -> v1.ToolResult:
        """A session with no user has none. A session's calls have them one at a time, in order."""

    async def in_folder(self, use: UseFolder, *, writes: bool) -> v1.ToolResult:
        """No other call has the folder meanwhile. What is written is stored before it returns."""


class BuiltIn(msgspec.Struct, forbid_unknown_fields=True):
    """An instance is one call. Its fields are the arguments, and give the tool's schema."""

    name: ClassVar[str]
    description: ClassVar[str]

    async def run(self, loan: Loan) -> v1.ToolResult:
        raise NotImplementedError
