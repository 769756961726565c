"""The embedded model, with real weights and real inference."""

import asyncio
import contextlib
import importlib.util
import json
import sys

import psutil
import pytest
import pytest_asyncio

from tests.support.llama_cpp import SMALL_MODEL, small_model_folder
from tests.support.outside import missing
from turnkeep import v1
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.config.schema import LocalConfig
from turnkeep_server.core.log.conversation.messages import Call, Message
from turnkeep_server.models.local import LocalModels
from turnkeep_server.models.model import ModelError, Prompt, ToolDefinition

pytestmark = [pytest.mark.xdist_group("inference"), pytest.mark.asyncio(loop_scope="module")]

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolDefinition("get_weather", "Get the current weather in a city.", json.dumps(CITY))
CAPITAL = "What is the capital of France?"


class Pieces:
    def __init__(self):
        self.text = []
        self.started = asyncio.Event()

    def add_text(self, text):
        self.text.append(text)
        self.started.set()

    async def waiting(self, reason):
        pass


def asking(question, *later, **settings):
    return Prompt([Message("user", question), *later], temperature=0, **settings)


def workers(source, parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with contextlib.suppress(psutil.Error):
            if source in child.cmdline():
                found.append(child)
    return found


@pytest.fixture(scope="module")
def installed():
    if not importlib.util.find_spec("mistralrs"):
        missing("the extra `local` is not installed")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def model(installed):
    small_model_folder()
    models = LocalModels(LocalConfig(models={"small": SMALL_MODEL}), None)
    yield models.get("small")
    await models.close()
    assert not workers(SMALL_MODEL)


@pytest_asyncio.fixture(loop_scope="module")
async def silent_hub(installed, monkeypatch):
    """Stands in for Hugging Face, and never answers. Yields the queue of its connections."""
    connections, writers = asyncio.Queue(), []

    def accept(reader, writer):
        writers.append(writer)
        connections.put_nowait(reader)

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield connections
        for writer in writers:
            writer.close()


async def test_a_cached_model_answers_quietly_and_with_no_network(model, silent_hub, capfd):
    await model.close()
    draft = Pieces()
    reply = await model.reply(asking(CAPITAL), draft)
    assert "Paris" in reply.text
    assert len(draft.text) > 1
    assert "".join(draft.text) == reply.text
    assert (reply.model, reply.stop_reason) == ("local:small", v1.STOP_REASON_END_TURN)
    assert reply.usage.input_tokens > reply.usage.output_tokens > 1
    assert silent_hub.empty()
    assert capfd.readouterr() == ("", "")


async def test_it_calls_a_tool_and_uses_the_result(model):
    question = "What is the weather in Paris?"
    reply = await model.reply(asking(question, tools=[WEATHER]), Pieces())
    [asked] = reply.calls
    assert (asked.name, json.loads(asked.arguments)) == ("get_weather", {"city": "Paris"})
    assert (reply.text, reply.stop_reason) == ("", v1.STOP_REASON_TOOL_CALLS)

    call = Call("call_1", asked.name, asked.arguments)
    later = Message("assistant", calls=(call,)), Message("tool", "Sunny, 21 degrees", answers=call)
    reply = await model.reply(asking(question, *later, tools=[WEATHER]), Pieces())
    assert "21" in reply.text


async def test_a_named_tool_is_called_even_if_the_engine_lacks_its_keywords(model):
    properties = {
        "to": {"type": "string", "pattern": r"^(?!\.)\p{L}+$", "maxLength": 8, "format": "odd"},
        "tags": {"type": "array", "uniqueItems": True, "maxItems": 0},
    }
    mail = ToolDefinition('1.mail/"é"', "", json.dumps({"properties": properties}))
    prompt = asking("Mail Ann.", tools=[WEATHER, mail], tool_choice=mail.name, max_output_tokens=80)
    [call] = (await model.reply(prompt, Pieces())).calls
    assert call.name == mail.name
    assert set(json.loads(call.arguments)) <= set(properties)


async def test_output_follows_its_schema(model):
    reply = await model.reply(asking(CAPITAL, output_schema_json=json.dumps(CITY)), Pieces())
    assert json.loads(reply.text) == {"city": "Paris"}


async def test_calls_at_once_get_their_own_answers(model):
    france, italy, cut = await asyncio.gather(
        model.reply(asking(CAPITAL), Pieces()),
        model.reply(asking("What is the capital of Italy?", max_output_tokens=12), Pieces()),
        model.reply(asking(CAPITAL, max_output_tokens=3), Pieces()),
    )
    assert "Paris" in france.text
    assert "Rome" in italy.text
    assert (cut.stop_reason, cut.usage.output_tokens) == (v1.STOP_REASON_MAX_TOKENS, 3)


@pytest.mark.parametrize("words", [9000, 2_000_000])
async def test_overflow_is_a_typed_error(model, words):
    with pytest.raises(ModelError) as caught:
        await model.reply(asking("hi " * words), Pieces())
    assert caught.value.reason == v1.ERROR_REASON_CONTEXT_OVERFLOW


async def test_cancelling_stops_inference_and_the_next_call_works(model):
    draft = Pieces()
    story = asyncio.create_task(model.reply(asking("Write a very long story."), draft))
    await draft.started.wait()
    [worker] = workers(SMALL_MODEL)
    story.cancel()
    with pytest.raises(asyncio.CancelledError):
        await story
    assert not worker.is_running()
    assert "Paris" in (await model.reply(asking(CAPITAL), Pieces())).text


async def test_a_model_that_dies_fails_its_call(model):
    draft = Pieces()
    story = asyncio.create_task(model.reply(asking("Write a very long story."), draft))
    await draft.started.wait()
    workers(SMALL_MODEL)[0].kill()
    with pytest.raises(ModelError, match="died") as caught:
        await story
    assert caught.value.reason == v1.ERROR_REASON_PROVIDER_UNAVAILABLE


async def test_a_model_loads_from_a_folder(installed):
    folder = str(small_model_folder())
    models = LocalModels(LocalConfig(), folder)
    try:
        assert "Paris" in (await models.get(folder).reply(asking(CAPITAL), Pieces())).text
    finally:
        await models.close()


async def test_cancelling_ends_a_download(silent_hub):
    load = asyncio.create_task(LocalModels(LocalConfig(), "test/slow").load("test/slow"))
    await silent_hub.get()
    [worker] = workers("test/slow")
    load.cancel()
    with pytest.raises(asyncio.CancelledError):
        await load
    assert not worker.is_running()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals a parent's death")
async def test_the_model_dies_with_the_server(silent_hub):
    program = (
        "import asyncio; from turnkeep_server.models.local.embedded import EmbeddedModel;"
        "asyncio.run(EmbeddedModel('slow', 'test/slow').load())"
    )
    server = await asyncio.create_subprocess_exec(sys.executable, "-c", program)
    download = await silent_hub.get()
    server.kill()
    await server.wait()
    await asyncio.wait_for(download.read(), 5)
    assert download.at_eof()


async def test_a_model_that_cannot_load_gives_one_clear_message(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "empty").mkdir()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    for source, cause in [
        (tmp_path / "gone", "there is no folder"),
        (tmp_path / "empty", "lacks config.json"),
        (tmp_path, "cannot load local:mine: "),
        ("test/uncached", "could not be downloaded"),
    ]:
        with pytest.raises(SetupError, match=cause) as caught:
            await LocalModels(LocalConfig(models={"mine": str(source)}), None).load("mine")
        assert "\n" not in str(caught.value)


async def test_only_models_that_the_operator_named_may_be_used():
    models = LocalModels(LocalConfig(models={"small": SMALL_MODEL}), "test/default")
    with pytest.raises(Refusal, match="local:test/default, local:small") as caught:
        models.check(SMALL_MODEL)
    assert caught.value.reason == v1.ERROR_REASON_UNKNOWN_MODEL
    assert caught.value.field == "config.model"


async def test_without_the_extra_the_error_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    with pytest.raises(Refusal, match=r'pip install "\.\[local\]".*--model openai:') as caught:
        LocalModels(LocalConfig(), SMALL_MODEL).check(SMALL_MODEL)
    assert caught.value.reason == v1.ERROR_REASON_PROVIDER_NOT_CONFIGURED
