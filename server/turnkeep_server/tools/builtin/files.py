"""`read_file`, `write_file` and `edit_file`.

A program in the sandbox reads and writes for them, so they reach just what `shell` would.
"""

import asyncio
import functools
import io
import itertools
import posixpath
import secrets
from typing import Annotated

from msgspec import Meta

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import quoted
from turnkeep_server.base.processes.guarded import TooMuchOutput, run
from turnkeep_server.core.log import tool_names
from turnkeep_server.tools import results
from turnkeep_server.tools.builtin.tool import BuiltIn, Folder, Loan, UseFolder

FilePath = Annotated[
    str, Meta(min_length=1, max_length=4096, description="Relative to your working folder.")
]

_SECONDS = 60
_PRELUDE = """
fail() { echo "$1" >&2; exit 1; }
[ ! -e "$1" ] || [ -f "$1" ] || fail "it is a folder or a special file"
"""
_READ = """
[ -e "$1" ] || fail "there is no such file"
exec cat "$1"
"""
# A write that is cut short leaves the file as it was. The copy is for the file's mode.
_WRITE = """
set -e
trap 'rm -f "$2"' EXIT
trap 'exit 1' TERM
mkdir -p "${1%/*}/"
[ ! -e "$1" ] || cp -p "$1" "$2"
cat > "$2"
[ $(wc -c < "$2") -eq "$3" ] || fail "it was not written whole"
mv -f "$2" "$1"
"""


class _Problem(Exception):
    pass


class ReadFile(BuiltIn):
    name = tool_names.READ_FILE
    description = (
        "Returns a text file's content, or shows you an image or a PDF. A long text comes in "
        "parts, and each part says where the next starts."
    )

    path: FilePath
    first_line: Annotated[int, Meta(ge=1, le=10**9, description="Counted from 1.")] = 1
    max_lines: Annotated[int, Meta(ge=1, le=10**9)] = 2000

    async def run(self, loan: Loan) -> v1.ToolResult:
        return await _on_file(loan, self.path, self._read, writes=False)

    async def _read(self, folder: Folder) -> v1.ToolResult:
        data = await _read(folder, self.path)
        file = v1.Attachment(name=posixpath.basename(self.path), data=data)
        if results.shown_as(file):
            return results.returned("", [file])
        if b"\0" in data:
            raise _Problem(f"it has {len(data):,} bytes that are not text, an image or a PDF")
        return results.returned(await asyncio.to_thread(self._part, data) if data else "[empty]")

    def _part(self, data: bytes) -> str:
        first, total = self.first_line, data.count(b"\n") + (not data.endswith(b"\n"))
        if first > total:
            raise _Problem(f"it has only {total:,} lines")
        wanted = itertools.islice(io.BytesIO(data), first - 1, first - 1 + self.max_lines)
        part, last, notes = bytearray(next(wanted)), first, []
        for line in wanted:
            if len(part) + len(line) > limits.FILE_SHOWN_BYTES:
                break
            part += line
            last += 1
        if len(part) > limits.FILE_SHOWN_BYTES:
            notes.append(f"\n[line {first} is cut from {len(part):,} bytes]")
        if last < total:
            notes.append(f"\n[lines {first} to {last} of {total}; next, first_line is {last + 1}]")
        return part[: limits.FILE_SHOWN_BYTES].decode(errors="replace") + "".join(notes)


class WriteFile(BuiltIn):
    name = tool_names.WRITE_FILE
    description = "Creates a text file, and the folders above it, or replaces all that one holds."

    path: FilePath
    content: str

    async def run(self, loan: Loan) -> v1.ToolResult:
        return await _on_file(loan, self.path, self._write, writes=True)

    async def _write(self, folder: Folder) -> v1.ToolResult:
        await _write(folder, self.path, data := self.content.encode())
        return results.returned(f"Wrote {len(data):,} bytes to {self.path}.")


class EditFile(BuiltIn):
    name = tool_names.EDIT_FILE
    description = (
        "Replaces a piece of a file's text. old_text must match exactly, spaces too, and in just "
        "one place unless replace_all is set."
    )

    path: FilePath
    old_text: Annotated[str, Meta(min_length=1)]
    new_text: str
    replace_all: bool = False

    async def run(self, loan: Loan) -> v1.ToolResult:
        return await _on_file(loan, self.path, self._edit, writes=True)

    async def _edit(self, folder: Folder) -> v1.ToolResult:
        # As bytes, so that the rest of a file in any encoding stays as it is.
        data = await _read(folder, self.path)
        old, new = self.old_text.encode(), self.new_text.encode()
        if 0 < data.count(b"\r\n") == data.count(b"\n") and b"\r" not in old + new:
            old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
        if not (count := data.count(old)):
            raise _Problem("old_text is not in it; read it, and copy the text exactly")
        if not self.replace_all and data.find(old, data.find(old) + 1) >= 0:
            raise _Problem("old_text is in several places; give more of it, or set replace_all")
        if len(data) + count * (len(new) - len(old)) > limits.FILE_TOOL_BYTES:
            raise _too_large()
        await _write(folder, self.path, data.replace(old, new))
        return results.returned(f"Replaced {count:,} place{'s' * (count > 1)} in {self.path}.")


async def _on_file(loan: Loan, path: str, use: UseFolder, *, writes: bool) -> v1.ToolResult:
    if "\0" in path:
        return results.not_run("a path cannot hold a NUL character")
    return await loan.in_folder(functools.partial(_explained, path, use), writes=writes)


async def _explained(path: str, use: UseFolder, folder: Folder) -> v1.ToolResult:
    try:
        async with asyncio.timeout(_SECONDS):
            return await use(folder)
    except _Problem as problem:
        return results.failed(f"{path}: {problem}")
    except TimeoutError:
        return results.timed_out(_SECONDS)


async def _read(folder: Folder, path: str) -> bytes:
    try:
        return await _script(folder, _READ, str(folder.box.work / path))
    except TooMuchOutput:
        raise _too_large() from None


async def _write(folder: Folder, path: str, data: bytes) -> None:
    work = folder.box.work
    # Whoever approved the call saw this path, so no other file may be the one that changes.
    file = work / await asyncio.to_thread(folder.paths.resolve, path)
    if str(file) != posixpath.normpath(work / path):
        shown = file.relative_to(work) if file.is_relative_to(work) else file
        raise _Problem(f"it leads to {quoted(str(shown), 500)}; to change that file, name it")
    if not file.is_relative_to(work):  # What is written to /tmp would be gone with this call.
        raise _Problem("this tool writes only in your working folder")
    draft = file.parent / f".turnkeep-{secrets.token_hex(6)}"
    await _script(folder, _WRITE, str(file), str(draft), str(len(data)), stdin=data)


async def _script(folder: Folder, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
    command = ["/bin/sh", "-c", _PRELUDE + script, "sh", *arguments]
    output = await run(folder.box.program(command), stdin=stdin, limit=limits.FILE_TOOL_BYTES)
    if output.status:
        raise _Problem(output.stderr or f"it failed with status {output.status}")
    return output.stdout


def _too_large() -> _Problem:
    return _Problem(
        f"this tool takes up to {limits.FILE_TOOL_BYTES // limits.MIB} MiB; use a shell"
    )
