import json
import re
import signal
import tomllib
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest

from tests.support.calls import tool
from tests.support.plans import ask, calling, plan
from tests.support.scripted import Fail, Gate, Say, Use
from turnkeep import v1

TOML = """
[agents.shop]
system_prompt = "Be careful."
client_tools = [{ name = "find" }, { name = "refund" }]
[agents.boss]
tools = ["agent:shop"]
[providers.openai]
prices = { scripted = { input = 100.0, output = 200.0 } }
max_attempts = 1
"""
SHOP = v1.AgentConfig(agent_id="shop")
HOSTILE = 'a\x1b[2J\u202eb\r\nPASSED ]]></failure>[red]\x0b\x85\uffff"""\\'
LARGE = "x" * 300_000 + " the end"


def shopkeeper(received):
    """It looks an order up, unless its prompt makes it hasty."""
    last = received.messages[-1]
    if last.role == "tool":
        return Say(HOSTILE if "did not run" in last.text else f"found: {last.text[-20:]}")
    if re.search("^order", last.text, re.MULTILINE):
        return calling("refund" if "hasty" in received.system else "find", id=7, note=None)
    return Say(f"echo: {last.text}")


@pytest.fixture
async def server(serve, model):
    model.respond = shopkeeper
    return await serve(TOML)


async def order(api, task="order", content="a kettle", **fields):
    waiting = await api.run(task, **{"config": SHOP} | fields)
    result = v1.ToolResult(tool_call_id=waiting.pending_tool_calls[0].id, content=content)
    await api.SubmitToolResult(session_id=waiting.session_id, results=[result])
    return await api.wait(waiting.session_id)


def lines(ended):
    return [json.loads(line) for line in ended.out.splitlines()]


def seen(received):
    return (
        received.system,
        received.tools,
        [
            (each.role, each.text, each.attachments, [(c.name, c.arguments) for c in each.calls])
            for each in received.messages
        ],
    )


async def test_turns_are_chosen_and_shown_old_beside_new(server, api, operate, tmp_path):
    first = await order(api, labels={"team": "a"}, session_key="k")
    second = await api.run("hi", session_key="k")
    other = await api.run("hi", labels={"team": "b"})
    await api.ForkSession(session_id=first.session_id)
    ids = [first.turn_id, second.turn_id, other.turn_id]

    async def names(*flags):
        return [
            each["name"] for each in (await operate(server, "replay", "--json", *flags)).objects
        ]

    assert sorted(await names("--all")) == sorted(ids)
    assert await names("--label", "team=b", "--since", "1h") == ids[2:]
    assert await names("--agent", "shop", "--limit", "1") == ids[1:2]
    assert await names("k", "--turn", ids[0]) == ids[:1]
    for flags, words in [
        ((), "name a SESSION"),
        (("--before", "1h"), "no turn matches"),
        (("--agent", "shop@9"), "no turn matches"),
        (("k", "--turn", "turn_x"), "no turn 'turn_x'"),
        (("k", "--cases", "c"), "SESSION does not go with --cases"),
        (("k", "--save", "c", "--model", "m"), "--model does not go with --save"),
        (("k", "--pattern", "("), "--pattern: '(' is not a regular expression"),
        (("--cases", "c", "--junit", "c"), "another flag names the same file"),
    ]:
        (await operate(server, "replay", *flags)).assert_refused(words)

    junit = tmp_path / "out.xml"
    change = ("--system", "Be hasty.", "--model", "openai:unlisted")
    ended = await operate(server, "replay", "k", *change, "--junit", junit)
    assert (ended.status, sorted(ended.err[:-2].split(", "))) == (3, ["1 passed", "1 regressed"])
    shown = re.sub(r" +", " ", ended.out)
    assert " answer | found: a kettle | a\\x1b[2J\\u202eb\n | | PASSED ]]>" in shown
    assert ' tools | find {"id": 7, "note": null} | diverged: refund {"id": 7,' in shown
    assert " tokens | 20 in, 10 out | 20 in, 10 out\n cost | $0.004000 | unpriced\n" in shown
    assert "\ncost $0.006000 unpriced\n" in shown
    assert all(line.isprintable() for line in ended.out.split("\n"))
    suite = ElementTree.parse(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "0")
    failure = suite.find(f"testcase[@name='{ids[0]}']/failure")
    assert "did not make the recorded call to find" in failure.get("message")
    assert "]]></failure>[red]\\x0b" in failure.text

    replay = (await api.ListSessions(replays=True)).sessions[0]
    sent = [e.user_message for e in await api.log(replay.session_id) if e.HasField("user_message")]
    assert sent[-1].priority == v1.PRIORITY_LOW
    hasty = re.search(r"new (\w+)", ended.out)[1]
    assert "result refund (diverged)" in (await operate(server, "show", hasty)).out


