# The published stubs. `make generate` runs this, with the plugins on its PATH.
# Java's are not here: Maven generates them when it builds the client.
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
  - local: [scripts/plugins/go, protoc-gen-openapiv2]
    out: clients/openapi
    strategy: all
    opt:
      - generate_unbound_methods=true
      - allow_merge=true
      - merge_file_name=turnkeep
      - disable_default_errors=true
      - openapi_naming_strategy=simple
      - openapi_configuration=clients/openapi/options.yaml
    # OpenAPI cannot describe the frames of a Connect stream.
    exclude_types:
      - turnkeep.v1.AgentRuntimeService.ReadBlob
      - turnkeep.v1.AgentRuntimeService.RunStream
      - turnkeep.v1.AgentRuntimeService.Watch
      - turnkeep.v1.AgentRuntimeService.WatchFeed
