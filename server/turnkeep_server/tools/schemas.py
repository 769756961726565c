"""Checks callers' JSON Schemas, and JSON against them, at a bounded cost to the server."""

import asyncio
import hashlib
from collections import OrderedDict
from dataclasses import dataclass, field

from turnkeep import v1
from turnkeep_server.core.errors import Refusal
from turnkeep_server.tools.schemas_plain import plain_schema, surely_matches
from turnkeep_server.tools.schemas_process import Question, ask

_REMEMBERED_SCHEMAS = 4096
_ROOT_CONSTRAINTS = frozenset({"$ref", "allOf", "anyOf", "const", "enum"})


@dataclass(slots=True)
class _Findings:
    is_plain: bool
    problems: dict[bool, str | None] = field(default_factory=dict)  # By `for_arguments`.


# By digest, so that an entry is small however large its schema.
_findings: OrderedDict[bytes, _Findings] = OrderedDict()


async def check_schema(text: str, field: str, *, for_arguments: bool) -> None:
    """Refuses a schema that `mismatch` could not apply. Empty text stands for any value."""
    findings = await _findings_for(text or "{}")
    if for_arguments not in findings.problems:
        findings.problems[for_arguments] = await ask(Question(text, for_arguments=for_arguments))
    if problem := findings.problems[for_arguments]:
        raise Refusal(v1.ERROR_REASON_INVALID_SCHEMA, problem, field=field)


async def mismatch(schema_text: str, json_text: str) -> str | None:
    """Why the text is not JSON that the schema accepts, or None if it is."""
    schema_text = schema_text or "{}"
    if (await _findings_for(schema_text)).is_plain and surely_matches(schema_text, json_text):
        return None
    return await ask(Question(schema_text, json_text))


async def _findings_for(text: str) -> _Findings:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    if findings := _findings.get(digest):
        _findings.move_to_end(digest)
        return findings
    await asyncio.sleep(0)  # One request may bring hundreds of new schemas.
    schema = plain_schema(text)
    findings = _findings[digest] = _Findings(is_plain=schema is not None)
    if schema is not None:
        findings.problems[False] = None
        if schema.get("type", "object") == "object" and _ROOT_CONSTRAINTS.isdisjoint(schema):
            findings.problems[True] = None
    if len(_findings) > _REMEMBERED_SCHEMAS:
        _findings.popitem(last=False)
    return findings
