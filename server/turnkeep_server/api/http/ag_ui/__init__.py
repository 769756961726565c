"""AG-UI: `inputs` reads a request, `events` writes the stream, and `snapshots` the history."""

from turnkeep_server.api.http.ag_ui.routes import serve

__all__ = ["serve"]
