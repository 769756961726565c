"""The two checks: of a schema, and of JSON against one."""

import functools
import hashlib
from collections import OrderedDict

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.loop_share import on_loop
from turnkeep_server.base.processes.checkers import Checkers
from turnkeep_server.schemas import limits, quick

_REMEMBERED_SCHEMAS = 4096

# By digest and `for_arguments`, so that an entry is small however large its schema.
_problems: OrderedDict[tuple[bytes, bool], str | None] = OrderedDict()


async def check_schema(text: str, field: str, *, for_arguments: bool) -> None:
    """Refuses a schema that `mismatch` could not apply. Empty text stands for any value."""
    key = hashlib.sha256(text.encode(errors="surrogatepass")).digest(), for_arguments
    if key not in _problems:
        _problems[key] = await _problem_with(text or "{}", None, for_arguments)
    _problems.move_to_end(key)
    if len(_problems) > _REMEMBERED_SCHEMAS:
        _problems.popitem(last=False)
    if problem := _problems[key]:
        raise Refusal(v1.ERROR_REASON_INVALID_SCHEMA, problem, field=field)


async def mismatch(schema_text: str, json_text: str) -> str | None:
    """Why the text is not JSON that the schema accepts, or None if it is."""
    return await _problem_with(schema_text or "{}", json_text, for_arguments=False)


async def _problem_with(schema_text: str, json_text: str | None, for_arguments: bool) -> str | None:
    if await on_loop(quick.surely_fine, schema_text, json_text, for_arguments, quick.ON_THE_LOOP):
        return None
    problem: str | None = await _checkers().ask(
        schema_text,
        json_text,
        for_arguments,
        cpu_seconds=limits.cpu_seconds(len(schema_text) + len(json_text or "")),
        if_too_expensive=limits.TOO_EXPENSIVE,
    )
    return problem


@functools.cache
def _checkers() -> Checkers:
    return Checkers(
        "turnkeep_server.schemas.full", limits.CHECKS_AT_ONCE, limits.CHECKS_FOR_EACH_OWNER
    )
