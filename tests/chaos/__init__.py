import os

# gRPC's fork handlers can abort a child, such as PostgreSQL, before it has started.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
