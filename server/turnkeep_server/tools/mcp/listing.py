"""Reads an MCP server's tools. A malformed entry is mended or left out, and spoils no other."""

import json
from dataclasses import dataclass, field
from typing import Any

from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.schemas.checks import check_schema
from turnkeep_server.tools.source import ServerTool

_PAGES = 1000
_ONCE_FLAGS = ("required", "exclusiveMinimum", "exclusiveMaximum")  # In older drafts of schemas.


@dataclass(frozen=True, slots=True)
class ToolList:
    """Both parts go by the server's own names."""

    tools: dict[str, ServerTool] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # Why each cannot be used.


class ToolLister:
    def __init__(self, server: str, most_tools: int) -> None:
        self._most_tools = most_tools
        self._server = server
        self._left_out: dict[str, str] = {}
        self._sound_schemas: set[str] = set()

    async def mend(self, message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
        """Middleware for the client, which would refuse a whole page for one entry."""
        result = await send(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        mended = []
        for entry in result["tools"]:
            name = entry.get("name") if isinstance(entry, dict) else None
            if not (isinstance(name, str) and name):
                self._left_out[json.dumps(entry)[:100]] = "it has no name"
                continue
            try:
                mended.append(_mended_entry(entry))
            except (ValueError, RecursionError) as error:
                self._left_out[name] = f"its inputSchema cannot be used: {error}"
        return result | {"tools": mended}

    async def read(self, client: Client) -> ToolList:
        self._left_out = {}
        tools = {}
        for tool in await _all_pages(client, self._most_tools):
            schema = json.dumps(tool.input_schema, ensure_ascii=False, separators=(",", ":"))
            if problem := await self._problem_with(schema):
                self._left_out[tool.name] = f"its inputSchema cannot be used: {problem}"
            else:
                name = f"{self._server}.{tool.name}"
                tools[tool.name] = ServerTool(name, tool.description or "", schema)
        self._sound_schemas = {tool.schema_json for tool in tools.values()}
        return ToolList(tools, dict(self._left_out))

    async def _problem_with(self, schema: str) -> str:
        """Why a tool's schema is invalid. A provider would refuse each request that held it."""
        if schema not in self._sound_schemas:
            try:
                await check_schema(schema, "", for_arguments=True)
            except Refusal as refusal:
                if refusal.reason == v1.ERROR_REASON_INVALID_SCHEMA:
                    return refusal.problem
        return ""


async def _all_pages(client: Client, most_tools: int) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            # A server that does not declare tools is asked all the same, since some have them.
            has_none = error.code == types.METHOD_NOT_FOUND or not client.server_capabilities.tools
            if has_none and not cursor and not isinstance(error, ConnectionClosedError):
                return []
            raise
        tools += page.tools
        if len(tools) > most_tools:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise ConnectionError(f"its list runs past {most_tools:,} tools or {_PAGES:,} pages")


def _mended_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Keeps only what a model is sent, so that a fault in any other field does no harm."""
    schema = entry.get("inputSchema") or {}
    if isinstance(schema, str):
        schema = json.loads(schema)
    schema = _mended_schema({} if schema is True else schema)
    kinds = schema.get("type", "object") if isinstance(schema, dict) else None
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        raise ValueError("it does not describe an object")
    # The client would refuse the page for these. Deeper faults are found once it is read.
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not (
        isinstance(properties, dict)
        and all(isinstance(each, dict | bool) for each in properties.values())
        and isinstance(required, list)
        and all(isinstance(each, str) for each in (*required, schema.get("$schema", "")))
    ):
        raise ValueError("its properties, required or $schema is malformed")
    texts = (entry.get("description"), entry.get("title"))
    return {
        "name": entry["name"],
        "description": next((text for text in texts if text and isinstance(text, str)), ""),
        "inputSchema": schema | {"type": "object"},
    }


def _mended_schema(schema: Any) -> Any:
    """Drops common slips: a null for an unset keyword, an old draft's flag, `[]` for `{}`."""
    if not isinstance(schema, dict):
        return schema
    mended = {}
    for keyword, value in schema.items():
        is_unset = value is None and keyword not in ("const", "default")
        is_flag = isinstance(value, bool) and keyword in _ONCE_FLAGS
        if is_unset or is_flag or (keyword, value) == ("properties", []):
            continue
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            value = {name: _mended_schema(inner) for name, inner in value.items()}
        elif keyword in ("allOf", "anyOf", "oneOf") and isinstance(value, list):
            value = [_mended_schema(inner) for inner in value]
        elif keyword in ("items", "additionalProperties"):
            value = _mended_schema(value)
        mended[keyword] = value
    return mended
