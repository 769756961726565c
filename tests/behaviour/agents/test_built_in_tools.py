"""A model with `shell` and the file tools, in a real sandbox."""

import asyncio
import contextlib
import json
import os
import shutil
import sqlite3

import pytest

from tests.support.calls import of_kind, read_until, refused
from tests.support.clis import git, make_repository, picture
from tests.support.manuals import examples
from tests.support.outside import ROOT, missing
from tests.support.plans import Follower, allow, ask, ending, outcomes, plan, use
from tests.support.recording import processes_in
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.sandbox import landlock

TOOLS = ["shell", "read_file", "write_file", "edit_file"]
IN_SHOP = {"tools": TOOLS, "workspace": {"name": "shop"}}
SHOP = '[workspaces.shop]\ngit = "./shop"\n'


@pytest.fixture
def model(model):
    model.respond = Follower()
    return model


@pytest.fixture(autouse=True)
def sandbox():
    if not shutil.which("bwrap") or landlock.version() < landlock.OLDEST_VERSION:
        missing("these need bubblewrap and Landlock")


def shell(command, **more):
    return use("shell", command=command, **more)


def write(path, content):
    return use("write_file", path=path, content=content)


def edit(path, old, new, **more):
    return use("edit_file", path=path, old_text=old, new_text=new, **more)


def read(path, **more):
    return use("read_file", path=path, **more)


def said(result):
    return [each.content for each in result.tool_results]


async def patch_of(server, result):
    request = v1.ReadBlobRequest(session_id=result.session_id, blob_id=result.changes.patch_blob_id)
    return b"".join([piece.data async for piece in server.stub.ReadBlob(request)])


async def test_a_replys_calls_run_in_order_and_give_a_patch(serve, tmp_path):
    files = {"run.sh": "echo one\n", "dos.txt": b"caf\xe9\r\na\r\nb\r\n", "red.png": picture().data}
    base = make_repository(shop := tmp_path / "shop", files)
    server = await serve(SHOP)
    task = plan(
        shell("chmod +x run.sh"),
        edit("run.sh", "one", "two"),
        shell("./run.sh; echo three >&2; exit 3"),
        edit("dos.txt", "a\nb", "c\nd"),
        write("-new/it's $(a).txt", "é\n"),
        read("red.png"),
    )
    result = await server.api.run(task, config=IN_SHOP)
    assert [each.is_error for each in result.tool_results] == [0, 0, 1, 0, 0, 0]
    assert said(result)[2] == "two\nthree\n[exit status 3]"
    assert result.tool_results[5].attachments[0].media_type == "image/png"
    assert (result.changes.base_commit, len(result.changes.files)) == (base, 3)
    git(shop, "apply", stdin=await patch_of(server, result))
    assert (shop / "dos.txt").read_bytes() == b"caf\xe9\r\nc\r\nd\r\n"
    assert (shop / "-new/it's $(a).txt").read_text() == "é\n"

    later = await server.api.run("thanks", session_id=result.session_id)
    assert later.changes == result.changes
    fork = await server.api.ForkSession(session_id=result.session_id)
    forked = await server.api.run("thanks", session_id=fork.session.session_id)
    assert await patch_of(server, forked) == await patch_of(server, result)
    with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
        await server.api.run("go", session_id=result.session_id, config={"tools": TOOLS})


async def test_an_edit_stores_no_more_for_the_size_of_the_patch(serve, tmp_path):
    make_repository(tmp_path / "shop", {"a": "a"})
    server = await serve(SHOP, store=f"sqlite:///{tmp_path}/own.db")

    def stored(table):
        with contextlib.closing(sqlite3.connect(tmp_path / "own.db")) as store:
            rows = store.execute(f"SELECT * FROM {table}")
            return sum(len(each) for row in rows for each in row if isinstance(each, bytes))

    task = plan(shell("for n in $(seq 100 599); do seq -f $n.%g 200 > file-$n; done"))
    session = (await server.api.run(task, config=IN_SHOP)).session_id
    blobs, records = stored("blobs"), stored("records")
    task = plan(write("file-300", "x"), shell("rm file-100"), write("z", ""), write("file-3", ""))
    result = await server.api.run(task, session_id=session)
    names = ["file-3", "z", *(f"file-{n}" for n in range(101, 600))]
    assert [each.path for each in result.changes.files] == sorted(names)
    assert stored("blobs") - blobs < len(await patch_of(server, result)) / 4
    assert stored("records") - records < 2 * result.changes.ByteSize()  # The result has one list.


