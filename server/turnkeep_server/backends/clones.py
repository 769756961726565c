"""Makes a session's clone of a git workspace: `work` for the agent, and the record beside it."""

import asyncio
import contextlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from turnkeep_server.backends.backend import BackendError, Failure
from turnkeep_server.backends.git import SOURCE, Git
from turnkeep_server.base.errors import invalid, quoted

CHECK_SECONDS = 20.0
CLONE_SECONDS = 1800.0
RECORD = "record.git"
_BRANCH = "refs/heads/turnkeep"
_WANTED = "refs/source/wanted"
_EVERYTHING = ("refs/heads/*:refs/source/heads/*", "refs/tags/*:refs/source/tags/*")
_REF = re.compile(r"(?![-+])[^\x00-\x20\x7f~^:?*\[\\]{1,255}")
_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
_WHOLE_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# Files are checked out, and compared, byte for byte, whatever .gitattributes says.
_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"
_IDENTITY = "[user]\n\tname = turnkeep\n\temail = turnkeep@localhost\n"


def base_commit(folder: Path) -> str:
    return (folder / RECORD / _BRANCH).read_text().strip()


class Source:
    """One git workspace."""

    def __init__(
        self, name: str, url: str, environ: Mapping[str, str], asking: asyncio.Semaphore
    ) -> None:
        self._name = name
        self._remote = Git(environ, url)
        self._git = Git(environ)
        self._asking = asking

    async def resolve(self, ref: str) -> tuple[str, str]:
        """The full name of `ref` (empty for a commit id), and its id."""
        name = self._name
        unknown = f"workspace {name} has no branch, tag or commit {quoted(ref or 'HEAD')}"
        if ref and not _REF.fullmatch(ref):
            raise invalid("config.workspace.ref", unknown)
        names = [ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"] if ref else ["HEAD"]
        try:
            async with asyncio.timeout(CHECK_SECONDS), self._asking:
                listed = await self._remote(Path("/"), "ls-remote", "--", SOURCE, *names)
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

    async def clone(self, folder: Path, ref: str, commit: str = "") -> None:
        """With `commit`, it clones that: the one that `ref` named when the session began."""
        try:
            async with asyncio.timeout(CLONE_SECONDS):
                await self._make_record(folder, ref, commit)
                await self._check_out(folder)
        except TimeoutError:
            problem = f"workspace {self._name}: cloning took over {CLONE_SECONDS:g} s"
            raise BackendError(Failure.WORKSPACE, problem) from None

    async def _make_record(self, folder: Path, ref: str, pinned: str) -> None:
        record = folder / RECORD
        full_name, commit = ("", pinned) if pinned else await self.resolve(ref)
        hashes = "sha256" if len(commit) == 64 else "sha1"
        init = ("init", "--bare", "--template=", f"--object-format={hashes}", "-b", "turnkeep")
        await self._git(folder, *init, str(record))
        if full_name:
            await self._fetch(record, f"{full_name}:{_WANTED}")
        elif not await self._fetch_by_id(record, commit):
            named = [f"{ref}:{_WANTED}"] if ref.startswith("refs/") else []
            await self._fetch(record, *_EVERYTHING, *named)
        base = _WANTED if full_name else commit
        try:
            await self._git(folder, "update-ref", _BRANCH, f"{base}^{{commit}}", GIT_DIR=record)
        except BackendError:
            problem = f"workspace {self._name} has no commit {quoted(pinned or ref)}"
            if pinned:
                problem += " any more, and this session's work is based on it"
                raise BackendError(Failure.WORKSPACE, problem) from None
            raise invalid("config.workspace.ref", problem) from None

    async def _fetch_by_id(self, record: Path, commit: str) -> bool:
        """Most hosts allow it, even for a commit that a forced push has left on no branch."""
        if _WHOLE_COMMIT.fullmatch(commit):
            with contextlib.suppress(BackendError):
                await self._fetch(record, f"{commit}:{_WANTED}")
                return True
        return False

    async def _fetch(self, record: Path, *wanted: str) -> None:
        fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow")
        await self._remote(record.parent, *fetch, "--", SOURCE, *wanted, GIT_DIR=record)

    async def _check_out(self, folder: Path) -> None:
        record, work = folder / RECORD, folder / "work"
        # Hard links would let the agent write to the record's objects. This way also gives just
        # the commit's own history, which is the same on every server.
        clone = ("clone", "--no-local", "--no-checkout", "--template=")
        await self._git(folder, *clone, str(record), str(work))
        await self._git(work, "remote", "remove", "origin")
        for repository in (record, work / ".git"):
            (repository / "info").mkdir(exist_ok=True)
            (repository / "info" / "attributes").write_text(_ATTRIBUTES)
        for pack in (work / ".git" / "objects" / "pack").glob("*.pack"):
            pack.with_suffix(".keep").touch()  # `git gc` leaves it alone, and so do snapshots.
        with (work / ".git" / "config").open("a") as config:
            config.write(_IDENTITY)  # The agent's home is empty, and git will not commit without.
        await self._git(work, "read-tree", "--reset", "-u", "HEAD")
        await asyncio.to_thread(shutil.copy2, work / ".git" / "index", record / "index")
