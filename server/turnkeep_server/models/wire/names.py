"""Tool names that every provider accepts."""

import hashlib
import re

_ACCEPTED = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_MAPPED = re.compile(r".*-[0-9a-f]{10}")


def wire_name(name: str) -> str:
    """Depends on the name alone, so the history's bytes stay the same when the tools change."""
    # A name that looks mapped is mapped too, so that it cannot collide with one that is.
    if _ACCEPTED.fullmatch(name) and not _MAPPED.fullmatch(name):
        return name
    readable = re.sub(r"[^a-zA-Z0-9_]|^(?=[0-9])", "_", name)[:53] or "_"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"