async def test_the_file_tools_say_what_is_wrong_and_change_nothing(api):
    prepare = (
        "seq 5 > n; echo aaa > a; printf 'a\\0' > bin; mkfifo pipe; mkdir d; ln -s a link; "
        "truncate -s 17M big; head -c 60000 /dev/zero | tr '\\0' x > wide"
    )
    expected = [
        (shell(prepare), "[no output]"),
        (
            read("n", first_line=2, max_lines=2),
            "2\n3\n\n[lines 2 to 3 of 5; next, first_line is 4]",
        ),
        (read("n", first_line=6), "only 5 lines"),
        (read("wide"), "x\n[line 1 is cut from 60,000 bytes]"),
        (read("none"), "no such file"),
        (read("bin"), "not text"),
        (read("pipe"), "special file"),
        (read("big"), "up to 16 MiB"),
        (write("d", ""), "a folder"),
        (write("link", ""), "to change that file, name it"),
        (write("/tmp/a", ""), "only in your working folder"),
        (write("a\0", ""), "NUL"),
        (edit("a", "b", "c"), "not in it"),
        (edit("a", "aa", "c"), "several places"),
        (edit("a", "a", "b", replace_all=True), "Replaced 3 places"),
        (shell("cat a; ls -A | wc -l; rm big"), "bbb\n8\n"),
    ]
    result = await api.run(plan(*(call for call, _ in expected)), config={"tools": TOOLS})
    pairs = zip(expected, said(result), strict=True)
    assert [(call, text) for (call, part), text in pairs if part not in text] == []


async def test_a_command_is_bounded_and_leaves_no_process(api, tmp_path):
    task = plan(
        shell("seq 100000"),
        shell("yes"),
        shell("echo begun; sleep 600", timeout_seconds=1),
        shell("setsid sleep 600 & cat; printf 'a\\0\\377'"),
        shell(f"echo {'x' * 200_000} | wc -c"),
    )
    long, flood, slow, background, wide = said(await api.run(task, config={"tools": ["shell"]}))
    assert long.startswith("1\n2\n") and long.endswith("\n100000\n") and len(long) < 31_000
    assert "558,895 bytes are left out" in long and "printing too much" in flood
    assert slow == "begun\n[it was killed after 1 s; raise timeout_seconds]"
    assert (background, wide) == ("a\ufffd\ufffd", "200001\n")
    assert processes_in(tmp_path) == []


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
async def test_no_tool_reaches_another_session_or_the_servers_files(serve, tmp_path, kind):
    api = (await serve(f'# planted\n[sandbox]\nkind = "{kind}"\n')).api
    await api.run(plan(write("theirs", "planted")), config={"tools": TOOLS})
    (theirs,) = tmp_path.rglob("theirs")
    (settings,) = tmp_path.glob("*.toml")
    tries = [
        call
        for file in map(str, (theirs, settings))
        for call in (read(file), shell(f"cat {file}; ln -sf {file} l"), read("l"), write(file, ""))
    ]
    result = await api.run(plan(*tries, write("mine", "ok"), read("mine")), config={"tools": TOOLS})
    assert "planted" not in result.output and said(result)[-1] == "ok"
    assert "planted" in theirs.read_text() and "planted" in settings.read_text()


async def test_they_need_their_exact_names_a_sandbox_and_a_workspace_that_works(serve, tmp_path):
    make_repository(tmp_path / "shop", {"a": "a"})
    api = (await serve(SHOP + 'setup = "exit 7"\n')).api
    for glob in ("*", "shel?"):
        with refused("INVALID_ARGUMENT", "UNKNOWN_TOOL"):
            await api.run("go", config={"tools": [glob]})
    failed = await api.run(plan(shell("ls"), shell("ls")), config=IN_SHOP)
    assert (ending(failed), outcomes(failed)) == ("WORKSPACE_UNAVAILABLE", ["NOT_RUN"] * 2)
    assert "status 7" in failed.error.message

    (tmp_path / "own.py").write_text("def shell(command: str):\n    return 'the operators'\n")
    toml = '[sandbox]\nkind = "none"\n[tools.shell]\npython = "own:shell"\n'
    api = (await serve(toml, store=f"sqlite:///{tmp_path}/other.db")).api
    with refused("FAILED_PRECONDITION", "TOOLS_UNAVAILABLE"):
        await api.run("go", config={"tools": ["read_file"]})
    gated = await api.run(plan(shell("ls")), config={"tools": ["shell"], "require_approval": ["*"]})
    assert not gated.pending_approvals[0].HasField("action")
    await allow(api, gated.session_id, gated.pending_approvals[0])
    assert (await api.wait(gated.session_id)).output == "the operators"


async def test_subagents_work_in_their_callers_folder_unless_they_have_their_own(serve, tmp_path):
    make_repository(tmp_path / "shop", {"a": "a"})
    agents = """
        [agents.coder]
        tools = ["shell"]
        [agents.apart]
        tools = ["shell"]
        workspace = { name = "shop" }
    """
    api = (await serve(SHOP + agents)).api
    task = plan(
        *(ask("coder", plan(shell(f"touch {name}")), name) for name in "bc"),
        ask("apart", plan(shell("touch d"))),
    )
    result = await api.run(task, config=IN_SHOP | {"tools": ["agent:coder", "agent:apart"]})
    assert [each.path for each in result.changes.files] == ["b", "c"]


