"""What one check of a schema, or against one, may take."""

from typing import Any

MAX_DEPTH = 128
MEMORY_BYTES = 1 << 30
BASE_CPU_SECONDS = 1
CPU_SECONDS_PER_CHARACTER = 10 / 2**20
MAX_CPU_SECONDS = 20
CHECKS_AT_ONCE = 8
CHECKS_FOR_EACH_OWNER = 2

TOO_EXPENSIVE = "too expensive to check: simplify the schema's patterns and references"


def cpu_seconds(characters: int) -> float:
    return min(BASE_CPU_SECONDS + characters * CPU_SECONDS_PER_CHARACTER, MAX_CPU_SECONDS)


def levels(value: Any) -> list[list[Any]]:
    """What the arrays and objects hold at each depth, up to one past `MAX_DEPTH`."""
    found: list[list[Any]] = []
    level = [value]
    while len(found) <= MAX_DEPTH and (outer := [x for x in level if isinstance(x, dict | list)]):
        level = [x for each in outer for x in (each.values() if isinstance(each, dict) else each)]
        found.append(level)
    return found
