"""Two owners and an operator, each with a static token for every scope, and one for `all`."""

import copy
import functools
import json

import grpc

SCOPES = ("read", "run", "approve", "work", "manage", "admin")
_GRANTS = {scope: [scope] for scope in SCOPES} | {"all": ["run", "approve", "work"]}
_TOKENS = [(owner, grant) for owner in ("acme", "bolt", "ops") for grant in _GRANTS]

ENVIRON = {f"T_{owner}_{grant}": f"secret-of-{owner}-to-{grant}" for owner, grant in _TOKENS}
TOML = "".join(
    f'[[auth.tokens]]\nname = "{owner}-{grant}"\ntoken_env = "T_{owner}_{grant}"\n'
    f'owner = "{owner}"\nscopes = {json.dumps(_GRANTS[grant])}\n'
    for owner, grant in _TOKENS
)


def bearing(server, token):
    """The server's `api`, with that token on every call."""
    api = copy.copy(server.api)
    for name, method in vars(server.api).items():
        if name[0].isupper():
            metadata = [("authorization", f"Bearer {token}")]
            setattr(api, name, functools.partial(method, metadata=metadata))
    return api


def tenant(server, owner, grant="all"):
    return bearing(server, ENVIRON[f"T_{owner}_{grant}"])


async def first_answer(call):
    """A unary call's response, or a stream's first."""
    if isinstance(call, grpc.aio.UnaryUnaryCall):
        return await call
    try:
        return await call.read()
    finally:
        call.cancel()


async def end_user(server, user_id, owner="acme", **grant):
    """The server's `api`, with a new token of the scope `chat`."""
    minted = await tenant(server, owner).CreateUserToken(user_id=user_id, **grant)
    return bearing(server, minted.token)


# A test makes its calls faster than any person, and on a quick machine would be told to slow down.
UNPACED = "\n[limits]\nuser_requests_per_second = 1000\n"
