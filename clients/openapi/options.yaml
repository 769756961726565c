# What the .proto files do not say, for the OpenAPI description that `make generate` writes here.
openapiOptions:
  file:
    - file: turnkeep/v1/agent_runtime.proto
      option:
        info:
          title: turnkeep
          version: v1
          description: The RPCs that are not streams, as the HTTP port serves them in JSON.
        securityDefinitions:
          security:
            token:
              type: TYPE_API_KEY
              in: IN_HEADER
              name: Authorization
              description: "`Bearer TOKEN`, if the server has auth."
        security:
          - securityRequirement:
              token: {}
        responses:
          default:
            description: A refusal, with the gRPC `code` in lower case, a `message` and `details`.
            schema:
              jsonSchema:
                type: [OBJECT]
