"""Notes what had been learnt of a model when it was sent a request, and reads such a note back."""

from dataclasses import replace

import msgspec

from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.stored.v1.record_pb2 import Sent


def note(sent: Sent, used: Quirks, listed: Quirks, schema_json: str) -> None:
    """Refused schemas may be other owners', and their hashes hold only in this process."""
    sent.without_schema = hash(schema_json) in used.refused_schemas
    learnt = {
        name: value
        for name, value in msgspec.to_builtins(used).items()
        if name != "refused_schemas" and getattr(used, name) != getattr(listed, name)
    }
    sent.quirks_json = msgspec.json.encode(learnt).decode() if learnt else ""


def noted(sent: Sent, listed: Quirks, schema_json: str) -> Quirks:
    learnt = msgspec.json.decode(sent.quirks_json or "{}")
    quirks = msgspec.convert(msgspec.to_builtins(listed) | learnt, Quirks)
    return replace(quirks, refused_schemas=(hash(schema_json),) * sent.without_schema)
