"""Our own git commands, which read no configuration that a repository or a CLI has written."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from turnkeep_server.backends.backend import BackendError, Failure
from turnkeep_server.base.limits import MIB
from turnkeep_server.base.processes.guarded import (
    TooMuchOutput,
    run,
)
from turnkeep_server.base.processes.launcher import Program
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.sandbox.sandbox import Box

OUTPUT_BYTES = 64 * MIB  # Also the largest patch.
SOURCE = "turnkeep-source"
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
        program = Program(self._command(arguments), cwd, self._with(variables))
        return await self._run(program, b"")

    async def confined(
        self, box: Box, arguments: Sequence[str], stdin: bytes, variables: Mapping[str, Path]
    ) -> bytes:
        return await self._run(box.program(self._command(arguments), self._with(variables)), stdin)

    def _command(self, arguments: Sequence[str]) -> list[str]:
        if not (git := shutil.which("git", path=self._environ["PATH"])):
            raise BackendError(Failure.WORKSPACE, "git is not installed on the server")
        return [git, *arguments]

    def _with(self, variables: Mapping[str, Path]) -> dict[str, str]:
        return self._environ | {key: str(value) for key, value in variables.items()}

    async def _run(self, program: Program, stdin: bytes) -> bytes:
        failed = f"git {program.command[1]} failed"
        try:
            output = await run(program, stdin=stdin, limit=OUTPUT_BYTES)
        except TooMuchOutput:
            problem = f"its output is over {OUTPUT_BYTES:,} bytes; put large files in .gitignore"
        except OSError as error:
            problem = str(error.strerror)
        else:
            if output.status == 0:
                return output.stdout
            raise BackendError(
                Failure.WORKSPACE, failed, said=self._redactor(output.stderr)[-1000:]
            )
        raise BackendError(Failure.WORKSPACE, f"{failed}: {problem}")
