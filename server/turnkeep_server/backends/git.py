"""Our own git commands, which read no configuration that a repository or a CLI has written."""

import contextlib
import os
import secrets
import shlex
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from turnkeep_server.backends.backend import BackendError, Failure
from turnkeep_server.base.limits import MIB
from turnkeep_server.base.processes.guarded import Process, TooMuchOutput, run, running
from turnkeep_server.base.processes.launcher import Program
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.sandbox.sandbox import Box

OUTPUT_BYTES = 64 * MIB  # Also the largest patch.
SOURCE = "turnkeep-source"
_SAID_CHARACTERS = 1000
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
# Variables that are not passed on: they would aim a command at the server's own repository.
_LOCATIONS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
)


class Git:
    def __init__(self, environ: Mapping[str, str], source: str = "") -> None:
        """With a `source`, the remote `SOURCE` is reached as the server's user would reach it."""
        settings = dict(_SETTINGS)
        self._environ = {"PATH": environ.get("PATH", os.defpath)}
        if source:
            # In the environment, so that its password is in no file and no command line.
            settings[f"remote.{SOURCE}.url"] = source
            self._environ |= {k: v for k, v in environ.items() if k not in _LOCATIONS}
        else:
            self._environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        count = int(self._environ.get("GIT_CONFIG_COUNT") or 0)
        for key, value in settings.items():
            self._environ |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            count += 1
        self._environ |= {"GIT_CONFIG_COUNT": str(count), "GIT_TERMINAL_PROMPT": "0"}
        login = source.partition("://")[2].rpartition("@")[0]
        secret = login.partition(":")[2] or (login if source.startswith("http") else "")
        self._redactor = Redactor([source, secret, unquote(secret)], shortest=1)

    async def __call__(self, cwd: Path, *arguments: str, **variables: Path) -> bytes:
        """Only for a folder that no agent has had."""
        environ = self._environ | {key: str(value) for key, value in variables.items()}
        try:
            program = Program([self._program(), *arguments], cwd, environ)
            output = await run(program, limit=OUTPUT_BYTES)
        except TooMuchOutput:
            raise TooLarge(arguments[0]) from None
        except OSError as error:
            raise _failed(arguments[0], f": {error.strerror}") from None
        if output.status:
            raise _failed(arguments[0], said=self._redactor(output.stderr))
        return output.stdout

    @contextlib.asynccontextmanager
    async def confined(self, box: Box, state: Path) -> AsyncIterator["ConfinedGit"]:
        """`state` is the box's, as the server sees it. No agent may write there."""
        git = self._program()
        async with running(box.program(["/bin/sh"], self._environ, grace_seconds=0)) as shell:
            yield ConfinedGit(git, shell, state / "tmp")

    def _program(self) -> str:
        if not (git := shutil.which("git", path=self._environ["PATH"])):
            raise BackendError(Failure.WORKSPACE, "git is not installed on the server")
        return git


@dataclass(frozen=True, slots=True)
class ConfinedGit:
    """Gives each command to one confined shell, since a sandbox costs more to start than git."""

    _git: str
    _shell: Process
    _scratch: Path  # The shell's TMPDIR.

    async def __call__(
        self, arguments: Sequence[str], stdin: bytes, variables: Mapping[str, Path]
    ) -> bytes:
        (self._scratch / "input").write_bytes(stdin)
        settings = " ".join(f"{key}={shlex.quote(str(value))}" for key, value in variables.items())
        command = f'{settings} {shlex.join([self._git, *arguments])} <"$TMPDIR/input"'
        end = secrets.token_hex(16)  # No file can hold it. The status follows, in three digits.
        line = f'{command} 2>"$TMPDIR/errors"; printf {end}%03d $?\n'
        self._shell.write(os.fsencode(line))
        output, tail = bytearray(), len(end) + 3
        while output[-tail:-3] != end.encode():
            if not (data := await self._shell.stdout.read(MIB)):
                said = await self._shell.stderr.read()
                raise _failed(arguments[0], said=said.decode(errors="replace"))
            output += data
            if len(output) > OUTPUT_BYTES + tail:
                raise TooLarge(arguments[0])
        if int(output[-3:]):
            with (self._scratch / "errors").open("rb") as errors:
                errors.seek(max(0, os.fstat(errors.fileno()).st_size - _SAID_CHARACTERS))
                raise _failed(arguments[0], said=errors.read().decode(errors="replace"))
        return bytes(memoryview(output)[:-tail])


class TooLarge(BackendError):
    def __init__(self, command: str) -> None:
        problem = f"its output is over {OUTPUT_BYTES:,} bytes; put large files in .gitignore"
        super().__init__(Failure.WORKSPACE, f"git {command} failed: {problem}")


def _failed(command: str, why: str = "", said: str = "") -> BackendError:
    problem = f"git {command} failed{why}"
    return BackendError(Failure.WORKSPACE, problem, said=said.strip()[-_SAID_CHARACTERS:])
