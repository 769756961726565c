"""The ids of new sessions and turns."""

import secrets
import time


def new_id(prefix: str) -> str:
    # The time comes first, so that an index grows at its end.
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{secrets.token_hex(9)}"
