"""AG-UI and the AI SDK's stream, through `@ag-ui/client` and two versions of `ai`."""

import asyncio
import re

import pytest

from tests.behaviour.web.pages.programs import node
from tests.support import tenants
from tests.support.calls import of_kind, read_until
from tests.support.outside import ROOT
from tests.support.plans import Follower, allow, ask, plan, use
from tests.support.scripted import Drop, Fail, Gate, Say, Use
from turnkeep import v1
from turnkeep_server.api.http.chats import history
from turnkeep_server.sessions import streams

pytestmark = pytest.mark.xdist_group("pages")

KEY = "a chat/é"
AGENTS = """
[tools.dump]
python = "tests.behaviour.web.pages.test_chats:dump"

[agents.shop]
tools = ["dump", "ask_user", "agent:gated"]

[agents.gated]
description = "Needs approvals."
tools = ["dump", "ask_user"]
require_approval = ["dump", "locate"]
client_tools = [{ name = "locate", for_user = true }, { name = "bill" }]
"""
ALLOWED = '[auth]\nallow = ["agent:shop", "agent:gated"]\n' + tenants.TOML


def dump(text: str, times: int = 1) -> str:
    """Repeats a text."""
    return text * times


def dumping(text, **arguments):
    return Use("dump", {"text": text, **arguments})


@pytest.fixture
async def web(serve_http):
    return await serve_http(AGENTS)


async def session_of(api, key=KEY):
    return (await api.Status(session_key=key)).session


async def test_a_conversation_is_the_logs_and_not_the_pages(web, open_page, model):
    page = await open_page(web, "shop")
    assert (await page.load())["lines"] == []
    model.script(Say("Let me ", "see.", reasoning="Hm.", calls=[dumping("é")]), Say("Done."))
    shown = await page.say("one")
    lines = [
        *("user: one", "reasoning: Hm.", "assistant: Let me see."),
        *('dump({"text":"é"}) = é', "assistant: Done."),
    ]
    assert (shown["lines"], shown["ending"], shown["ran"]) == (lines, "done", [])

    await page.forge("forged")
    shown = await page.say("two", "data:text/plain;base64,bXkgZmlsZQ==")
    assert shown["lines"][-1].startswith("assistant: echo: ")
    assert b"forged" not in model.requests[-1].body and b"my file" in model.requests[-1].body

    shown = await page.rejoin()
    reloaded = await (await open_page(web, "shop")).load()
    assert reloaded["lines"] == [*lines, "user: two\n[text/plain]", shown["lines"][-1]]
    assert len(model.requests) == 3

    refused = await page.say("three", f"{model.url}/file")
    assert "fetches no address" in refused["error"]
    assert "agent" in (await (await open_page(web, "nobody", "other")).say("hi"))["error"]


async def test_a_page_runs_each_of_its_tools_once(web, open_page, model):
    model.script(
        Say(calls=[Use("where", {"n": 1}), dumping("x")]),
        Say("Again.", calls=[Use("where", {"n": 2})]),
        Say("Here."),
    )
    # The first page is refreshed before it has run the call.
    lazy = await open_page(web, "shop", tools={"where": None})
    first = await lazy.say("go")
    assert first["ending"] == "waits"
    page = await open_page(web, "shop", tools={"where": "Porto"})
    shown = await page.load()
    assert shown["ran"] == [["where", {"n": 1}], ["where", {"n": 2}]]
    assert sorted(shown["lines"]) == [
        *("assistant: Again.", "assistant: Here.", 'dump({"text":"x"}) = x', "user: go"),
        *('where({"n":1}) = Porto', 'where({"n":2}) = Porto'),
    ]
    assert model.requests[-1].messages[-1].text == "Porto"
    again = await (await open_page(web, "shop", tools={"where": "Faro"})).load()
    assert (again["lines"], again["ran"], again["ending"]) == (shown["lines"], [], "done")


