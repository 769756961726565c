import pytest

from tests.support.calls import kinds, of_kind, tool
from tests.support.effects import TOOLS
from tests.support.plans import calling, ending, plan, use
from tests.support.scripted import FORMATS, ErrorFrame, Fail, Say

WINDOW = 4000
KNOWN = "".join(
    f'[providers.{wire}]\ncontext_windows = {{ known = {WINDOW} }}\nfirst_backoff = "1ms"\n'
    for wire in FORMATS
)
TOO_LONG = "prompt is too long: 210000 tokens > 200000 maximum"


def tokens(request):
    return sum(len(message.text) for message in request.messages) // 4


def is_summary(request):
    return "Write a summary" in request.system


class SmallModel:
    """Refuses what does not fit, as a provider does."""

    def __init__(self, model):
        self.follow, model.respond = model.respond, self
        self.overflow, self.overflows, self.weight = Fail(400, TOO_LONG), 0, 1

    def __call__(self, request):
        size = tokens(request) * self.weight
        if size > WINDOW:
            self.overflows += 1
            return self.overflow
        if is_summary(request):
            return Say("THE SUMMARY", usage=(size, 7, 0, 0))
        reply = Say("seen") if request.messages[-1].role == "tool" else self.follow(request)
        reply.usage = (size, 5, 0, 0)
        return reply


@pytest.fixture
def small(model):
    return SmallModel(model)


@pytest.fixture
async def api(serve):
    return (await serve(TOOLS + KNOWN)).api


def flood(*sizes):
    return plan(*(use("misbehave", how="flood", size=size) for size in sizes))


async def talk(api, name, tasks):
    results = []
    for task in tasks:
        config = {"model": name, "tools": ["misbehave"]}
        results.append(await api.run(task, session_key="long", config=config))
        assert ending(results[-1]) == "COMPLETED", results[-1].error
    return results


@pytest.mark.parametrize("wire", FORMATS)
async def test_a_known_window_never_fills_and_no_call_is_parted_from_its_result(
    api, model, small, wire
):
    results = await talk(api, f"{wire}:known", [flood(300 * (n % 5), 900) for n in range(24)])
    events = await api.log(results[0].session_id)
    compactions = of_kind(events, "compacted")
    assert (await api.GetUsage()).rows[0].usage == (await api.status(results[0].session_id)).usage
    assert small.overflows == 0 and 2 <= len(compactions) <= 8
    assert "THE SUMMARY" in model.requests[-1].messages[0].text
    assert "THE SUMMARY" in [each for each in model.requests if is_summary(each)][-1].last_user_text
    assert kinds(events).count("tool_finished") == 48
    assert not any("SUMMARY" in each.text for result in results for each in result.messages)
    assert sum(each.usage.input_tokens for each in results) == sum(map(tokens, model.requests))


async def test_the_providers_own_count_is_believed(api, small):
    small.weight = 4  # As for Chinese.
    await talk(api, "openai:known", ["字" * 300] * 24)
    assert small.overflows == 0


@pytest.mark.parametrize(
    "overflow", [Fail(400, TOO_LONG), Say("lost", ErrorFrame(400, TOO_LONG))], ids=["400", "200"]
)
async def test_a_reported_overflow_is_compacted_away(api, small, overflow):
    small.overflow = overflow
    results = await talk(api, "anthropic:unknown", [f"{n} " + "w" * 2000 for n in range(20)])
    assert all(each.output.startswith(f"echo: {n} ") for n, each in enumerate(results))
    compactions = kinds(await api.log(results[0].session_id)).count("compacted")
    assert compactions == small.overflows >= 2


@pytest.mark.parametrize("name", ["known", "unknown"])
@pytest.mark.parametrize("sizes", [[1_000_000], [50_000] * 6, [3000] * 30])
async def test_huge_results_are_capped_with_a_marker(api, model, small, name, sizes):
    (result,) = await talk(api, f"openai:{name}", [flood(*sizes)])
    assert "was cut" in model.requests[-1].messages[-1].text
    stored = result.tool_results[0]
    whole = stored.content_blob_id and await api.blob(result.session_id, stored.content_blob_id)
    assert len(whole or stored.content) == sizes[0]
    await talk(api, f"openai:{name}", ["next"])


async def test_a_background_calls_huge_result_is_capped_too(api, model, small):
    config = {"model": "openai:known", "client_tools": [tool("look", background=True)]}
    done = await api.run(plan(use("look")), config=config)
    await api.answer(done.session_id, done.tool_calls[0], "x" * 100_000)
    assert ending(await api.wait(done.session_id)) == "COMPLETED"
    assert "was cut" in model.requests[-1].messages[-1].text


@pytest.mark.parametrize("name", ["known", "unknown"])
async def test_a_huge_message_fails_its_turn_and_not_the_session(api, model, small, name):
    await talk(api, f"openai:{name}", ["my name is Ann"])
    failed = await api.run("m" * 400_000, session_key="long")
    assert ending(failed) == "CONTEXT_OVERFLOW" and len(model.requests) <= 8
    await talk(api, f"openai:{name}", ["next"])
    assert "too long to include" in model.requests[-1].body.decode()
    assert model.requests[-1].messages[0].text == "my name is Ann"


async def test_a_failed_summary_loses_nothing(api, model, small):
    await talk(api, "openai:known", ["w" * 2000] * 5)
    model.script(Fail(401))
    assert ending(await api.run("w" * 2000, session_key="long")) == "PROVIDER_AUTHENTICATION"
    assert is_summary(model.requests[-1])
    await talk(api, "openai:known", ["next"])
    assert "w" * 2000 in model.requests[-2].last_user_text


def texts(request):
    return [(each.role, each.text, each.calls) for each in request.messages]


@pytest.mark.parametrize("name", ["known", "unknown"])
async def test_a_restart_and_a_fork_send_the_same_prefix(serve, model, small, name, both_stores):
    first = await serve(TOOLS + KNOWN)
    tasks = ["w" * 2000] * 9 + [flood(300_000, 9000, 9000, 9000), "short"]
    session = (await talk(first.api, f"openai:{name}", tasks))[0].session_id
    before = model.requests[-1]
    assert "compacted" in kinds(await first.api.log(session))
    await first.stop()
    api = (await serve(TOOLS + KNOWN)).api
    fork = (await api.ForkSession(session_id=session)).session.session_id
    for each in (session, fork):
        await api.run("again", session_id=each)
        after = model.requests[-1].json
        assert after["messages"][:-2] == before.json["messages"]
        assert after["tools"] == before.json["tools"]


async def test_a_change_of_window_sends_the_same_with_or_without_a_restart(serve, model):
    first = await serve(TOOLS + KNOWN)
    model.script(calling("misbehave", how="flood", size=9000), Say("seen"))
    await talk(first.api, "openai:known", ["hi"])
    await talk(first.api, "openai:unknown", ["before"])
    await first.stop()
    await talk((await serve(TOOLS + KNOWN)).api, "openai:unknown", ["after"])
    assert texts(model.requests[-1])[:-2] == texts(model.requests[-2])
