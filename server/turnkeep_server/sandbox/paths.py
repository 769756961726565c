"""Finds which of the workspace's files a confined program's path leads to."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_MOST_LINKS = 40


@dataclass(frozen=True, slots=True)
class WorkPaths:
    inside: Path  # The workspace as the program sees it,
    outside: Path  # and as the server does.

    def resolve(self, path: str) -> str:
        """Relative to the workspace and through no link, or absolute if it may lead elsewhere.

        It reads the links in the workspace, and looks at nothing outside. The workspace is "".
        """
        rest, links = self.inside / path, 0
        while links <= _MOST_LINKS and (ahead := self._within(rest)) is not None:
            reached = PurePosixPath()
            for index, name in enumerate(ahead):
                if name == ".." and not reached.parts:
                    return str(self.inside.joinpath(*ahead[index:]))
                if name == "..":
                    reached = reached.parent
                elif target := self._target(reached / name):
                    rest, links = (
                        self.inside.joinpath(reached, target, *ahead[index + 1 :]),
                        links + 1,
                    )
                    break
                else:
                    reached /= name
            else:
                return "/".join(reached.parts)
        return str(rest)

    def _within(self, path: Path) -> tuple[str, ...] | None:
        is_too_long = len(str(path)) > 4096  # For the kernel too.
        if is_too_long or not path.is_relative_to(self.inside):
            return None
        return path.relative_to(self.inside).parts

    def _target(self, path: PurePosixPath) -> str:
        try:
            return os.fsencode(os.readlink(self.outside / path)).decode(errors="replace")
        except (OSError, ValueError):
            return ""
