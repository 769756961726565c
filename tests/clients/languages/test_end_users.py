"""Every language names a user and mints a token, and its helpers work with that token."""

import pytest

from tests.support import tenants
from tests.support.plans import Follower
from tests.support.scripted import Say, Use
from turnkeep_server.models.wire.names import wire_name

pytestmark = pytest.mark.timeout(900)  # A language's first test builds its program.

TOML = """
[agents.default]
tools = ["agent:helper"]
[agents.helper]
"""
LARGE = "x" * 300_000


async def test_a_backend_mints_a_token_that_streams_and_runs_its_own_tools(start, serve, model):
    model.respond = Follower()
    server = await serve(TOML + tenants.TOML, environ=tenants.ENVIRON)
    model.script(Say(calls=[Use("whose")]))
    backend = await start(
        server.address, "mint", "ana", TURNKEEP_TOKEN=tenants.ENVIRON["T_acme_run"]
    )
    token = (await backend.finish())["token"]
    (session,) = (await tenants.bearing(server, token).ListSessions()).sessions
    assert (session.user_id, session.title) == ("ana", "ana")

    # Among its own calls are events that are hidden from it, and blobs that are.
    model.script(
        Say(reasoning=LARGE, calls=[Use(wire_name("agent:helper"), {"task": "hi"})]),
        Say(LARGE),
        Say(calls=[Use("size", {"text": LARGE}), Use("add", {"a": 1, "b": 2})]),
    )
    program = await start(server.address, "stream", "hi", TURNKEEP_TOKEN=token)
    assert await program.outcome() == ("COMPLETED", "300000 | 3")
    assert "".join(program.all("text")) == "300000 | 3"