async def test_approvals_outlive_a_refresh_and_come_before_the_pages_tool(
    web, open_page, model, client
):
    model.respond = Follower()
    shown = await (await open_page(web, "gated")).say(plan(use("dump", text="a")))
    assert (shown["approvals"], shown["ending"]) == (1, "waits")
    page = await open_page(web, "gated", tools={"locate": "Porto"}, declares=False)
    assert (await page.load())["approvals"] == 1
    assert (await page.decide(True))["lines"][1:] == ['dump({"text":"a"}) = a', "assistant: a"]

    await page.say(plan(use("dump", text="b")))
    *_, call, answer = (await page.decide(False))["lines"]
    assert call.startswith('dump({"text":"b"}) = ') and "my reason" in call and "denied" in answer

    assert (await page.say(plan(use("locate", n=1))))["ran"] == []
    shown = await page.decide(True)
    assert shown["ran"] == [["locate", {"n": 1}]]
    assert shown["lines"][-2:] == ['locate({"n":1}) = Porto', "assistant: Porto"]

    await page.say(plan(use("ask_user", question="Which?"), use("dump", text="d")))
    if client != "ag-ui":  # Its client sends no message until each approval has been answered.
        assert (await page.say("Blue"))["approvals"] == 1
        assert (await page.decide(True))["lines"][-1] == "assistant: Blue | d"
    else:
        assert (await page.say("Blue"))["lines"][-1].startswith("assistant: Blue | ")

    # A new message does not wait behind an approval that the page has left unanswered.
    await page.say(plan(use("dump", text="c")))
    assert (await page.say("never mind"))["lines"][-1] == "assistant: echo: never mind"


async def test_a_subagents_approval_and_a_question_reach_the_page(web, open_page, model):
    model.respond = Follower()
    page = await open_page(web, "shop")
    await page.say(plan(ask("gated", plan(use("dump", text="deep")))))
    shown = await page.decide(True)
    assert shown["lines"][-2:] == ['dump({"text":"deep"}) = deep', "assistant: deep"]

    shown = await page.say(plan(use("ask_user", question="Which?")))
    assert (shown["lines"][-1], shown["ending"], shown["ran"]) == ("assistant: Which?", "done", [])
    page = await open_page(web, "shop", tools={"new": "tool"})
    assert (await page.load())["lines"] == shown["lines"]
    lines = [*shown["lines"], "user: Blue", "assistant: Blue"]
    assert (await page.say("Blue"))["lines"] == lines
    assert (await page.retry())["lines"] == lines
    assert (await (await open_page(web, "shop")).load())["lines"] == lines
    assert (
        len(of_kind(await web.api.log((await session_of(web.api)).session_id), "turn_started")) == 2
    )


async def test_a_turn_outlives_its_page_and_ends_when_it_is_stopped(web, open_page, model):
    model.script(Say("Half ", gate := Gate(), "and half."), Say("Endless", Gate()))
    page = await open_page(web)
    saying = asyncio.create_task(page.say("one"))
    await page.sees("Half")
    await page.leave()
    await saying

    page = await open_page(web)
    loading = asyncio.create_task(page.load())
    await page.sees("Half")
    gate.open()
    assert (await loading)["lines"] == ["user: one", "assistant: Half and half."]

    saying = asyncio.create_task(page.say("two"))
    await page.sees("Endless")
    await page.stop()
    shown = await saying
    assert (shown["lines"][-1], shown["ending"]) == ("assistant: Endless", "stopped")
    assert (await session_of(web.api)).state == v1.AGENT_STATE_INTERRUPTED


async def test_a_message_queues_but_not_behind_a_wait_for_its_page(
    serve_http, open_page, model, monkeypatch
):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 0.05)
    web = await serve_http()
    model.script(Say("First", gate := Gate(), calls=[Use("where")]))
    page = await open_page(web, tools={"where": "Porto"})
    saying = asyncio.create_task(page.say("one"))
    await page.sees("First")
    await page.leave()
    await saying

    events = web.api.Watch(session_id=(await session_of(web.api)).session_id)
    saying = asyncio.create_task(page.say("two"))
    await read_until(events, lambda event: event.user_message.text == "two")
    gate.open()
    shown = await saying
    assert (shown["lines"][-1], shown["ran"]) == ("assistant: echo: two", [])
    first, reply, call, *rest = (await (await open_page(web)).load())["lines"]
    assert (first, reply) == ("user: one", "assistant: First") and call.startswith("where({}) = ")
    assert rest == ["user: two", "assistant: echo: two"]


