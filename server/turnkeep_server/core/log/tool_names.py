"""The names of the tools that the server itself provides."""

SUBAGENT_PREFIX = "agent:"
BACKEND_PREFIX = "backend:"
DELEGATING = (SUBAGENT_PREFIX, BACKEND_PREFIX)
MESSAGE_PEER = "message_peer"
