"""Two owners with a token each, for scenarios in which one must not feel the other."""

import secrets

SETTINGS = """
[auth]
tokens = [
    { name = "busy", token_env = "BUSY_TOKEN", owner = "busy", scopes = ["run", "read"] },
    { name = "quiet", token_env = "QUIET_TOKEN", owner = "quiet", scopes = ["run", "read"] },
]
"""


def busy_and_quiet(stack):
    """Each one's keyword arguments for a call. Take them before the server is launched."""
    for variable in ("BUSY_TOKEN", "QUIET_TOKEN"):
        token = stack.environ[variable] = secrets.token_hex(32)
        yield {"metadata": [("authorization", f"Bearer {token}")]}
