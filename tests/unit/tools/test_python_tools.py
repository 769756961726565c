import asyncio
import contextvars
import json
import subprocess
import sys

import pytest

from tests.support.servers import PYTHONPATH
from tests.unit.tools.calling import CONTEXT, call, names, until
from turnkeep import v1
from turnkeep_server.base.errors import SetupError
from turnkeep_server.tools.threads import THREADS_PER_TOOL
from turnkeep_server.tools.toolbox import ToolsUnavailable

IMPORTS = """from __future__ import annotations
import asyncio, dataclasses, datetime, decimal, functools, itertools, sys, threading, time
import pydantic
from turnkeep import v1
from turnkeep.context import ToolContext, ToolError
gate = threading.Event()
seen = []
"""
either_kind = pytest.mark.parametrize("define", ["def", "async def"])


@pytest.fixture
async def tools(toolbox):
    """The function `f` and any others named, with `settings` for each."""

    async def start(source, *others, settings="", **options):
        toml = "".join(f'[tools.{n}]\npython = "shop:{n}"\n{settings}\n' for n in ("f", *others))
        return await toolbox(toml, source=IMPORTS + source, **options)

    yield start
    if "shop" in sys.modules:
        shop().gate.set()


def shop():
    return sys.modules["shop"]


@either_kind
async def test_a_function_is_described_and_gets_its_context(tools, define):
    box = await tools(f'''
{define} f(order: int, call: ToolContext, note: str = "none"):
    """Refunds an order.

    Args:
        order: Its number.
    """
    return [order, note, call.call_id, call.session_id, call.owner, call.context["customer"]]
''')
    [tool] = await box.offered(["f"])
    assert tool.description == "Refunds an order."
    properties = json.loads(tool.schema_json)["properties"]
    assert list(properties) == ["order", "note"]
    assert properties["order"] == {"type": "integer", "description": "Its number."}
    assert await call(box, "f", order=2**80 + 1) == v1.ToolResult(
        tool_call_id="call-1",
        name="f",
        outcome=v1.TOOL_OUTCOME_RETURNED,
        content=f'[{2**80 + 1},"none","call-1","session-1","acme",9007199254740993]',
    )
    forged = await call(box, "f", order=1, call={"owner": "other"})
    assert forged.outcome == v1.TOOL_OUTCOME_NOT_RUN


async def test_patterns_select_tools_in_a_stable_order(tools):
    box = await tools("def f(): ...\ndef ab(): ...\ndef aa(): ...", "ab", "aa")
    assert await names(box, "f", "a*", "ab") == await names(box, "*") == ["aa", "ab", "f"]
    assert await names(box) == await names(box, "z*") == []
    with pytest.raises(ToolsUnavailable, match="no tool 'g'"):
        await box.offered(["g"])
    assert (await call(box, "g")).outcome == v1.TOOL_OUTCOME_NOT_RUN


async def test_values_become_text_or_json(tools):
    box = await tools("""
@dataclasses.dataclass
class Row:
    price: decimal.Decimal
    name: str
VALUES = [None, "a\\0é", "a\\ud800 \\ud83d\\ude00", {"\\udc00": ["\\ud800"]},
          Row(decimal.Decimal("1.10"), "\\udc80"), {datetime.date(2026, 1, 2): {3}}, False]
def f(i: int): return VALUES[i]
""")
    assert [(await call(box, "f", i=i)).content for i in range(7)] == [
        "",
        "a\0é",
        "a\ufffd 😀",
        '{"\ufffd":["\ufffd"]}',
        '{"price":"1.10","name":"\ufffd"}',
        '{"2026-01-02":[3]}',
        "false",
    ]


async def test_a_value_with_no_json_form_costs_only_itself(tools):
    box = await tools("""
import array
ring = []
ring.append(ring)
def f(): return {"order": 7, "odd": [array.array("i", [3]), b"\\xff\\xfe", object(), ring]}
""")
    result = await call(box, "f")
    odd = [[3], "<2 bytes that are not text>", "<object>", ["<circular reference>"]]
    assert (result.is_error, json.loads(result.content)) == (False, {"order": 7, "odd": odd})


