import asyncio
import base64
import socket

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from tests.support import tenants
from tests.support.calls import kind, refused, tool
from tests.support.plans import allow, plan, use
from tests.support.probes import eventually
from tests.support.webhooks import ENVIRON, published
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.delivery import sender

FAILED = v1.DELIVERY_STATE_FAILED
NEWER = "whsec_" + base64.b64encode(b"the dummy key that comes after it").decode()
only_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(limits, "WEBHOOK_FIRST_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(sender, "FAREWELL_SECONDS", 0.01)


async def listed(api, count, **fields):
    """Waits until there are just so many."""
    found = []

    async def has_them():
        found[:] = (await api.ListDeliveries(**fields)).deliveries
        return len(found) == count

    await eventually(has_them)
    return found


async def never(_):
    await asyncio.Event().wait()


async def test_each_webhook_gets_its_own_events_signed_and_in_order(receiver, serve):
    toml = receiver.toml(secret_env='["NEWER", "HOOK_SECRET"]') + tenants.TOML
    some = 'events = ["turn_finished"]\nowners = ["acme"]\nlabels = { team = "blå" }'
    toml += receiver.toml("some", f"{some}\ninclude_content = true")
    server = await serve(toml, environ=ENVIRON | tenants.ENVIRON | {"NEWER": NEWER})
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    labels = {"team": "blå", "odd": '\0"\n'}
    await bolt.run(labels=labels)
    await acme.run()
    config = {"client_tools": [tool("pay")], "require_approval": ["pay"]}
    waiting = await acme.run(
        plan(use("pay", to="private")),
        config=config,
        session_key="clé",
        labels=labels,
        user_id="ana",
    )
    session_id, [call] = waiting.session_id, waiting.pending_approvals
    await allow(acme, session_id, call)
    await acme.answer(session_id, call, "private answer")
    await acme.wait(session_id)
    await acme.ForkSession(session_id=session_id)
    await listed(tenants.tenant(server, "ops", "admin"), 0)

    arrivals = receiver.of("hook")
    assert len({each.id for each in receiver.arrivals}) == len(arrivals) + 1 == 10
    about = {"owner": "acme", "session_id": session_id, "session_key": "clé", "labels": labels}
    about["user_id"] = "ana"
    assert [each.body for each in arrivals if each.place[0] == session_id] == [
        {
            "type": kind(event),
            "timestamp": event.time.ToJsonString(),
            "data": about | {"turn_id": waiting.turn_id, "sequence": event.sequence},
        }
        for event in published(await acme.log(session_id))
    ]
    for each in arrivals:
        assert Webhook(NEWER).verify(each.raw, each.headers) == each.body
        assert each.headers["content-type"] == "application/json"
    [full] = receiver.of("some")
    assert full.body["data"]["event"]["turn_finished"]["result"]["output"] == "private answer"


async def test_a_failing_event_holds_back_only_its_own_session_and_webhook(receiver, serve):
    is_mended = False

    async def picky(arrival):
        is_refused = arrival.body["data"]["session_key"] == "stuck" and not is_mended
        return web.Response(status=500 if is_refused else 200)

    receiver.answers = {"hook": picky, "hung": never}
    toml = receiver.toml(more="include_content = true") + receiver.toml("hung")
    server = await serve(toml, environ=ENVIRON)
    api = server.api
    stuck = (await api.run("secret", session_key="stuck")).session_id
    await api.run("secret", session_id=stuck)
    await api.run()
    await receiver.received(5)
    first, *behind = await listed(api, 4, webhook="hook")
    assert (first.kind, first.session_id, first.last_error) == (
        "turn_started",
        stuck,
        "it answered 500",
    )
    assert [(each.attempts, each.HasField("next_attempt_time")) for each in behind] == [
        (0, False)
    ] * 3
    assert {each.id for each in receiver.of() if each.place[0] == stuck} == {first.delivery_id}

    await api.ReleaseSession(session_id=stuck)
    is_mended = True
    await listed(api, 0, webhook="hook")
    arrivals = [each for each in receiver.of() if each.place[0] == stuck]
    assert [each.id for each in arrivals[-4:]] == [each.delivery_id for each in (first, *behind)]
    assert not any(b"secret" in each.raw for each in arrivals)
    assert len(receiver.of("hung")) == 2


async def test_what_is_given_up_on_is_kept_listed_and_retried_by_its_owner(receiver, serve):
    receiver.answers["hook"] = 503
    toml = receiver.toml(more='retry_for = "50ms"') + tenants.TOML
    server = await serve(toml, environ=ENVIRON | tenants.ENVIRON)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    admin = tenants.tenant(server, "ops", "admin")
    await acme.run()
    theirs = (await bolt.run()).session_id
    failed = await listed(admin, 4, state=FAILED)
    assert [each.owner for each in failed] == ["acme", "acme", "bolt", "bolt"]
    assert await listed(acme, 2) == failed[:2]
    assert await listed(admin, 2, session_id=theirs) == await listed(admin, 2, owner="bolt")
    await listed(acme, 0, session_id=theirs)
    await listed(admin, 0, state=v1.DELIVERY_STATE_PENDING)
    page = await admin.ListDeliveries(page_size=3)
    assert await listed(admin, 1, page_token=page.next_page_token) == failed[3:]
    with refused("INVALID_ARGUMENT", "INVALID_PAGE_TOKEN"):
        await acme.ListDeliveries(page_token=page.next_page_token)
    with refused("NOT_FOUND", "DELIVERY_NOT_FOUND"):
        await bolt.RetryDelivery(delivery_id=failed[0].delivery_id)

    receiver.answers.clear()
    receiver.arrivals.clear()
    await acme.RetryDelivery(delivery_id=failed[1].delivery_id)
    await admin.RetryDelivery(delivery_id=failed[2].delivery_id)
    assert await listed(admin, 2) == [failed[0], failed[3]]
    assert {each.id for each in receiver.of()} == {each.delivery_id for each in failed[1:3]}
    with refused("NOT_FOUND", "DELIVERY_NOT_FOUND"):
        await acme.RetryDelivery(delivery_id=failed[1].delivery_id)


async def test_an_attempt_that_a_crash_cut_off_is_made_again_and_signed_anew(receiver, spawn):
    receiver.answers["hook"] = never
    server = await spawn(receiver.toml(), environ=ENVIRON, flags=["--lease-seconds", "1"])
    await server.api.run()
    await receiver.received(1)
    receiver.answers.clear()
    await server.restart()
    cut_off, again, second = await receiver.received(3)
    assert (again.id, again.raw) == (cut_off.id, cut_off.raw)
    assert int(again.headers["webhook-timestamp"]) >= int(again.time) - 2
    assert second.body["type"] == "turn_finished"


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
async def test_a_slow_attempt_keeps_its_claim_until_its_replica_leaves(receiver, serve):
    receiver.answers["hook"] = never
    first = await serve(receiver.toml(), environ=ENVIRON, lease_seconds=2)
    await first.api.run()
    await receiver.received(1)
    await serve(receiver.toml(), environ=ENVIRON, lease_seconds=1)
    store = first.parts.store
    claimed_until = await store.outbox.deliveries.next_wake_time("hook")

    async def has_outlasted_its_first_claim():
        return store.now() > claimed_until + limits.SECOND

    await eventually(has_outlasted_its_first_claim)
    assert len(receiver.of()) == 1
    receiver.answers.clear()
    await first.stop()
    cut_off, again, _ = await receiver.received(3)
    assert again.id == cut_off.id


@only_sqlite
async def test_each_way_to_fail_is_named_and_no_reply_is_followed_or_read(
    receiver, serve, server_log
):
    async def redirect(_):
        return web.Response(status=307, headers={"location": f"{receiver.url}/elsewhere"})

    async def busy(_):
        return web.Response(status=429, headers={"retry-after": "600"}, text="private")

    async def endless(_):
        async def chunks():
            while True:
                yield bytes(65_536)
                await asyncio.sleep(0)

        return web.Response(body=chunks())

    once = 'events = ["turn_finished"]\nretry_for = 0\n'
    receiver.answers = {
        "moved": redirect,
        "hung": never,
        "endless": endless,
        "gone": 410,
        "busy": busy,
    }
    toml = receiver.toml("moved", once) + receiver.toml("endless", once)
    toml += receiver.toml("hung", once + 'timeout = "50ms"')
    toml += "".join(receiver.toml(name, 'events = ["turn_finished"]') for name in ("gone", "busy"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/private"
        toml += f'[webhooks.dead]\nurl = "{url}"\nsecret_env = "HOOK_SECRET"\n{once}'
        api = (await serve(toml, environ=ENVIRON)).api
        await api.run()
        failed = await listed(api, 4, state=FAILED)
    assert {each.webhook: each.last_error for each in failed} == {
        "moved": "it answered 307, a redirect, which is not followed",
        "hung": "no answer within 0.05 s",
        "gone": "it answered 410",
        "dead": "it takes no connection",
    }
    assert receiver.of("elsewhere") == []

    async def is_put_off():
        [later] = await listed(api, 1, state=v1.DELIVERY_STATE_PENDING)
        return later.next_attempt_time.seconds >= later.create_time.seconds + 600

    await eventually(is_put_off)
    assert "private" not in str(server_log) and len(receiver.of("busy")) == 1


@only_sqlite
async def test_a_receiver_that_is_down_is_not_tried_for_each_event(receiver, serve, monkeypatch):
    monkeypatch.setattr(sender, "DOWN_AFTER_FAILURES", 2)
    monkeypatch.setattr(sender, "WHILE_DOWN_SECONDS", 600)
    receiver.answers = {"hook": 500}
    server = await serve(receiver.toml(), environ=ENVIRON)
    await server.api.run()
    await receiver.received(3)
    for _ in range(10):
        await server.api.run()
    assert len(receiver.of()) == 3
