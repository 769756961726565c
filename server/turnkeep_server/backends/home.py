"""A CLI's side of its sandbox: its paths and variables, and the files that we leave for it."""

import errno
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.base.limits import INSTRUCTIONS_FILE_BYTES

_PATHS_SEEN = "paths-seen"
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")


@dataclass(frozen=True, slots=True)
class Home:
    work: Path  # As the CLI sees them.
    state: Path
    files: UntrustedFolder  # `state`, as the server reaches it. The CLI may have left links there.
    environ: Mapping[str, str] = field(repr=False)  # The operator's, with stand-ins for keys.
    models_url: str = ""  # Where its stand-ins are taken, if it has any.
    is_confined: bool = False

    def drop_if_moved(self, indexes: Sequence[str]) -> None:
        """Another mechanism shows other paths. A CLI rebuilds the indexes that name the old ones.

        Each is a glob within `state`.
        """
        here = os.fsencode(f"{self.work}\n{self.state}")
        if self.files.read(_PATHS_SEEN) not in (None, here):
            for pattern in indexes:
                for found in list(self.files.root.glob(pattern)):
                    self.files.remove(str(found.relative_to(self.files.root)))
        self.files.write(_PATHS_SEEN, here)


def instructions_file(work: Path, own: Sequence[str]) -> str:
    """Where in `work` the repository's instructions are: a CLI's `own` file, or else another's."""
    root = Path(os.path.realpath(work))
    for name in (*own, *_INSTRUCTIONS):
        real = Path(os.path.realpath(root / name))  # One is often a link to another.
        if real.is_relative_to(root) and os.path.isfile(real):
            return str(real.relative_to(root))
    return ""


def instructions(work: Path, own: Sequence[str]) -> str:
    """Their text. A CLI that distrusts the repository, so as to run no hook of it, skips them."""
    if not (name := instructions_file(work, own)):
        return ""
    try:
        data = UntrustedFolder(work).read(name, INSTRUCTIONS_FILE_BYTES) or b""
    except OSError as error:
        return f"Read {name} for the repository's instructions." * (error.errno == errno.EFBIG)
    return f"The repository's {name} says:\n\n{data.decode('utf-8-sig', 'replace')}"
