# The stored envelope. `make generate` runs this from the repository's root.
version: v2
inputs:
  - directory: server
plugins:
  - protoc_builtin: python
    protoc_path: [python, -m, grpc_tools.protoc]
    out: server
  - local: protoc-gen-mypy
    out: server