async def test_a_saved_or_exported_turn_sends_the_model_what_it_was_sent(
    server, api, model, operate, tmp_path
):
    file = v1.Attachment(media_type="text/plain", name="a.txt", data=b"attached")
    own = v1.AgentConfig(
        system_prompt="Mine.", client_tools=[tool("find")], budget={"max_total_tokens": 999}
    )
    await order(api, f"order {HOSTILE}", LARGE, session_key="k", attachments=[file], config=own)
    await order(api, "order\nagain", session_key="k", instructions="Be brief.", config=None)
    sent = [seen(each) for each in model.requests]
    cases, export = tmp_path / "cases.toml", tmp_path / "k.jsonl"
    cases.write_text('agent = "boss" # Ours.')
    await operate(server, "replay", "k", "--save", cases, "--limit", "1")
    again = await operate(server, "replay", "k", "--save", cases)
    assert again.err.endswith("1. Already there: 1.\n")
    text = cases.read_text()
    assert text.startswith('agent = "boss" # Ours.\n') and text.replace("\n", "").isprintable()
    assert tomllib.loads(text)["cases"][0]["recorded"]["cost_micros"] == 4000
    await operate(server, "export", "k", "--output", export)
    await operate(server, "release", "k")

    for source, expected in (("--cases", cases), sent[2:] + sent[:2]), (("--export", export), sent):
        model.requests.clear()
        ended = await operate(server, "replay", *source, "--parallel", "1")
        assert (ended.status, ended.err) == (0, "2 passed.\n")
        assert [seen(each) for each in model.requests] == expected


async def test_an_export_is_imported_and_goes_on(server, api, model, operate, tmp_path):
    file = v1.Attachment(media_type="text/plain", name="a.txt", data=b"attached")
    fields = {"labels": {"team": "a"}, "user_id": "ann", "attachments": [file]}
    source = await order(api, content=LARGE, session_key="k", **fields)
    await api.UpdateSession(session_id=source.session_id, title="Kettle")
    await api.run("order", session_key="k")
    before = seen(model.requests[-1])
    path = tmp_path / "k.jsonl"
    await operate(server, "export", "k", "--output", path)
    (await operate(server, "import", path)).assert_refused("has the key 'k' already")
    [made] = (await operate(server, "import", path, "--key", "copy", "--json")).objects
    assert (made["title"], made["user_id"], made["labels"]) == ("Kettle", "ann", {"team": "a"})
    await api.run("Well?", session_key="copy")
    system, tools, messages = seen(model.requests[-1])
    assert (system, tools, messages[:-3]) == before
    assert "had no result yet" in messages[-2][1]

    whole = path.read_text().splitlines(keepends=True)
    for text, words in [
        ("", "the file is empty"),
        ("".join(whole[:4]), "cut short or was edited"),
        ("".join(whole[:-1]), "lacks the blob"),
        ("".join(whole)[:-9], f"line {len(whole)} is not a line of an export"),
        ("".join(whole * 2), "holds 2"),
    ]:
        path.write_text(text)
        (await operate(server, "import", path, "--key", "")).assert_refused(words)
    assert len((await api.ListSessions()).sessions) == 2


async def test_what_a_request_laid_over_its_agent_is_kept(server, api, model, operate, tmp_path):
    async def put(prompt):
        await api.PutAgent(
            agent_id="desk", config={"system_prompt": prompt, "client_tools": [tool("find")]}
        )

    def asked():
        found = [
            (r.json["model"], r.system, str(r.tools).count("extra") > 0, len(r.tools))
            for r in model.requests
        ]
        model.requests.clear()
        return found

    await put("Old.")
    await api.run("a", session_key="k", config={"agent_id": "desk@1", "system_prompt": "Mine."})
    await api.run("b", session_key="k", config={"agent_id": "desk", "model": "openai:other"})
    await api.run("c", session_key="k", config={"client_tools": [tool("extra")]}, merge_config=True)
    cases, export = tmp_path / "cases.toml", tmp_path / "k.jsonl"
    await operate(server, "replay", "k", "--save", cases)
    await operate(server, "export", "k", "--output", export)
    await put("New.")
    asked()

    expected = [
        ("scripted", "Mine.", False, 1),
        ("other", "New.", False, 1),
        ("other", "New.", True, 2),
    ]
    for source in (("k",), ("--cases", cases), ("--export", export)):
        assert (await operate(server, "replay", *source, "--parallel", "1")).err == "3 passed.\n"
        assert asked() == expected
    assert (await operate(server, "import", export, "--key", "copy")).err == ""
    await api.run("d", session_key="copy")
    assert asked() == expected[-1:]

    older = [json.loads(line) for line in export.read_text().splitlines()]
    for line in older:
        line.get("event", {}).pop("requested_config", None)
    export.write_text("\n".join(map(json.dumps, older)))
    assert "agent is used alone" in (await operate(server, "import", export, "--key", "")).err