async def test_a_result_that_cannot_be_used_is_an_error(tools):
    box = await tools("""
def f(i: int): return [(1 / 0 for _ in "a"), "x" * 2**25, "é" * 9**7 * 2][i]
""")
    for i, words in enumerate(["cannot be written as JSON"] + ["over the limit of 16 MiB"] * 2):
        result = await call(box, "f", i=i)
        assert (result.is_error, result.outcome) == (True, v1.TOOL_OUTCOME_RETURNED)
        assert words in result.content


async def test_only_images_are_attached_and_the_outcome_is_not_the_tools_to_set(tools):
    box = await tools("""
def f():
    files = [v1.Attachment(media_type="image/png", data=b"GIF89a"), v1.Attachment(blob_id="b")]
    return v1.ToolResult(content="see", attachments=files, outcome=v1.TOOL_OUTCOME_DENIED)
""")
    result = await call(box, "f")
    assert list(result.attachments) == [v1.Attachment(media_type="image/gif", data=b"GIF89a")]
    assert result.content.startswith("see\n[Left out")
    assert result.outcome == v1.TOOL_OUTCOME_RETURNED


@either_kind
@pytest.mark.parametrize("kind", ["ValueError", "SystemExit", "KeyboardInterrupt", "TimeoutError"])
async def test_an_exception_reaches_the_log_and_not_the_model(tools, server_log, define, kind):
    environ = {"SHOP_API_KEY": "sk-123456", "DATABASE_URL": "postgresql://u:hunter%402@db/x"}
    box = await tools(f"{define} f(text: str): raise {kind}(text)", environ=environ)
    result = await call(box, "f", text="row 7 sk-123456 hunter@2 redis://:pw@cache")
    assert result.content == f"The tool failed with {kind}. The details are in the server's log."
    assert (result.is_error, result.outcome) == (True, v1.TOOL_OUTCOME_RETURNED)
    [entry] = server_log
    assert "shop.py" in entry["exception"]
    assert "row 7 [hidden] [hidden] redis://:[hidden]@cache" in entry["exception"]


async def test_a_tool_error_is_told_to_the_model_without_secrets(tools, server_log):
    box = await tools(
        "def f(): raise ToolError('no order 7 for abcdefgh')", environ={"A_TOKEN": "abcdefgh\n"}
    )
    result = await call(box, "f")
    assert (result.content, result.is_error) == ("no order 7 for [hidden]", True)
    assert server_log == []


async def test_bad_arguments_are_told_apart_from_the_tools_own_validation(tools):
    box = await tools("def f(day: datetime.date): pydantic.TypeAdapter(int).validate_python('x')")
    refused = await call(box, "f", day="soon")
    assert refused.outcome == v1.TOOL_OUTCOME_NOT_RUN
    assert "day: Input should be a valid date" in refused.content
    assert (await box.call("f", '{"day', CONTEXT)).outcome == v1.TOOL_OUTCOME_NOT_RUN
    assert (await call(box, "f", day="2026-01-02")).outcome == v1.TOOL_OUTCOME_RETURNED


async def test_calls_run_side_by_side(tools):
    box = await tools(
        """
threads, tasks = threading.Barrier(20), asyncio.Barrier(200)
def f(): return threads.wait(30)
async def g(): return await tasks.wait()
""",
        "g",
    )
    for name, count in (("f", 20), ("g", 200)):
        results = await asyncio.gather(*(call(box, name) for _ in range(count)))
        assert sorted(int(result.content) for result in results) == list(range(count))


@either_kind
async def test_a_blocked_call_times_out_as_unknown(tools, define):
    box = await tools(f"{define} f(): gate.wait()", settings='timeout = "500ms"')
    result = await call(box, "f")
    assert (result.is_error, result.outcome) == (True, v1.TOOL_OUTCOME_UNKNOWN)
    assert "timed out after 0.5 s. It may or may not have taken effect" in result.content


