"""What a CLI reports about its cost, and the corners of ACP. The fake runs its question."""

import json

import pytest

from tests.support.fake_backend import ENVIRON, section
from tests.support.recording import ALLOW, DENY, Recording
from turnkeep_server.backends.adapters import acp
from turnkeep_server.backends.backend import BackendError, Failure, Question

METHODS = "say(json.dumps([each['params'].get('methodId', each['method']) for each in requests]))"


@pytest.fixture
def ask(configure):
    async def ask(code, *decisions, kind="acp", on_start="", resume=""):
        backends = configure(section(kind, ON_START=on_start), ENVIRON)
        place, seen = await backends.workspaces.open("s1"), Recording(*decisions)
        question = Question(code, place.cwd, place.state, resume=resume)
        await backends.get("fake")._backend.consult(question, seen)
        return seen

    return ask


@pytest.mark.parametrize(("total", "tokens"), [(0.75, 30), (0.5, 20)], ids=["session", "run"])
async def test_claude_codes_cost_is_the_turns_own_whatever_it_totals(ask, total, tokens):
    def result(total, all_tokens, own_tokens):
        models, usage = {"m": {"outputTokens": all_tokens}}, {"output_tokens": own_tokens}
        return f"ending.update(total_cost_usd={total}, modelUsage={models}, usage={usage})"

    first = await ask(result(0.25, 10, 10), kind="claude-code")
    second = await ask(result(total, tokens, 20), kind="claude-code", resume="s")
    assert (first.cost, second.cost) == (250_000, 500_000)


async def test_an_acp_agents_running_totals_are_counted_once(ask):
    def totals(amount, tokens, currency="USD"):
        cost, usage = {"amount": amount, "currency": currency}, {"inputTokens": tokens}
        return f"update('usage_update', cost={cost}, cumulativeUsage={usage}); "

    repeat = "ending['usage'] = {'inputTokens': 30, 'outputTokens': 0, 'totalTokens': 30}"
    first = await ask(totals(0.1, 10) + totals(0.25, 30) + repeat)
    second = await ask(totals(1, 70) + totals(500, 70, "credits"), resume="s")
    begun_again = await ask(totals(0.5, 5), resume="s")
    counted = [(each.cost, each.tokens[0]) for each in (first, second, begun_again)]
    assert counted == [(250_000, 30), (750_000, 40), (500_000, 5)]


@pytest.mark.parametrize(
    ("ids", "resume", "expected"),
    [
        (["good"], "", ["session/new", "good", "session/new"]),
        (["good"], "s", ["session/resume", "good", "session/resume"]),
        (["browser", "key", "good-key"], "", ["session/new", "key", "good-key", "session/new"]),
    ],
)
async def test_an_agent_that_asks_for_a_login_is_logged_in(ask, ids, resume, expected):
    methods = [{"id": "key-by-hand", "name": "x", "type": "terminal"}]
    methods += [{"id": each, "name": "x"} for each in ids]
    seen = await ask(METHODS, on_start=f"logins += {methods}", resume=resume)
    assert json.loads(seen.messages[0]) == ["initialize", *expected, "session/prompt"]


async def test_a_question_is_put_again_after_a_login_only_if_nothing_was_done(ask):
    offer = "logins.append({'id': 'good', 'name': 'x'}); locked = "
    seen = await ask(METHODS, on_start=offer + "{'session/prompt'}")
    assert json.loads(seen.messages[0])[2:] == ["session/prompt", "good", "session/prompt"]

    code = """
assert logins, "it was asked twice"
update("tool_call", toolCallId="t", title="rm")
send(jsonrpc="2.0", id=request["id"], error={"code": -32000, "message": "Expired"})
"""
    with pytest.raises(BackendError, match="Expired"):
        await ask(code, on_start=offer + "set()")


async def test_a_login_that_is_refused_or_waits_for_a_person_fails_the_turn(ask, monkeypatch):
    offer = "logins.append({'id': 'bad', 'name': 'x'})\n"
    with pytest.raises(BackendError, match="Log in") as refused:
        await ask("", on_start=offer)
    monkeypatch.setattr(acp, "LOGIN_SECONDS", 0.05)
    silent = "loud = send\ndef send(**m): requests[-1]['method'] == 'authenticate' or loud(**m)"
    with pytest.raises(BackendError, match="its login 'bad' did not end") as waited:
        await ask("", on_start=offer + silent)
    assert refused.value.kind == waited.value.kind == Failure.AUTHENTICATION


async def test_links_and_resources_stay_in_the_answer(ask):
    link = {"type": "resource_link", "name": "report", "uri": "file:///r.md"}
    resource = {"type": "resource", "resource": {"uri": "file:///n", "text": ": a note"}}
    chunks = "".join(f"update('agent_message_chunk', content={c});" for c in (link, resource))
    assert (await ask("say('See ');" + chunks)).messages == ["See [report](file:///r.md): a note"]


@pytest.mark.parametrize("last", ["", "content=None", "content=[]"])
async def test_a_tools_output_outlasts_an_update_that_has_none(ask, last):
    content = [{"type": "content", "content": {"type": "text", "text": "3 passed"}}]
    seen = await ask(f"""
update("tool_call", toolCallId="t", title="pytest")
update("tool_call_update", toolCallId="t", status="in_progress", content={content})
update("tool_call_update", toolCallId="t", status="completed", {last})
""")
    assert [event.text for event in seen.on("tool_result")] == ["3 passed"]


@pytest.mark.parametrize(
    ("kinds", "decision", "chosen", "warned"),
    [
        (["allow_always", "allow_once"], ALLOW, "allow_once", False),
        (["allow_always", "reject_once"], ALLOW, "allow_always", True),
        (["allow_once", "reject_always"], DENY, "reject_always", False),
        (["allow_always"], DENY, "cancelled", True),
    ],
)
async def test_a_decision_takes_the_narrowest_option_offered(ask, kinds, decision, chosen, warned):
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    params = {"sessionId": "s", "toolCall": {"toolCallId": "t"}, "options": options}
    code = f"""
send(jsonrpc="2.0", id="p", method="session/request_permission", params={params})
outcome = json.loads(sys.stdin.readline())["result"]["outcome"]
say(outcome.get("optionId", outcome["outcome"]))
"""
    seen = await ask(code, decision)
    assert (seen.messages, "allowAlways" in seen.asked[0][1]) == ([chosen], warned)
