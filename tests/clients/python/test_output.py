import pydantic
import pytest

from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep.client import NoOutput, TurnFailed


class Order(pydantic.BaseModel):
    number: int
    note: str = ""

    @pydantic.field_validator("number")
    @classmethod
    def _is_odd(cls, number):
        assert number % 2, "it is even"
        return number


async def test_run_returns_the_type_that_it_was_given(client, model):
    model.script(Say('{"number": "seven"}'), Say('{"number": 9007199254740993}'))
    assert await client.run("hi", output=Order) == Order(number=2**53 + 1)


async def test_a_stream_gives_both_a_large_answer_and_its_result(client, model):
    orders = [Order(number=1, note="é" * 300_000)]
    model.script(Say(f"[{orders[0].model_dump_json()}]"))
    turn = client.stream("hi", output=list[Order])
    assert await turn.output() == orders
    assert (await turn.result()).state == v1.AGENT_STATE_COMPLETED


async def test_an_answer_that_never_fits_the_schema_fails_the_turn(client, model):
    with pytest.raises(TurnFailed) as failure:
        await client.run("hi", output=Order)
    assert failure.value.reason == v1.ERROR_REASON_INVALID_OUTPUT


async def test_an_answer_that_a_validator_refuses_is_kept_in_the_error(client, model):
    model.script(Say('{"number":2}'))
    with pytest.raises(NoOutput, match="it is even") as failure:
        await client.run("hi", output=Order)
    assert failure.value.result.output_json == '{"number":2}'


async def test_a_turn_that_waits_for_someone_else_has_no_answer(client, model):
    model.script(Say(calls=[Use("look")]))
    with pytest.raises(NoOutput, match="WAITING_TOOL"):
        await client.run("hi", output=Order, tools=[v1.ToolSpec(name="look")])
