"""`shell`: one command in the session's sandbox, with its time and output bounded."""

import asyncio
import signal
from typing import Annotated

from msgspec import Meta

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.processes.guarded import running
from turnkeep_server.core.log import tool_names
from turnkeep_server.tools import results
from turnkeep_server.tools.builtin.tool import BuiltIn, Folder, Loan

# The command comes by stdin: an argument has a small limit, and every user of the machine sees it.
_BASH = ("bash", "-c", 'eval "$(cat)" </dev/null 2>&1')
_READ_BYTES = 64 * limits.KIB
_START_BYTES = limits.COMMAND_SHOWN_BYTES // 3
_END_BYTES = limits.COMMAND_SHOWN_BYTES - _START_BYTES


class Shell(BuiltIn):
    name = tool_names.SHELL
    description = (
        "Runs a bash command in your working folder, and returns what it printed. Each call is a "
        "new shell with no input: `cd`, variables and /tmp do not carry over, and background "
        "processes are killed when the command ends, so start a server and use it in one command. "
        "The middle of a long output is left out. The network is closed but for the hosts that "
        "the operator allows."
    )

    command: str
    timeout_seconds: Annotated[
        int, Meta(ge=1, le=limits.LONGEST_COMMAND_SECONDS, description="It is killed after this.")
    ] = limits.DEFAULT_COMMAND_SECONDS

    async def run(self, loan: Loan) -> v1.ToolResult:
        if "\0" in self.command:
            return results.not_run("a command cannot hold a NUL character")
        return await loan.in_folder(self._run, writes=True)

    async def _run(self, folder: Folder) -> v1.ToolResult:
        output = _Output()
        async with running(folder.box.program(_BASH)) as process:
            process.write(self.command.encode())
            process.stdin.close()
            try:
                async with asyncio.timeout(self.timeout_seconds):
                    # Only the sandbox itself writes to stderr, when it stops the command.
                    await output.take(process.stdout)
                    await output.take(process.stderr)
                    ending = _ending(await process.wait())
            except TimeoutError:
                ending = f"it was killed after {self.timeout_seconds} s; raise timeout_seconds"
            except _Flood:
                ending = "it was killed for printing too much; send its output to a file"
        text = output.text()
        if ending:
            text = "\n".join(filter(None, [text.removesuffix("\n"), f"[{ending}]"]))
        result = results.returned(text or "[no output]")
        result.is_error = bool(ending)
        return result


class _Flood(Exception):
    pass


class _Output:
    """Keeps the start and the end, which has the errors and the summary."""

    def __init__(self) -> None:
        self._start = self._end = b""
        self._size = 0

    async def take(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(_READ_BYTES):
            room = _START_BYTES - len(self._start)
            self._start += data[:room]
            self._end = (self._end + data[room:])[-_END_BYTES:]
            self._size += len(data)
            if self._size > limits.COMMAND_OUTPUT_BYTES:
                raise _Flood

    def text(self) -> str:
        left_out = self._size - len(self._start) - len(self._end)
        gap = f"\n[… {left_out:,} bytes are left out …]\n" if left_out else ""
        kept = self._start + gap.encode() + self._end
        return kept.decode(errors="replace").replace("\0", "\ufffd")


def _ending(status: int) -> str:
    if status < 0:
        return f"it was killed by a signal: {signal.strsignal(-status)}"
    return f"exit status {status}" if status else ""