async def test_hung_threads_are_bounded_and_starve_no_other_tool(toolbox):
    box = await toolbox(
        '[tools.f]\npython = "shop:f"\ntimeout = 1\n[tools.g]\npython = "shop:g"',
        source=IMPORTS + "def f(): seen.append(1); gate.wait()\ndef g(): return 'fine'",
    )
    try:
        hung = [asyncio.create_task(call(box, "f")) for _ in range(THREADS_PER_TOOL)]
        assert (await call(box, "g")).content == "fine"
        await until(lambda: len(shop().seen) == THREADS_PER_TOOL)
        queued = await call(box, "f")
        assert queued.outcome == v1.TOOL_OUTCOME_NOT_RUN
        assert {each.outcome for each in await asyncio.gather(*hung)} == {v1.TOOL_OUTCOME_UNKNOWN}
        assert "stuck" in (await call(box, "f")).content
        assert (await call(box, "g")).content == "fine"
    finally:
        shop().gate.set()
    while (await call(box, "f")).outcome != v1.TOOL_OUTCOME_RETURNED:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert len(shop().seen) == THREADS_PER_TOOL + 1  # No refused call ran late.


@pytest.mark.parametrize("name", ["f", "wrapped"])
async def test_cancelling_reaches_an_async_tool(tools, name):
    source = """
async def f():
    seen.append("began")
    try: await asyncio.Event().wait()
    finally: seen.append("ended")
@functools.wraps(f)
def wrapped(): return f()
"""
    running = asyncio.create_task(call(await tools(source, "wrapped"), name))
    await until(lambda: shop().seen)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await until(lambda: shop().seen == ["began", "ended"])


@either_kind
async def test_context_variables_carry_over_and_do_not_leak_back(tools, define):
    box = await tools(f"{define} f(): return trace.set('inner').old_value")
    trace = shop().trace = contextvars.ContextVar("trace")
    for value in ("one", "two"):
        trace.set(value)
        assert (await call(box, "f")).content == value == trace.get()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "has no attribute 'f'"),
        ("import not_installed", r"No module named 'not_installed' \(.*shop.py, line 8\)"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("def f(:", "SyntaxError"),
        ("raise OSError('bad key abcdefgh')", r"bad key \[hidden\]"),
        ("f = 3", "must name a function"),
        ("def f(): yield 1", "not yield"),
        ("def f(a: Missing): ...", "cannot describe its parameters: name 'Missing'"),
        ("def f(a: threading.Thread): ...", "cannot describe its parameters"),
    ],
)
async def test_a_bad_function_stops_start_up(tools, source, words):
    with pytest.raises(SetupError, match=rf"^tools\.f\.python: .*{words}"):
        await tools(source, environ={"A_KEY": "abcdefgh"})


def run_script(folder, script):
    command = [sys.executable, "-c", script]
    environ = {"PYTHONPATH": PYTHONPATH}
    return subprocess.check_output(command, cwd=folder, env=environ, timeout=60, text=True)


def test_hung_tools_do_not_hold_up_the_exit(tmp_path):
    (tmp_path / "shop.py").write_text(
        IMPORTS + "def a(): gate.wait()\nasync def b(): await asyncio.to_thread(gate.wait)\n"
        "async def c(): gate.wait()"
    )
    (tmp_path / "turnkeep.toml").write_text(
        "".join(f'[tools.{n}]\npython = "shop:{n}"\ntimeout = 0.3\n' for n in "abc")
    )
    script = """
import asyncio
from turnkeep.context import ToolContext
from turnkeep_server.config.load import load_config
from turnkeep_server.tools.toolbox import Toolbox
async def main():
    box = Toolbox(load_config({}), {}, sandbox=None)
    await box.start()
    for name in "abc":
        print((await box.call(name, "", ToolContext("c", "s", "o"))).outcome)
    await box.close()
asyncio.run(main())
"""
    assert run_script(tmp_path, script).split() == [str(v1.TOOL_OUTCOME_UNKNOWN)] * 3


def test_an_empty_toolbox_imports_nothing_heavy(tmp_path):
    script = """
import asyncio, sys
from turnkeep_server.config.schema import Config
from turnkeep_server.tools.toolbox import Toolbox
asyncio.run(Toolbox(Config(), {}, sandbox=None).start())
print(sorted({"mcp", "anyio", "pydantic", "pydantic_core", "httpx2"} & set(sys.modules)))
"""
    assert run_script(tmp_path, script) == "[]\n"
