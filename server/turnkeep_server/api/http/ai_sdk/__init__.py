"""The AI SDK's UI message stream: `inputs` reads a post, `chunks` writes the stream, and `messages`
the history."""

from turnkeep_server.api.http.ai_sdk.routes import serve

__all__ = ["serve"]
