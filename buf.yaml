version: v2
modules:
  - path: protos
  # The stored envelope, which is private to the server.
  - path: server
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
