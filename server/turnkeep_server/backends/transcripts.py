"""Where each kind of CLI keeps what it needs to resume a session."""

WHOLE_HOME = "home"
# Globs within a session's `state`. Logins and settings are left out, and so are the CLIs' own
# indexes, which they make again, and which would name the folders of another server.
TRANSCRIPTS = {
    "claude-code": "home/.claude/projects",
    "codex": "home/.codex/sessions",
    "gemini": "home/.gemini/tmp/*/chats",
    "acp": WHOLE_HOME,  # The protocol does not say where.
}
ADAPTERS_NOTES = ("meter.json", "system-prompt.txt")
