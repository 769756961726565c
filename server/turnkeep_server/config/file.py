"""Reads a TOML file. An error names the likely cause, and never shows the file's text."""

import re
import tomllib
from pathlib import Path
from typing import Any

from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.limits import MIB
from turnkeep_server.config.paths import BACKSLASH_ADVICE

FILE_BYTES = 4 * MIB


def read_toml(path: Path, what: str = "configuration", limit: int = FILE_BYTES) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise SetupError(f"{path}: cannot read the {what}: {error.strerror}") from None
    if len(data) > limit:
        raise SetupError(f"{path}: a {what} may have at most {limit:,} bytes")
    if b"\0" in data:
        raise SetupError(f'{path}: this is UTF-16 ("Unicode") or not text; save it as UTF-8')
    try:
        text = data.decode("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise SetupError(f"{path}: values are nested too deeply") from None
    except ValueError as error:
        raise SetupError(f"{path}: not valid TOML: {error}{_hint(text, error)}") from None


def _hint(text: str, error: ValueError) -> str:
    """The line itself is left out, since it may hold a secret."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1 if found else -1]
    if "\r" in line.removesuffix("\r"):
        return ". Its lines end with a carriage return alone: save it with LF or CRLF"
    if line.lstrip().startswith("```"):
        return ". That line is a Markdown fence: remove it"
    if "\\" in line:
        return f". A backslash starts an escape: use single quotes, or {BACKSLASH_ADVICE}"
    if re.search("[“”‘’]", line):
        return ". That line has curly quotes: use straight ones"
    if re.search(r"[^\S \t\r]", line):
        return ". That line has a non-breaking or other unusual space: use a plain one"
    if "Invalid value" in str(error):
        return ". Text needs quotes, and true and false are lower case"
    return ""
