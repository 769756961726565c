"""A2A 1.0 at `/a2a/AGENT`, in its JSON-RPC binding. A task is a turn, and a context a session."""
