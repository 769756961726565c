"""An MCP server, over stdio, for the shop's policies."""

from typing import Literal

from mcp.server.mcpserver import MCPServer

POLICIES = {
    "refunds": "A faulty item is refunded in full within 30 days of delivery.",
    "shipping": "Orders ship within two working days, and are free over $50.",
}
server = MCPServer("knowledge-base", log_level="WARNING")


@server.tool()
def read_policy(topic: Literal["refunds", "shipping"]) -> str:
    """Returns the shop's policy on a topic."""
    return POLICIES[topic]


if __name__ == "__main__":
    server.run()
