"""Writes what a command saves."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from turnkeep_server.base.errors import SetupError


def check_writable(path: Path) -> None:
    """For before the work whose result is to go there."""
    if path.exists() and not path.is_file():
        raise SetupError(f"cannot write {path}: it is not a plain file")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise SetupError(f"cannot write {path}: its folder is missing or read-only")


def save(path: Path, pieces: Iterable[bytes]) -> None:
    """The file is whole or as it was, and only its owner can read it."""
    check_writable(path)
    path = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".turnkeep-") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            with draft.open("wb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None