CHECKS = """
def asserts(turn):
    print("a check's own print")
    assert turn.new.answer == turn.old.answer, "it changed"
def agrees(turn):
    return turn.new.calls[0].arguments == {"id": 7, "note": None}
def exits(turn):
    raise SystemExit(0)
def rambles(turn):
    return "no"
"""
FIND = 'message = "order"\ncalls = [{ tool = "find"%s }]\n'
SWAPPED = 'message = "two"\ncalls = [{ tool = "refund" }, { tool = "find" }]\n'
VERDICTS = {
    FIND % "" + 'expect.python = "checks:agrees"': "passed",
    FIND % ", arguments = { id = 8 }": "regressed",
    FIND % ", arguments = { id = 8 }" + 'expect.tools = "names"': "passed",
    'message = "order"\nexpect.tools = "names"': "regressed",
    'message = "order"\nexpect.tools = "any"': "passed",
    SWAPPED: "passed",
    SWAPPED + 'expect.tools = "ordered"': "regressed",
    FIND % "" + "config.max_iterations = 1": "regressed",
    'message = "cut"': "regressed",
    'message = "cut"\nrecorded.ending = "cut short"': "passed",
    'message = "hi"\nexpect.pattern = ["echo", "hi$"]': "passed",
    'message = "hi"\nexpect.pattern = ["echo", "ho$"]': "regressed",
    'message = "voucher"': "regressed",
    'message = "json"\nexpect.schema = { required = ["a"] }': "passed",
    'message = "json"\nexpect.schema = "b.json"': "regressed",
    'message = "hi"\nexpect.schema = {}': "regressed",
    'message = "hi"\nanswer = "echo: hi"\nexpect.python = "checks.py:asserts"': "passed",
    'message = "hi"\nanswer = "other"\nexpect.python = "checks:asserts"': "regressed",
    'message = "hi"\nexpect.python = "checks:exits"': "error",
    'message = "hi"\nexpect.python = "checks:rambles"': "error",
    'message = "hi"\nexpect.judge = "It is true."': "passed",
    'message = "hi"\nexpect.judge = "It is false."': "regressed",
    'message = "hi"\nexpect.judge = "It is unclear."': "error",
    'message = "outage"': "error",
    'message = "hi"\nagent = "nobody"': "error",
}


def examinee(received):
    if found := re.search(r"The requirement: It is (\w+)", received.system):
        return Say(f'{{"reason": "So.", "passed": {found[1]}}}')
    return {
        "two": Say(calls=[Use("find"), Use("refund")]),
        "cut": Say("Well", finish="length"),
        "json": Say('{"a": 1}'),
        "outage": Fail(401),
    }.get(received.messages[-1].text) or shopkeeper(received)


async def test_each_check_gives_its_verdict(server, api, model, turnkeep):
    model.respond, folder = examinee, turnkeep.folder / "evals"
    folder.mkdir()
    (folder / "checks.py").write_text(CHECKS)
    (folder / "b.json").write_text('{"required": ["b"]}')
    cases = "".join(f'[[cases]]\nname = "{n}"\n{case}\n' for n, case in enumerate(VERDICTS))
    (folder / "c.toml").write_text(f'agent = "shop"\nexpect.not_pattern = "voucher"\n{cases}')
    command = ("replay", "--server", server.address, "--cases", "evals/c.toml", "--json")
    ended = await turnkeep(*command, "--judge-model", "openai:judge")
    found = lines(ended)
    assert dict(zip(VERDICTS, (each["verdict"] for each in found), strict=True)) == VERDICTS
    assert ended.status == 3
    judged = [f for each in found for f in each["findings"] if f["judged_by"]]
    assert [(f["judged_by"], f["passed"]) for f in judged] == [
        ("openai:judge", True),
        ("openai:judge", False),
        ("openai:judge", None),
    ]
    assert not (await api.ListSessions()).sessions
    replays = (await api.ListSessions(replays=True)).sessions
    assert {each.config.model for each in replays} == {"openai:scripted"}


