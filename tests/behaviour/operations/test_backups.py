"""The commands of docs/guides/storage.md, on real servers that are in the middle of a turn."""

import asyncio
import shutil

from tests.support.calls import refused
from tests.support.manuals import examples
from tests.support.outside import missing
from tests.support.scripted import Gate, Say
from turnkeep import v1

FILE = v1.Attachment(media_type="text/plain", data=b"a blob")


async def busy(server, model):
    """Gives a finished turn's log, and the session of a turn that is held at the model."""
    done = await server.api.run("kept", session_key="k", request_id="r", attachments=[FILE])
    model.script(Say("Half", gate := Gate()))
    held = await server.api.Start(task="held")
    await gate.reached()
    return await server.api.log(done.session_id), held.session_id


async def assert_carries_on(server, log, held):
    api, session_id = server.api, log[0].session_id
    assert await api.log(session_id) == log
    assert (await api.wait(held)).output == "echo: held"
    repeat = await api.run("kept", session_key="k", request_id="r", attachments=[FILE])
    assert (repeat.session_id, await api.log(session_id)) == (session_id, log)
    assert await api.blob(session_id, repeat.messages[0].attachments[0].blob_id) == FILE.data
    assert (await api.run("new")).output == "echo: new"


async def while_writing(server, command):
    command = asyncio.ensure_future(command)
    while not command.done():
        await server.api.CreateSession()
    await command
    await server.api.CreateSession(session_key="after the backup")


async def test_a_sqlite_backup_of_a_running_server_is_restored(turnkeep, spawn, serve, model):
    if not shutil.which("sqlite3"):
        missing("sqlite3 is not installed; on Debian, apt-get install sqlite3")
    back_up, restore = examples("guides/storage.md", "Backing up SQLite")
    store = f"sqlite:///{turnkeep.folder}/turnkeep.db"
    server = await spawn(store=store)
    before = await busy(server, model)
    await while_writing(server, turnkeep.shell(back_up))
    assert (turnkeep.folder / "backup.db").stat().st_mode & 0o777 == 0o600
    await server.kill()  # It leaves its WAL behind.
    await turnkeep.shell(restore)
    restored = await serve(store=store)
    await assert_carries_on(restored, *before)
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await restored.api.Status(session_key="after the backup")


async def test_a_postgresql_dump_of_a_running_server_is_restored(turnkeep, serve, model, postgres):
    back_up, restore = examples("guides/storage.md", "Backing up PostgreSQL")
    first, second = postgres.new_database(), postgres.new_database()
    turnkeep.environ |= {"DATABASE_URL": first, "RESTORED_URL": second}
    server = await serve(store=first, lease_seconds=2)
    before = await busy(server, model)
    await while_writing(server, turnkeep.shell(back_up))
    await server.stop()
    await turnkeep.shell(restore)
    await assert_carries_on(await serve(store=second), *before)


async def test_a_store_is_moved_to_postgresql(turnkeep, spawn, model, postgres):
    source, target = f"sqlite:///{turnkeep.folder}/turnkeep.db", postgres.new_database()
    turnkeep.environ["DATABASE_URL"] = target
    server = await spawn(store=source)
    before = await busy(server, model)
    (await turnkeep("copy-store", source, target)).assert_refused("in use by another turnkeep")
    await server.kill()
    mistaken = await turnkeep("copy-store", source, "--target-env", target)
    mistaken.assert_refused("the name of a variable")
    assert "test-password" not in mistaken.err
    copied = await turnkeep.shell(
        *examples("guides/storage.md", "Moving from SQLite to PostgreSQL")
    )
    assert "sessions 2," in copied.out
    await assert_carries_on(await spawn(store=target), *before)
