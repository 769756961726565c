"""What the server offers a model beside its session's config, in the form in which it is stored."""

import functools
import zlib
from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.models.model import ToolDefinition
from turnkeep_server.stored.v1 import record_pb2


class Offer(NamedTuple):
    tools: tuple[ToolDefinition, ...] = ()
    instructions: str = ""
    web_search: bool = False


@functools.lru_cache(16)
def packed(offer: Offer) -> bytes:
    if offer == Offer():
        return b""
    stored = record_pb2.Offer(instructions=offer.instructions, web_search=offer.web_search)
    stored.tools.extend(
        v1.ToolSpec(name=t.name, description=t.description, input_schema_json=t.schema_json)
        for t in offer.tools
    )
    return zlib.compress(stored.SerializeToString())


def unpacked(data: bytes) -> Offer:
    stored = record_pb2.Offer.FromString(zlib.decompress(data))
    tools = (ToolDefinition(t.name, t.description, t.input_schema_json) for t in stored.tools)
    return Offer(tuple(tools), stored.instructions, stored.web_search)
