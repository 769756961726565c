"""Tools that MCP servers offer, over stdio or HTTP."""