@pytest.mark.parametrize("client", ["ai 6"])
async def test_an_imported_history_and_json_results_are_shown(web, open_page, model):
    said = [{"role": v1.ROLE_USER, "text": "old"}, {"role": v1.ROLE_ASSISTANT, "text": "reply"}]
    await web.api.CreateSession(session_key=KEY, messages=said)
    page = await open_page(web, "shop")
    assert (await page.load())["lines"] == ["user: old", "assistant: reply"]
    texts = '[\n\n"a", 1]', "[not JSON", "[1] and more"
    model.script(Say(calls=[dumping(text) for text in texts]), Say("Done."))
    results = {line.rpartition(" = ")[2] for line in (await page.say("go"))["lines"][3:-1]}
    assert results == {"a,1", "[not JSON", "[1] and more"}


async def test_a_discarded_draft_is_taken_back(web, open_page, model, client):
    page = await open_page(web)
    await page.say("one")
    model.script(Say("A draft", gate := Gate(), Drop()), Fail(503), Say("The answer."))
    saying = asyncio.create_task(page.say("two"))
    await page.sees("A draft")
    gate.open()
    shown = await saying
    if client == "ai 6":
        assert "resumeStream" in shown["error"] and shown["lines"][-1] == "assistant: A draft"
        shown = await page.rejoin()
    lines = ["user: one", "assistant: echo: one", "user: two", "assistant: The answer."]
    assert (shown["lines"], shown["error"], shown["ending"]) == (lines, None, "done")


async def test_a_shutdown_is_an_error_and_the_turn_is_rejoined(serve_http, open_page, model):
    first = await serve_http()
    model.script(Say("A draft", Gate()), Say("The answer."))
    page = await open_page(first)
    saying = asyncio.create_task(page.say("one"))
    await page.sees("A draft")
    await first.stop()
    shown = await saying
    assert shown["error"] and shown["ending"] is None
    await serve_http(http_listen=first.url.removeprefix("http://"))
    shown = await page.rejoin()
    assert (shown["lines"], shown["error"]) == (["user: one", "assistant: The answer."], None)


async def test_an_outage_is_waited_out_and_a_failure_is_an_error(serve_http, open_page, model):
    web = await serve_http('[providers.openai]\nfirst_backoff = "1ms"\n')
    model.script(*[Fail(503)] * 5, Say("Back."), Fail(400, "no good"))
    page = await open_page(web)
    assert (await page.say("one"))["lines"] == ["user: one", "assistant: Back."]
    shown = await page.say("two")
    assert "no good" in shown["error"] and shown["ending"] is None