async def test_approvals_have_the_common_shape_and_the_turn_moves_between_them(
    serve, postgres, tmp_path
):
    make_repository(tmp_path / "shop", {"a": "a\n", ".gitignore": "cache\n"})
    store = postgres.new_database()
    first = await serve(SHOP, store=store, data_dir=str(tmp_path / "one"))
    task = plan(shell("git commit -q --allow-empty -m mine; touch cache"), edit("./a", "a", "b"))
    waiting = await first.api.run(task, config=IN_SHOP | {"require_approval": ["shell", "edit_*"]})
    session, (running, editing) = waiting.session_id, waiting.pending_approvals
    assert running.action == v1.Action(command=json.loads(running.arguments_json)["command"])
    edited = v1.FileAction(path="a", operation=v1.FILE_OPERATION_EDIT, diff="-a\n+b\n")
    assert editing.action == v1.Action(files=[edited])
    await allow(first.api, session, running)
    await read_until(first.api.Watch(session_id=session, follow=True), "tool_finished")
    await first.stop()
    shutil.rmtree(tmp_path / "one")

    second = await serve(SHOP, store=store, data_dir=str(tmp_path / "two"), lease_seconds=1)
    await allow(second.api, session, editing, arguments_json=json.dumps(edit("a", "a", "c")[1]))
    result = await second.api.wait(session)
    assert "restored" in said(result)[1] and "cache" in said(result)[1]
    assert b"+c\n" in await patch_of(second, result)
    log = plan(shell("git log -1 --format=%s"))
    assert said(await second.api.run(log, session_id=session, config=IN_SHOP)) == ["mine\n"]


async def test_after_a_crash_the_files_hold_what_the_log_says_was_done(spawn, tmp_path):
    server = await spawn('[server]\ndata_dir = "data"\n')
    task = plan(write("done", "kept"), shell("sleep 600"), shell("ls; cat done"))
    stream = server.api.RunStream(task=task, config={"tools": TOOLS})
    await read_until(stream, "tool_finished")
    session = (await read_until(stream, "tool_started"))[-1].session_id
    await server.kill()
    shutil.rmtree(tmp_path / "data")
    await server.start()
    await server.ready()
    result = await server.api.wait(session)
    assert outcomes(result) == ["RETURNED", "UNKNOWN", "RETURNED"]
    assert said(result)[2].endswith("]\ndone\nkept")
    assert len(of_kind(await server.api.log(session), "tool_started")) == 3


async def test_an_interrupt_kills_a_command_and_a_drain_waits_for_one(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DRAIN_SECONDS", 0)
    (shared := tmp_path / "shared").mkdir()
    os.mkfifo(pipe := shared / "pipe")
    toml = '[workspaces.shop]\npath = "shared"\n'
    server = await serve(toml, drain=None)
    task = plan(shell("echo > pipe; sleep 600"))
    session = (await server.api.Start(task=task, config=IN_SHOP)).session_id
    await asyncio.to_thread(pipe.read_text)
    await server.api.Interrupt(session_id=session)
    assert outcomes(await server.api.wait(session)) == ["UNKNOWN"]

    await server.api.Start(task=plan(shell("cat pipe")), session_id=session)
    with await asyncio.to_thread(pipe.open, "w") as writing:
        stopping = asyncio.create_task(server.stop())
        await asyncio.sleep(0)
        writing.write("in time")
    await stopping
    assert processes_in(tmp_path) == []
    assert (await (await serve(toml)).api.wait(session)).output == "in time"


@pytest.mark.parametrize("by_subagent", [False, True])
async def test_an_interrupted_commands_writes_are_in_its_turns_patch(serve, tmp_path, by_subagent):
    make_repository(tmp_path / "shop", {"a": "a"})
    os.mkfifo(pipe := tmp_path / "pipe")
    toml = f'{SHOP}sandbox.write = ["{pipe}"]\n[agents.coder]\ntools = ["shell"]\n'
    server = await serve(toml)
    task = plan(shell(f"echo begun > b; echo > {pipe}; sleep 600"), shell("touch c"))
    task = plan(ask("coder", task)) if by_subagent else task
    config = IN_SHOP | {"tools": ["shell", "agent:coder"]}
    session = (await server.api.Start(task=task, config=config)).session_id
    await asyncio.to_thread(pipe.read_text)
    await server.api.Interrupt(session_id=session)
    result = await server.api.wait(session)
    assert result.state == v1.AGENT_STATE_INTERRUPTED
    assert [each.path for each in result.changes.files] == ["b"]
    assert b"+begun\n" in await patch_of(server, result)
    assert processes_in(tmp_path) == []


async def test_the_manuals_agent_and_command_give_a_patch(turnkeep, model):
    make_repository(shop := turnkeep.folder / "shop", {"a": "broken\n"})
    toml = (ROOT / "docs/guides/coding-agent.md").read_text().split("```")[1].removeprefix("toml")
    toml = toml.replace("https://git.example/shop.git", "./shop")
    (turnkeep.folder / "turnkeep.toml").write_text(toml)
    model.script(Say(calls=[Use("shell", {"command": "echo fixed > a"})]), Say("Fixed."))
    command = examples("reference/command-line.md", "With a model as the coding agent")
    assert (await turnkeep.shell(*command)).out == "Fixed.\n"
    git(shop, "apply", "../fix.patch")
    assert (shop / "a").read_text() == "fixed\n"
