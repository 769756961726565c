"""The store's functions and procedures. To change one, edit its file.

SQL names one as `$routine.claim`, which stands for a name such as `turnkeep.v1a2b3c4d_claim`. The
version in it is a digest of all these files. So each release installs and calls a set of its own,
and those of other releases that share the database stay as they are.
"""

import hashlib
from functools import cache
from importlib.resources import files


@cache
def routines_script() -> str:
    entries = sorted(files(__name__).iterdir(), key=lambda entry: entry.name)
    return "\n".join(entry.read_text("utf-8") for entry in entries if entry.name.endswith(".sql"))


@cache
def routines_prefix() -> str:
    return f"v{hashlib.sha256(routines_script().encode()).hexdigest()[:8]}_"
