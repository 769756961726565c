"""Three of the wire formats against a server that we did not write."""

import json

import pytest

from tests.support.llama_cpp import llama_server
from turnkeep import v1
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.schema import Config
from turnkeep_server.core.log.conversation.messages import Call, Message
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.model import Prompt, ToolDefinition

pytestmark = pytest.mark.xdist_group("inference")

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolDefinition("get_weather", "Get the weather in a city.", json.dumps(CITY))


class Pieces(list):
    add_text = add_reasoning = list.append

    def add_arguments(self, index, name, text):
        pass

    async def waiting(self, reason):
        pass

    async def restart(self, reason):
        pytest.fail(f"the call was made again: {reason}")


@pytest.fixture(scope="module")
def llama_url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.mark.parametrize(
    ("wire_format", "path"), [("openai", "/v1"), ("openai-responses", "/v1"), ("anthropic", "")]
)
async def test_llama_cpp_calls_a_tool_and_takes_its_result(llama_url, wire_format, path):
    provider = ProviderConfig(format=wire_format, base_url=llama_url + path)
    models = Models(Config(providers={"llama": provider}), {})

    async def ask(history, draft):
        prompt = Prompt(history, tools=[WEATHER], temperature=0, max_output_tokens=60)
        return await models.get("llama:small").reply(prompt, draft)

    try:
        question = Message("user", "What is the weather in Paris?")
        reply = await ask([question], Pieces())
        [asked] = reply.calls
        assert (asked.name, json.loads(asked.arguments)) == ("get_weather", {"city": "Paris"})
        assert reply.stop_reason == v1.STOP_REASON_TOOL_CALLS

        call = Call("call_1", asked.name, asked.arguments, asked.provider_id)
        calling = Message("assistant", calls=(call,), model=reply.model, native=reply.native)
        result = Message("tool", "21 degrees", answers=call, model=reply.model)
        draft = Pieces()
        answer = await ask([question, calling, result], draft)
    finally:
        await models.close()
    assert "21" in answer.text
    assert len(draft) > 1
    assert "".join(draft) == answer.text
    assert answer.stop_reason == v1.STOP_REASON_END_TURN
    assert answer.usage.input_tokens > reply.usage.input_tokens > reply.usage.output_tokens > 0
    assert answer.usage.input_tokens > answer.usage.cached_input_tokens > 0
