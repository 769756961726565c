"""Reads JSON bodies at a bounded cost."""

from collections.abc import Callable
from typing import TypeVar

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, too_large
from turnkeep_server.base.limits import KIB
from turnkeep_server.base.threads import in_thread

T = TypeVar("T")

MOST_MARKS = 2_000_000  # Commas and opening brackets. Each may become an object of its own.
_ON_THE_LOOP_BYTES = 32 * KIB


async def decoded(body: bytes, decode: Callable[[str], T]) -> T:
    """`decode` is given the text. It raises `ValueError` if that is not what it takes."""

    def work() -> T:
        if (marks := sum(map(body.count, b",[{"))) > MOST_MARKS:
            raise too_large("request", marks, MOST_MARKS, "commas and brackets")
        try:
            return decode(body.decode("utf-8-sig") or "{}")
        except (ValueError, RecursionError) as error:
            problem = str(error).partition("\n")[0][:300]
        raise Refusal(v1.ERROR_REASON_INVALID_FIELD, f"the JSON of the request: {problem}")

    return work() if len(body) <= _ON_THE_LOOP_BYTES else await in_thread(work)
