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
  - local: [scripts/plugins/go, protoc-gen-go]
    out: clients/go
    opt: module=turnkeep.example/go
  - local: [scripts/plugins/go, protoc-gen-go-grpc]
    out: clients/go
    opt: module=turnkeep.example/go
  - protoc_builtin: java
    protoc_path: [scripts/plugins/java, protoc]
    out: clients/java/src/main/java
  - local: [scripts/plugins/java, protoc-gen-grpc-java]
    out: clients/java/src/main/java
