"""Chooses which of a session's files a snapshot holds, and knows if the folder matches one."""

import contextlib
import os
import re
import secrets
import stat
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import msgspec

from turnkeep_server.backends.layers import Index
from turnkeep_server.backends.patches import Differences
from turnkeep_server.backends.transcripts import ADAPTERS_NOTES, WHOLE_HOME
from turnkeep_server.base import limits
from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.stored.v1.record_pb2 import Snapshot

_NAMED_PATHS = 20
_NAME_CHARACTERS = 200
# What can be installed or built again is the first to be left out.
_REMADE = {"node_modules", ".venv", "venv", "__pycache__", "target", ".cache", ".npm", ".gradle"}
# In a home that is stored whole. An agent that finds no login asks for one, as in its first turn.
_LOGIN = re.compile(
    r"(?i)(.*[._-])?(o?auth|cred(ential)?s?|secrets?|tokens?)(\.(json|toml|ya?ml))?|\.env|\.netrc"
)


@dataclass(frozen=True, slots=True)
class _Masked(UntrustedFolder):
    """Reads the home with stars for the server's secrets. No format minds that, at one length."""

    tokens: Sequence[str]

    def read(self, name: str, limit: int = 16 * limits.MIB) -> bytes | None:
        data = UntrustedFolder.read(self, name, limit)
        if data and name.startswith("state/"):
            for token in map(str.encode, self.tokens):
                data = data.replace(token, b"*" * len(token))
        return data


class Snapshots:
    """Of one session's folder. Each call blocks, and may raise `OSError`."""

    def __init__(self, folder: Path) -> None:
        self.files = UntrustedFolder(folder)
        self._indexes = folder / "snapshots"

    def follows(self, snapshot_id: str) -> bool:
        """Whether the folder is that snapshot, but for what has been done in it since."""
        return not snapshot_id or (self._indexes / snapshot_id).exists()

    def has_any(self, pattern: str) -> bool:
        return any(map(self.files.names, self._glob(pattern)))

    def take(
        self, last: Snapshot, transcript: str, clone: Differences | None, tokens: Sequence[str]
    ) -> tuple[Snapshot, list[bytes]]:
        """The next snapshot and its layers, which are none if nothing has changed."""
        index = self._index(last.id)
        is_whole = index is None or index.is_mostly_past
        if index is None or is_whole:
            index = Index()
        patterns = (*ADAPTERS_NOTES, transcript) if transcript else ()
        state = _choose(self.files, [path for each in patterns for path in self._glob(each)])
        work = self._of_clone(clone, index) if clone else _choose(self.files, ["work"])
        files = self.files
        if transcript == WHOLE_HOME:
            files = _Masked(files.root, tokens)
            for _, name in state.files:
                if _LOGIN.fullmatch(name.rpartition("/")[2]):
                    del state.statuses[name]
        layers = index.pack(files, state.statuses | work.statuses)
        left_out = [*work.left_out, *(clone.ignored if clone else ())][:_NAMED_PATHS]
        snapshot = Snapshot(
            id=secrets.token_hex(8),
            is_whole=is_whole,
            base_commit=clone.base_commit if clone else "",
            left_out=[_printable(path.removeprefix("work/")) for path in left_out],
        )
        self.remember(snapshot.id, index, keep=last.id)
        return snapshot, layers

    def remember(self, snapshot_id: str, index: Index, keep: str = "") -> None:
        """The index of `keep` stays, since the log may never come to name the new one."""
        self._indexes.mkdir(exist_ok=True)
        for each in self._indexes.iterdir():
            if each.name != keep:
                each.unlink()
        (self._indexes / snapshot_id).write_bytes(msgspec.msgpack.encode(index))

    def _index(self, snapshot_id: str) -> Index | None:
        if snapshot_id:
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
                return msgspec.msgpack.decode(
                    (self._indexes / snapshot_id).read_bytes(), type=Index
                )
        return None

    def _glob(self, pattern: str) -> list[str]:
        found = ["state"]
        for part in pattern.split("/"):
            found = [
                f"{above}/{name}"
                for above in found
                for name in self.files.names(above)
                if fnmatchcase(name, part)
            ]
        return found

    def _of_clone(self, clone: Differences, index: Index) -> "_Choice":
        """What a new clone would lack. A stored path stays, or a restore would delete it."""
        changed = {f"work/{path}" for path in clone.paths}
        above = {"work"} | {str(each) for path in changed for each in PurePosixPath(path).parents}
        above.discard(".")
        stored = {
            name
            for name in map(os.fsdecode, index.paths)
            if name.startswith("work/") and ".git" not in name.split("/")
        }
        repositories = [f"{folder}/.git" for folder in above]
        choice = _choose(self.files, repositories, alone=changed | above | stored)
        choice.statuses.setdefault("work/.git", None)
        return choice


@dataclass
class _Choice:
    statuses: dict[str, os.stat_result | None] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[tuple[int, str]]:
        return [
            (status.st_size, name)
            for name, status in self.statuses.items()
            if status and stat.S_ISREG(status.st_mode)
        ]


def _choose(files: UntrustedFolder, trees: Sequence[str], alone: Collection[str] = ()) -> _Choice:
    """All that is in `trees`, and the paths in `alone`, as far as the limits allow."""
    choice = _walk(files, trees, alone, skipped=())
    size = sum(size for size, _ in choice.files)
    if size > limits.SNAPSHOT_BYTES or len(choice.statuses) >= limits.SNAPSHOT_FILES:
        choice = _walk(files, trees, alone, skipped=_REMADE)
        room = limits.SNAPSHOT_BYTES
        for size, name in sorted(choice.files):
            if (room := room - size) < 0:
                del choice.statuses[name]
                choice.left_out.append(name)
    return choice


def _walk(
    files: UntrustedFolder, trees: Sequence[str], alone: Collection[str], skipped: Collection[str]
) -> _Choice:
    choice = _Choice()
    ahead = deque([*((name, False) for name in sorted(alone)), *((name, True) for name in trees)])
    while ahead:
        name, is_tree = ahead.popleft()
        is_full = len(choice.statuses) >= limits.SNAPSHOT_FILES
        try:
            status = files.status(name)
            if is_tree and (status is None or _is_gits_own(files, name, status)):
                continue
            if is_full or (is_tree and name.rpartition("/")[2] in skipped):
                choice.left_out.append(name)
                continue
            if status and stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
                raise PermissionError
            if is_tree:
                ahead += [(f"{name}/{inner}", True) for inner in _names(files, name, status)]
            choice.statuses[name] = status
        except PermissionError:
            choice.left_out.append(name)
    return choice


def _names(files: UntrustedFolder, name: str, status: os.stat_result | None) -> list[str]:
    return files.names(name) if status and stat.S_ISDIR(status.st_mode) else []


def _is_gits_own(files: UntrustedFolder, name: str, status: os.stat_result) -> bool:
    """Whether it is a lock, or history that came with the clone."""
    if not name.startswith("work/.git/") or not stat.S_ISREG(status.st_mode):
        return False
    if name.startswith("work/.git/objects/pack/") and files.status(
        name.rpartition(".")[0] + ".keep"
    ):
        return True
    # A clone from an earlier release shares its history with the record, by hard links.
    recorded = status.st_nlink > 1 and files.status(name.replace("work/.git", "record.git", 1))
    return name.endswith(".lock") or bool(recorded and recorded.st_ino == status.st_ino)


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")[:_NAME_CHARACTERS]