async def test_a_run_that_cannot_tell_is_no_pass_and_no_regression(
    server, api, model, operate, turnkeep, tmp_path
):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    delayed = await api.Start(task="later", session_key="k", start_time=tomorrow)
    await api.Interrupt(session_id=delayed.session_id, turn_id=delayed.turn_id)
    ended = await operate(server, "replay", "k", "--state", "interrupted")
    assert (ended.status, "this turn never started" in ended.out) == (1, True)
    assert ended.err.startswith("1 skipped.\nturnkeep: every turn was skipped")

    await api.run("hi", session_key="k")
    held = Gate()
    model.respond = lambda received: Say(held if received.system else Gate())
    ended = await operate(server, "replay", "k", "--timeout", "1s", "--junit", tmp_path / "j.xml")
    assert (ended.status, "': not done in 1 s" in ended.err) == (1, True)
    error = ElementTree.parse(tmp_path / "j.xml").find(".//error")
    assert error.get("message").startswith("not done in 1 s")
    [replay] = (await operate(server, "sessions", "--replays", "--json")).objects
    assert replay["state"] == "AGENT_STATE_INTERRUPTED"

    process = await turnkeep.start("replay", "k", "--system", "Wait.", "--server", server.address)
    await held.reached()
    process.send_signal(signal.SIGINT)
    assert (await turnkeep.end(process)).status == 130
    await held.abandoned()


CASE = '[[cases]]\nname = "late"\nmessage = "hi"\n'


async def test_a_mistake_in_a_file_of_cases_is_named(server, model, operate, tmp_path):
    path = tmp_path / "c.toml"
    for text, words in [
        ("", "it has no [[cases]]"),
        (CASE.replace("cases", "case"), "begin each case with [[cases]]"),
        (CASE.replace("[[cases]]", "[cases]"), "begin each case with [[cases]]"),
        (CASE * 2, "case 'late': name: an earlier case has it too"),
        (CASE + '[[cases]]\nmessage = "a"', "case number 2: name is missing"),
        (
            CASE + 'mesage = "a"',
            "case 'late': mesage: unknown key; the nearest known one is message",
        ),
        (
            CASE + 'pattern = "a"',
            "case 'late': pattern: unknown key; it belongs under [cases.expect]",
        ),
        (CASE + 'expect.not_pattern = "\\bx"', "case 'late': expect.not_pattern: in double quotes"),
        (CASE + 'expect.pattern = ""', "it would check nothing"),
        (CASE + 'expect.tools = "all"', "must be one of"),
        (CASE + 'expect.python = "nowhere:f"', "case 'late': expect.python: nowhere:f: Module"),
        (CASE + 'expect.schema = "none.json"', "cannot read the file 'none.json'"),
        (
            CASE + 'calls = [{ tool = "a", arguments = "{x" }]',
            "calls[0].arguments: must be a table",
        ),
    ]:
        path.write_text(text)
        (await operate(server, "replay", "--cases", path)).assert_refused(words)
    path.write_text(CASE)
    (await operate(server, "replay", "--cases", path, "--case", "x")).assert_refused("named 'x'")
    assert not model.requests


async def test_show_gives_the_request_behind_each_reply(server, api, model, operate):
    model.script(calling("agent:shop", task=HOSTILE))
    await api.run(plan(ask("shop", "hi")), session_key="k", config={"agent_id": "boss"})
    ids = re.findall(r"out, \S+\] (\w+)$", (await operate(server, "show", "k")).out, re.MULTILINE)
    for message_id, received in zip(ids, model.requests, strict=True):
        ended = await operate(server, "show", "k", "--request", message_id)
        assert (ended.objects, ended.err) == ([received.json], "")
        assert not re.search("[\x1b\x85\u202e]", ended.out)
    [whole] = (await operate(server, "show", "k", "--request", ids[1], "--json")).objects
    assert (whole["body_json"].encode(), whole["exact"]) == (model.requests[1].body, True)
    (await operate(server, "show", "k", "--request", "msg_x")).assert_refused("no reply")
