"""The names of the tools that the server itself provides."""

SUBAGENT_PREFIX = "agent:"
BACKEND_PREFIX = "backend:"
DELEGATING = (SUBAGENT_PREFIX, BACKEND_PREFIX)
MESSAGE_PEER = "message_peer"
ASK_USER, FOLLOW_UP = "ask_user", "follow_up"
WEB_SEARCH = "web_search"
MEMORY = "memory"
SHELL, READ_FILE, WRITE_FILE, EDIT_FILE = "shell", "read_file", "write_file", "edit_file"
WRITE_IN_FOLDER = (SHELL, WRITE_FILE, EDIT_FILE)
IN_FOLDER = (SHELL, READ_FILE, WRITE_FILE, EDIT_FILE)  # These work in the session's folder.
# Only its exact name gives or allows one of these, and an operator's tool of that name wins.
BUILT_IN = frozenset({ASK_USER, FOLLOW_UP, WEB_SEARCH, MEMORY, *IN_FOLDER})
