from tests.support.probes import eventually
from tests.support.webhooks import ENVIRON, Receiver
from turnkeep import v1


async def test_deliveries_are_listed_and_retried_by_id(serve, operate):
    async with Receiver() as receiver:
        receiver.answers["hook"] = 410
        server = await serve(receiver.toml(), environ=ENVIRON)
        await server.api.run()

        async def all_have_failed():
            return not (await server.api.ListDeliveries(state=v1.DELIVERY_STATE_PENDING)).deliveries

        await eventually(all_have_failed)
        ids = [each.id for each in receiver.of()]
        listed = await operate(server, "deliveries", "--json", "--state", "failed")
        assert [each["delivery_id"] for each in listed.objects] == ids
        some = await operate(server, "deliveries", "--limit", 1)
        assert (len(some.out.splitlines()), some.err) == (2, "There are more: add --all\n")
        assert (await operate(server, "deliveries", "--json", "--webhook", "other")).objects == []
        (await operate(server, "deliveries", ids[0])).assert_refused("only with --retry")
        (await operate(server, "deliveries", "--retry", "msg_0")).assert_refused("no such delivery")
        retried = await operate(server, "deliveries", "--json", "--retry", ids[1])
        assert retried.objects == [{"delivery_id": ids[1]}]
        assert (await receiver.received(3))[2].id == ids[1]


async def test_check_misses_a_secret_that_a_private_server_does_not_need(turnkeep):
    section = '[webhooks.crm]\nurl = "http://127.0.0.1:9/"\nsecret_env = "UNSET"'
    (turnkeep.folder / "turnkeep.toml").write_text(section)
    checked = await turnkeep("check")
    assert checked.status == 1 and "the variable UNSET is not set" in checked.out
    assert (await turnkeep("run", "hi")).out == "echo: hi\n"
