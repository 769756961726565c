"""The names of the tools that the server itself provides."""

SUBAGENT_PREFIX = "agent:"
BACKEND_PREFIX = "backend:"
DELEGATING = (SUBAGENT_PREFIX, BACKEND_PREFIX)
MESSAGE_PEER = "message_peer"
WEB_SEARCH = "web_search"
# Only its exact name gives or allows one of these, and an operator's tool of that name wins.
BUILT_IN = frozenset({WEB_SEARCH})
