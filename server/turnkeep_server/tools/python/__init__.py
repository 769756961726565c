"""The operator's own Python functions: its tools, and the hooks that the server calls itself."""
