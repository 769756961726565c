"""Runs the grpcurl calls of a docs page as a reader would: in order, in a shell, as written."""

import asyncio
import os
import re
from dataclasses import dataclass

from tests.support.outside import conda_program

_BLOCK = re.compile(r"^```(?:sh|bash|shell|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# A command goes on after a backslash, inside single quotes, and through a here-document.
_CALL = re.compile(
    r"^(?:\$ )?(grpcurl (?:<<'(\w+)'\n(?s:.*?)\n\2$|\\\n|'[^']*'|#.*|[^'\n])+)", re.MULTILINE
)
_ADDRESS = re.compile(r"(?:127\.0\.0\.1|localhost):50051")
# The variables that pages tell the reader to set from what was last printed.
_VARIABLES = {
    "SESSION": r'"sessionId": "(.*?)"',
    "TURN": r'"turnId": "(.*?)"',
    "CALL": r'"pending(?:ToolCalls|Approvals)": \[\s*\{\s*"id": "(.*?)"',
    "BLOB": r'"blobId": "(.*?)"',
}


def calls_in(markdown):
    return [call for block in _BLOCK.findall(markdown) for call, _ in _CALL.findall(block)]


@dataclass
class Shell:
    address: str

    def __post_init__(self):
        self._environ = {"PATH": f"{conda_program('grpcurl').parent}{os.pathsep}{os.defpath}"}

    async def run(self, call):
        """Returns what it printed. It must succeed, unless it says `# fails with WORD`."""
        assert _ADDRESS.search(call), f"not a call to the default address: {call}"
        process = await asyncio.create_subprocess_exec(
            *("sh", "-uc", _ADDRESS.sub(self.address, call)),
            env=self._environ,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        printed = (await process.communicate())[0].decode()
        if failure := re.search(r"# fails with (\w+)", call):
            assert process.returncode and failure[1] in printed, f"{call}\n{printed}"
        else:
            assert process.returncode == 0, f"{call}\n{printed}"
        for name, pattern in _VARIABLES.items():
            if found := re.findall(pattern, printed):
                self._environ[name] = found[-1]
        return printed