async def test_an_end_user_sees_and_answers_only_its_own(serve_http, open_page, model):
    web = await serve_http(AGENTS + ALLOWED + tenants.UNPACED, environ=tenants.ENVIRON)
    backend = tenants.tenant(web, "acme")

    async def page_of(user):
        token = (await backend.CreateUserToken(user_id=user, agent_ids=["gated"])).token
        context = [{"description": "The page", "value": "Cart"}]
        options = {"tools": {"locate": "Porto"}, "declares": False, "context": context}
        return await open_page(web, token=token, **options)

    model.script(
        Say(reasoning="secret", calls=[dumping("secret")]),
        Say(calls=[Use("bill", {"sum": "secret"})]),
        Say(calls=[Use("locate", {"n": 1})]),
        Say("Done."),
    )
    page = await page_of("ana")
    saying = asyncio.create_task(page.say("go"))
    await page.sees("dump")
    session_id = (await session_of(backend, f"@user:ana:{KEY}")).session_id
    # The stream stays open while the turn waits for others.
    events = backend.Watch(session_id=session_id)
    await allow(
        backend,
        session_id,
        (await read_until(events, "approval_requested"))[-1].approval_requested.call,
    )
    await backend.answer(
        session_id, (await read_until(events, "tool_requested"))[-1].tool_requested.call, "secret"
    )
    await allow(
        backend,
        session_id,
        (await read_until(events, "approval_requested"))[-1].approval_requested.call,
    )
    shown = await saying
    calls = ["dump({}) = ", "bill({}) = ", 'locate({"n":1}) = Porto']
    assert shown["lines"] == ["user: go", *calls, "assistant: Done."]
    assert shown["ran"] == [["locate", {"n": 1}]]
    reloaded = await (await page_of("ana")).load()
    assert reloaded["lines"][-1] == "assistant: Done." and "secret" not in str(reloaded)
    assert (await (await page_of("bob")).load())["lines"] == []
    assert "token" in (await (await open_page(web, token="wrong")).say("hi"))["error"]


@pytest.mark.parametrize("client", ["ai 6"])
async def test_regenerate_retries_a_failure_but_rewrites_nothing(web, open_page, model):
    model.script(Fail(400, "no good"), Say("Better."))
    page = await open_page(web)
    assert "no good" in (await page.say("one"))["error"]
    for _ in range(2):
        assert (await page.retry())["lines"] == ["user: one", "assistant: Better."]
    assert "cannot be written again" in (await page.retry(True))["error"]
    assert "cannot be edited" in (await page.edit("other"))["error"]
    assert len(model.requests) == 2


@pytest.mark.parametrize("client", ["ag-ui"])
async def test_context_edits_and_large_texts_over_ag_ui(web, open_page, model, monkeypatch):
    page = await open_page(web, "gated", context=[{"description": "The page", "value": "Cart"}])
    model.script(Say(calls=[dumping("a")]), Say("b" * 300_000))
    await page.say("one")
    assert b"The page:\\nCart" in model.requests[0].body
    shown = await page.decide(True, {"text": "edited"})
    assert shown["lines"][1:] == ['dump({"text":"a"}) = edited', "assistant: " + "b" * 300_000]
    assert (await page.rejoin())["lines"] == shown["lines"]

    await page.say("two")
    monkeypatch.setattr(history, "HISTORY_BYTES", 2000)
    assert (await page.rejoin())["lines"] == ["user: two", "assistant: echo: two"]


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("ag-ui/default", {"threadId": "t"}, "runId"),
        ("ag-ui/default", {"threadId": "t", "runId": "r", "state": {"a": 1}}, "state"),
        (
            "ag-ui/default",
            {
                "threadId": "t",
                "runId": "r",
                "resume": [
                    {"interruptId": "i", "status": "resolved", "payload": {"approved": "no"}}
                ],
            },
            "approved",
        ),
        ("ag-ui/", {}, "name an agent"),
        ("ai-sdk/default", {"id": "c", "messages": []}, "must be the user's"),
        (
            "ai-sdk/default",
            {"id": "c", "messages": [{"id": "m", "role": "user", "parts": [{"type": "data-x"}]}]},
            "data-x",
        ),
    ],
    ids=range(6),
)
async def test_a_bad_post_is_refused_with_its_cause(web, http, path, body, words):
    response = await http.post(f"{web.url}/{path}", json=body)
    assert response.status == 400 and words in await response.text()
    assert not (await web.api.ListSessions()).sessions


async def test_the_guides_examples_run(web, project):
    guide = (ROOT / "docs/guides/http/chat-front-ends.md").read_text()
    source = "".join(re.findall(r"```js\n(.*?)```", guide, re.DOTALL))
    source += "console.log(options.messages.at(-1).parts.at(-1).text);"
    (project / "guide.js").write_text(source.replace("http://127.0.0.1:50080", web.url))
    assert await node(project, "guide.js") == "echo: Name three rivers.\n" * 2
