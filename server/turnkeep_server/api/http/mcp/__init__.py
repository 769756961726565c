"""MCP at `/mcp`: each agent is a tool.

What a call needs later travels with the client, in ids that it sends back, so any replica can go
on with it. None is signed: they only name things, and each RPC checks the caller's right to those.
"""
