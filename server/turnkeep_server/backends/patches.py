"""Finds what an agent has changed in its clone.

It asks `record.git`, a second repository that the agent never sees, so nothing in `work/.git` is
run. Git runs in the sandbox, so a link in the tree leads it nowhere.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from turnkeep import v1
from turnkeep_server.backends.backend import BackendError
from turnkeep_server.backends.clones import RECORD, base_commit
from turnkeep_server.backends.git import ConfinedGit, TooLarge
from turnkeep_server.base import limits
from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.sandbox.sandbox import Box

_KINDS = {
    b"A": v1.CHANGE_KIND_ADDED,
    b"D": v1.CHANGE_KIND_DELETED,
    b"R": v1.CHANGE_KIND_RENAMED,
}
_PATH_CHARACTERS = 512 * limits.KIB  # Of all that are listed, so that a result stays small.


@dataclass(frozen=True, slots=True)
class _File:
    path: bytes
    old_path: bytes
    kind: v1.ChangeKind.ValueType
    lines: tuple[int, int] | None  # Added and removed. None if it is binary.


@dataclass(frozen=True, slots=True)
class Differences:
    """All that differs from the commit that was cloned."""

    base_commit: str
    ignored: Sequence[str] = ()
    patch: bytes = b""
    _files: Sequence[_File] = ()

    @property
    def paths(self) -> Iterator[str]:
        return (os.fsdecode(p) for each in self._files for p in (each.path, each.old_path) if p)

    def described(self, work: UntrustedFolder, secrets: Redactor) -> v1.Changes:
        """It blocks, since a binary file must be read to be searched."""
        binary = (os.fsdecode(each.path) for each in self._files if each.lines is None)
        changes = v1.Changes(base_commit=self.base_commit)
        changes.holds_secret = secrets.finds(self.patch) or any(
            secrets.finds(work.read(path, 1024 * limits.MIB) or b"") for path in binary
        )
        room = _PATH_CHARACTERS
        for each in self._files[: limits.CHANGED_FILES]:
            if (room := room - len(each.path) - len(each.old_path)) < 0:
                break
            file = changes.files.add(kind=each.kind)
            file.path = secrets.text(each.path.decode(errors="replace"))
            file.old_path = secrets.text(each.old_path.decode(errors="replace"))
            file.lines_added, file.lines_removed = each.lines or (0, 0)
        changes.files_truncated = len(changes.files) < len(self._files)
        return changes


class Comparison:
    def __init__(self, git: ConfinedGit, box: Box, folder: Path) -> None:
        """The box's `state` is the record."""
        self._git, self._box, self._folder = git, box, folder
        self._work = UntrustedFolder(folder / "work")

    async def differences(self, *, with_patch: bool) -> Differences:
        (self._folder / RECORD / "index.lock").unlink(missing_ok=True)
        ignored = await self._stage()
        base = base_commit(self._folder)
        diff = (
            "diff-index",
            "--cached",
            "--find-renames",
            "--ignore-submodules=all",
            "-z",
            "--raw",
        )
        forms = ("--numstat", "--binary") if with_patch else ()
        listing, _, patch = (await self._run(*diff, *forms, base, "--")).partition(b"\0\0")
        return Differences(base, ignored, patch, _parsed(listing))

    async def _stage(self) -> list[str]:
        """Brings the record's index up to date, and gives the paths that git ignores."""
        # Not `git add`, which runs `git status` in a submodule, under that one's own settings.
        status = ("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all")
        listed = await self._run(*status, "--untracked-files=all", "--ignored=matching")
        deleted, paths, ignored = list[bytes](), list[bytes](), list[bytes]()
        for line in listed.split(b"\0")[:-1]:
            state, path = line[1:2], line[3:]
            if state == b"!":
                ignored.append(path)
            elif state == b"D":
                deleted.append(path)
            elif state != b" ":
                paths += await self._files_of(path)
        paths += await self._forced_files() if ignored else []
        for options, named in (["--force-remove"], deleted), (["--add", "--replace"], paths):
            if named:
                stdin = b"".join(path + b"\0" for path in named)
                await self._run("update-index", *options, "--remove", "-z", "--stdin", stdin=stdin)
        return [os.fsdecode(path) for path in sorted({*ignored} - {*paths})]

    async def _files_of(self, path: bytes) -> list[bytes]:
        """A folder is a repository of its own, whose files are wanted all the same."""
        if not path.endswith(b"/"):
            return [path]
        tree, index = self._box.work / os.fsdecode(path), self._box.state / "no-index"
        others = ("-C", str(tree), "ls-files", "-z", "--others", "--exclude-standard")
        listed = await self._run(*others, GIT_WORK_TREE=tree, GIT_INDEX_FILE=index)
        inner = [await self._files_of(path + each) for each in listed.split(b"\0")[:-1]]
        return [file for files in inner for file in files]

    async def _forced_files(self) -> list[bytes]:
        """Ignored files that the agent added with `git add --force`."""
        if (index := self._work.status(".git/index")) is None or not stat.S_ISREG(index.st_mode):
            return []
        ignored = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        try:
            listed = await self._run(*ignored, GIT_INDEX_FILE=self._box.work / ".git" / "index")
        except TooLarge:
            raise
        except BackendError:  # The agent has broken its own index.
            return []
        named = [path for path in listed.split(b"\0")[:-1] if b".." not in path.split(b"/")]
        return [path for path in named if self._work.status(os.fsdecode(path.lstrip(b"/")))]

    async def _run(self, *arguments: str, stdin: bytes = b"", **variables: Path) -> bytes:
        places = {"GIT_DIR": self._box.state, "GIT_WORK_TREE": self._box.work} | variables
        return await self._git(arguments, stdin, places)


def _parsed(listing: bytes) -> list[_File]:
    """Reads the records of `--raw`, and then those of `--numstat` if there are any."""
    words = iter(listing.rstrip(b"\0").split(b"\0") if listing else ())
    named, counts = [], []
    for word in words:
        if word.startswith(b":"):
            letter = word.rpartition(b" ")[2][:1]
            old_path = next(words) if letter == b"R" else b""
            named.append((next(words), old_path, _KINDS.get(letter, v1.CHANGE_KIND_MODIFIED)))
            continue
        added, removed, path = word.split(b"\t", 2)
        if not path:  # A rename, whose two paths follow.
            next(words), next(words)
        counts.append(None if added == b"-" else (int(added), int(removed)))
    lines = counts or [None] * len(named)
    return [_File(*each, count) for each, count in zip(named, lines, strict=True)]
