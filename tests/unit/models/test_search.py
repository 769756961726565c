"""The provider's own web search, and replies that take more than one request."""

from tests.support.scripted import Say, searches
from tests.unit.models.rig import WEATHER, remembered, stream, user
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.config.providers import ProviderConfig


async def test_a_search_is_cited_counted_and_sent_back(rig, scripted, hosted):
    wire_format = hosted.partition(":")[0]
    provider = ProviderConfig(format="openai", base_url=scripted.url)
    rig.configure(providers={"openrouter": provider})
    model = "openrouter:m" if wire_format == "openai" else hosted
    scripted.script(*(responses := searches.searching(wire_format)))
    reply = await rig.ask(model, web_search=True, tools=[WEATHER])
    assert (reply.text, reply.calls, rig.draft.arguments) == (searches.ANSWER, [], [])
    assert (rig.sent.may_search, rig.sent.tools) == (True, ["weather"])
    [cited] = reply.citations
    assert (cited.url, cited.title) == (searches.URL, searches.TITLE)
    assert reply.text.encode()[cited.start_offset : cited.end_offset].decode() == searches.CITED
    count = len(responses)
    assert reply.usage == v1.Usage(input_tokens=10 * count, output_tokens=5 * count, web_searches=1)

    await rig.ask(model, user("hi"), *remembered(reply), user("more"), web_search=True)
    assert len(rig.sent.messages[1].searches) == (0 if wire_format == "openai" else 2)


async def test_claudes_paused_turn_goes_on_from_its_own_blocks(rig, scripted):
    scripted.script(*searches.searching("anthropic"))
    reply = await rig.ask("anthropic:m", web_search=True)
    search = {**searches.SEARCH, "input": {"query": "oslo"}}
    assert rig.sent.json["messages"][1:] == [{"role": "assistant", "content": [search]}]
    await rig.ask("anthropic:m", user("hi"), *remembered(reply), user("more"), web_search=True)
    assert rig.sent.json["messages"][1]["content"] == [
        *(search, searches.FOUND, {"type": "text", "text": searches.LEAD}),
        {"type": "text", "text": searches.CITED, "citations": [searches.CITATION]},
    ]


async def test_a_model_with_no_search_says_so(rig, scripted):
    assert "has no web_search" in str(await rig.failure("openai:m", web_search=True))
    assert scripted.requests == []


def continued(text):
    candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "CONTINUATION"}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 2}
    return stream(
        {"candidates": [{**candidate, "continuationToken": "dG9r"}], "usageMetadata": usage}
    )


async def test_gemini_goes_on_from_its_token(rig, scripted):
    scripted.script(continued("one "), Say("two"))
    reply = await rig.ask("gemini:m")
    assert (reply.text, reply.stop_reason) == ("one two", v1.STOP_REASON_END_TURN)
    assert reply.usage == v1.Usage(input_tokens=11, output_tokens=7)
    assert rig.sent.json == {**scripted.requests[0].json, "continuationToken": "dG9r"}


async def test_a_reply_that_is_paused_for_ever_ends_as_cut(rig, scripted):
    scripted.respond = lambda received: continued("a")
    reply = await rig.ask("gemini:m")
    assert reply.text == "a" * limits.REQUESTS_PER_REPLY
    assert reply.stop_reason == v1.STOP_REASON_MAX_TOKENS
