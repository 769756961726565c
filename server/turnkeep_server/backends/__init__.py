"""Runs a session's turns in an agent CLI, such as Claude Code, in a folder of the session's own.

The rest of the server uses `catalog` and the types in `backend`. Each CLI's protocol is in
`adapters`.
"""
