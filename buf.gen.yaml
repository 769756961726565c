# The published stubs. `make generate` runs this, with the plugins on its PATH.
version: v2
inputs:
  - directory: protos
plugins:
  - protoc_builtin: python
    protoc_path: [python, -m, grpc_tools.protoc]
    out: clients/python
  - local: [python, scripts/protoc_gen_grpc_python.py]
    out: clients/python
  - local: protoc-gen-mypy
    out: clients/python
  - local: protoc-gen-mypy_grpc
    out: clients/python
  - local: scripts/plugins/typescript
    out: clients/typescript/src/gen
    opt: [target=ts, import_extension=js]
    strategy: all
