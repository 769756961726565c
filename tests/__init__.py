import os

# Tests start programs while gRPC's threads are busy, and its fork handlers can abort those.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
