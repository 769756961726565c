"""The gRPC transport: the server, with health and reflection."""
