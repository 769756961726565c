"""A refusal's detail is for the operator."""

from types import SimpleNamespace

import pytest

from tests.support.calls import refused
from tests.support.tenants import tenant
from turnkeep import v1
from turnkeep_server.api.access import disclosure
from turnkeep_server.base.errors import Refusal


@pytest.fixture
def break_store(monkeypatch):
    monkeypatch.setattr(disclosure, "time", SimpleNamespace(monotonic=lambda: 600))

    def break_it(server):
        async def fail(owner, key):
            raise Refusal(v1.ERROR_REASON_STORE_UNAVAILABLE, "it is down", detail=f"/srv/{key}")

        monkeypatch.setattr(server.parts.store, "session_for_key", fail)
        return server

    return break_it


async def told(api, key="db"):
    with refused("UNAVAILABLE", "STORE_UNAVAILABLE") as caught:
        await api.Status(session_key=key)
    return caught.value.details()


async def test_with_auth_only_an_admin_is_shown_the_detail(guarded, break_store):
    server = break_store(await guarded())
    assert await told(tenant(server, "acme")) == "it is down"
    assert await told(tenant(server, "ops", "admin")) == "it is down (/srv/db)"


async def test_with_auth_off_it_is_shown(server, break_store):
    assert await told(break_store(server).api) == "it is down (/srv/db)"


async def test_it_is_logged_but_cannot_flood_the_log(guarded, break_store, server_log):
    acme = tenant(break_store(await guarded()), "acme")
    for key in ["db"] * 5 + [f"other-{number}" for number in range(100)]:
        await told(acme, key)
    logged = [each["why"] for each in server_log if each["event"] == "a call was refused"]
    assert logged.count("it is down (/srv/db)") == 1
    assert len(logged) == disclosure.LOGGED_PER_MINUTE
