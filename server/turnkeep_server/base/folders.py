"""Reads and writes in a folder that an agent can write in too, and follows none of its links."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from turnkeep_server.base.limits import MIB

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Nothing is there, or not what was wanted: a link, a socket, or a file in a folder's place.
_ABSENT = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.ENXIO)


@dataclass(frozen=True, slots=True)
class UntrustedFolder:
    """`root` itself must be out of the agent's reach, as a session's `work` and `state` are.

    Names are relative, with slashes. Reading takes a link, a pipe or a device for nothing at all,
    and writing replaces one. Each call blocks, and may raise `OSError`.
    """

    root: Path

    def read(self, name: str, limit: int = 16 * MIB) -> bytes | None:
        """A plain file's content, or None. One of over `limit` bytes is an `OSError`."""
        with _unless_absent(), self._parent(name) as (parent, last):
            descriptor = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            try:
                if not stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
                    return None
                if found.st_size > limit:
                    raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
                with open(descriptor, "rb", closefd=False) as file:
                    return file.read(found.st_size)
            finally:
                os.close(descriptor)
        return None

    def names(self, name: str) -> list[str]:
        """What a folder holds, in order. Empty if it is no folder."""
        with _unless_absent(), self._folder(_parts(name), make=False) as folder:
            return sorted(os.listdir(folder))
        return []

    def status(self, name: str) -> os.stat_result | None:
        """Of the link itself, if it is one."""
        with _unless_absent(), self._parent(name) as (parent, last):
            return os.lstat(last, dir_fd=parent)
        return None

    def target(self, name: str) -> str:
        with self._parent(name) as (parent, last):
            return os.readlink(last, dir_fd=parent)

    def amend(self, name: str, pieces: Mapping[int, bytes], size: int, mode: int) -> None:
        """Writes each piece at its offset, in a file that `write` has made."""
        with self._parent(name) as (parent, last):
            descriptor = os.open(last, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            with open(descriptor, "wb") as file:
                os.fchmod(descriptor, mode)
                file.truncate(size)
                for offset, data in pieces.items():
                    file.seek(offset)
                    file.write(data)

    def write(self, name: str, data: bytes, mode: int = 0o600) -> None:
        """Makes a new file, and the folders above it."""
        with self._parent(name, make=True) as (parent, last):
            _remove(parent, last)
            descriptor = os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
            with open(descriptor, "wb") as file:
                file.write(data)

    def link(self, name: str, target: Path | str) -> None:
        with self._parent(name, make=True) as (parent, last):
            _remove(parent, last)
            os.symlink(target, last, dir_fd=parent)

    def make_folder(self, name: str) -> None:
        with self._folder(_parts(name), make=True):
            pass

    def remove(self, name: str) -> None:
        with _unless_absent(), self._parent(name) as (parent, last):
            _remove(parent, last)

    @contextlib.contextmanager
    def _parent(self, name: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        *above, last = _parts(name) or ["."]
        with self._folder(above, make=make) as parent:
            yield parent, last

    @contextlib.contextmanager
    def _folder(self, parts: list[str], *, make: bool) -> Iterator[int]:
        folder = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in parts:
                if make and not _is_folder(folder, part):
                    _remove(folder, part)
                    os.mkdir(part, 0o700, dir_fd=folder)
                above, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
                os.close(above)
            yield folder
        finally:
            os.close(folder)


def _parts(name: str) -> list[str]:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise OSError(errno.EINVAL, "the path leads out of its folder")
    return list(path.parts)


def _is_folder(parent: int, name: str) -> bool:
    with _unless_absent():
        return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    return False


def _remove(parent: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if _is_folder(parent, name):
            shutil.rmtree(name, dir_fd=parent)
        else:
            os.unlink(name, dir_fd=parent)


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
