"""The folder in which a session's CLI works, and the patch of what it changed there.

A session's folder holds `state` (the CLI's home), `work`, and for a clone `record.git`: a second
repository, which the CLI never uses. Patches are made from that, so nothing in `work/.git` is run.
"""

import asyncio
import contextlib
import functools
import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from turnkeep_server.backends.backend import BackendError, Failure
from turnkeep_server.backends.git import SOURCE, Git
from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.errors import SetupError, invalid, quoted
from turnkeep_server.config.schema import WorkspaceConfig

CHECK_SECONDS = 20.0
CLONE_SECONDS = 1800.0
_GIT_COMMANDS = 8  # Admissions that ask a remote at once.
_BRANCH = "refs/heads/turnkeep"
_REF = re.compile(r"(?![-+])[^\x00-\x20\x7f~^:?*\[\\]{1,255}")
_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
# Files are checked out, and compared, byte for byte, whatever .gitattributes says.
_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"
_IDENTITY = "[user]\n\tname = turnkeep\n\temail = turnkeep@localhost\n"


@dataclass(frozen=True, slots=True)
class Place:
    cwd: Path
    state: Path


@dataclass(frozen=True, slots=True)
class Changes:
    base_commit: str
    patch: bytes  # Empty if nothing changed.


class Workspaces:
    def __init__(
        self, sections: Mapping[str, WorkspaceConfig], folder: Path, environ: Mapping[str, str]
    ) -> None:
        self._sections = sections
        self._sessions = folder / "sessions"
        self._git = Git(environ)
        self._asking = asyncio.Semaphore(_GIT_COMMANDS)
        self._remotes: dict[str, Git] = {}
        for name, section in sections.items():
            if sum(map(bool, (section.git, section.git_env, section.path))) != 1:
                raise SetupError(f"workspaces.{name}: set exactly one of git, git_env and path")
            source = environ.get(section.git_env, "").strip() if section.git_env else section.git
            if source:
                self._remotes[name] = Git(environ, source)
            elif section.git_env:
                problem = f"the variable {section.git_env} is not set"
                raise SetupError(f"workspaces.{name}.git_env: {problem}")

    def holds(self, session_id: str) -> bool:
        """Whether this server has the session's files."""
        return (self._folder(session_id) / "state").is_dir()

    async def check(self, name: str, ref: str = "") -> None:
        """`Refusal` for an unknown workspace or ref; `BackendError` if it cannot be reached.

        A commit id that no branch or tag points at is only found, or not, by `open`.
        """
        if name and name not in self._sections:
            raise invalid("config.workspace.name", f"there is no workspace {quoted(name)}")
        if name in self._remotes:
            await self._resolve(name, ref)
        elif ref:
            raise invalid("config.workspace.ref", "only a git workspace takes a ref")
        elif name and not await asyncio.to_thread(os.path.isdir, self._sections[name].path or ""):
            raise BackendError(Failure.WORKSPACE, f"workspace {name}: its path is not a folder")

    async def open(self, session_id: str, name: str = "", ref: str = "") -> Place:
        """Makes the session's folders on first use. Raises what `check` raises."""
        folder = self._folder(session_id)
        is_new = not self.holds(session_id)
        if name not in self._remotes:
            await self.check(name, ref)
        try:
            if is_new:
                await self.delete(session_id)  # What a clone that was cut short left.
                self._sessions.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.mkdir()
                if name in self._remotes:
                    await self._clone(folder, name, ref)
                (folder / "work").mkdir(exist_ok=True)
                (folder / "state").mkdir()  # Last, since it marks the folder as whole.
        except OSError as error:
            problem = f"cannot write to server.data_dir: {error.strerror}"
            raise BackendError(Failure.WORKSPACE, problem) from None
        shared = self._sections[name].path if name else None
        return Place(Path(shared) if shared else folder / "work", folder / "state")

    async def changes(self, session_id: str) -> Changes | None:
        """All that differs from the commit that was cloned, or None if there is no clone."""
        folder = self._folder(session_id)
        record, work = folder / "record.git", folder / "work"
        if not self.holds(session_id) or not record.is_dir():
            return None
        (record / "index.lock").unlink(missing_ok=True)
        git = functools.partial(self._git, work, GIT_DIR=record, GIT_WORK_TREE=work)
        # Not `git add`, which runs `git status` in a submodule, under that one's own settings.
        differing = ("diff-files", "-z", "--name-only", "--ignore-submodules=all")
        if deleted := await git(*differing, "--diff-filter=D"):
            await git("update-index", "--force-remove", "-z", "--stdin", stdin=deleted)
        paths = await git(*differing) + await self._new_files(record, work, record / "index")
        if paths := paths + await self._forced_files(record, work):
            await git(
                "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=paths
            )
        base = (await git("rev-parse", _BRANCH)).decode().strip()
        diff = ("diff-index", "--cached", "--binary", "--find-renames", "--ignore-submodules=all")
        return Changes(base, await git(*diff, base, "--"))

    async def delete(self, session_id: str) -> None:
        await despite_cancellation(asyncio.to_thread(_remove, self._folder(session_id)))

    def _folder(self, session_id: str) -> Path:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", session_id):
            session_id = hashlib.sha256(session_id.encode()).hexdigest()
        return self._sessions / session_id

    async def _resolve(self, name: str, ref: str) -> tuple[str, str]:
        """The full name of `ref` (empty for a commit id), and its id."""
        unknown = f"workspace {name} has no branch, tag or commit {quoted(ref or 'HEAD')}"
        if ref and not _REF.fullmatch(ref):
            raise invalid("config.workspace.ref", unknown)
        names = [ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"] if ref else ["HEAD"]
        try:
            async with asyncio.timeout(CHECK_SECONDS), self._asking:
                listed = await self._remotes[name](Path("/"), "ls-remote", "--", SOURCE, *names)
        except TimeoutError:
            problem = f"workspace {name}: its repository did not answer in {CHECK_SECONDS:g} s"
            raise BackendError(Failure.WORKSPACE, problem) from None
        rows = (line.partition("\t") for line in listed.decode(errors="replace").split("\n"))
        found = {full_name: commit for commit, _, full_name in rows}
        for full_name in names:
            if full_name in found:
                return full_name, found[full_name]
        if _COMMIT.fullmatch(ref):
            return "", ref
        raise invalid("config.workspace.ref", unknown)

    async def _clone(self, folder: Path, name: str, ref: str) -> None:
        record, work = folder / "record.git", folder / "work"
        full_name, commit = await self._resolve(name, ref)
        hashes = "sha256" if len(commit) == 64 else "sha1"
        init = ("init", "--bare", "--template=", f"--object-format={hashes}", "-b", "turnkeep")
        await self._git(folder, *init, str(record))
        wanted = [f"{full_name}:refs/source/wanted"]
        if not full_name:
            wanted = ["refs/heads/*:refs/source/heads/*", "refs/tags/*:refs/source/tags/*"]
        fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow")
        try:
            async with asyncio.timeout(CLONE_SECONDS):
                await self._remotes[name](folder, *fetch, "--", SOURCE, *wanted, GIT_DIR=record)
        except TimeoutError:
            problem = f"workspace {name}: cloning took over {CLONE_SECONDS:g} s"
            raise BackendError(Failure.WORKSPACE, problem) from None
        base = "refs/source/wanted" if full_name else commit
        try:
            await self._git(folder, "update-ref", _BRANCH, f"{base}^{{commit}}", GIT_DIR=record)
        except BackendError:
            problem = f"workspace {name} has no commit {quoted(ref)}"
            raise invalid("config.workspace.ref", problem) from None
        await self._git(folder, "clone", "--no-checkout", "--template=", str(record), str(work))
        await self._git(work, "remote", "remove", "origin")
        for repository in (record, work / ".git"):
            (repository / "info").mkdir(exist_ok=True)
            (repository / "info" / "attributes").write_text(_ATTRIBUTES)
        with (work / ".git" / "config").open("a") as config:
            config.write(_IDENTITY)  # The CLI's home is empty, and git will not commit without.
        await self._git(work, "read-tree", "--reset", "-u", "HEAD")
        await asyncio.to_thread(shutil.copy2, work / ".git" / "index", record / "index")

    async def _new_files(self, record: Path, tree: Path, index: Path) -> bytes:
        others = ("ls-files", "-z", "--others", "--exclude-standard")
        listed = await self._git(
            tree, *others, GIT_DIR=record, GIT_WORK_TREE=tree, GIT_INDEX_FILE=index
        )
        paths = []
        for path in listed.split(b"\0")[:-1]:
            if path.endswith(b"/"):  # A repository of its own, whose files are wanted all the same.
                inner = await self._new_files(record, tree / os.fsdecode(path), record / "no-index")
                paths += [path + each for each in inner.split(b"\0")[:-1]]
            else:
                paths.append(path)
        return b"".join(path + b"\0" for path in paths)

    async def _forced_files(self, record: Path, work: Path) -> bytes:
        """Ignored files that the CLI added with `git add --force`."""
        index = work / ".git" / "index"
        ignored = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        listed = b""
        if index.is_file():
            with contextlib.suppress(BackendError):  # The CLI may have broken its own index.
                listed = await self._git(
                    work, *ignored, GIT_DIR=record, GIT_WORK_TREE=work, GIT_INDEX_FILE=index
                )

        def still_there() -> bytes:
            root = work.resolve()
            files = {path: root / os.fsdecode(path) for path in listed.split(b"\0")[:-1]}
            return b"".join(
                path + b"\0"
                for path, file in files.items()
                if file.is_file() and file.resolve() == file
            )

        return await asyncio.to_thread(still_there) if listed else b""


def _remove(folder: Path) -> None:
    if not folder.exists():
        return
    # Go's module cache, for one, is made of read-only folders.
    for parent, names, _ in os.walk(folder):
        for name in names:
            if not os.path.islink(path := os.path.join(parent, name)):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder)
