"""What Bedrock, Vertex and Azure need beyond a wire format: credentials, paths and framing."""
