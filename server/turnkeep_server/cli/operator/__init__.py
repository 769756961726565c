"""The operator's commands, which talk to a running server."""
