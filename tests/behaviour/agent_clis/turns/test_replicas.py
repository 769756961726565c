"""A CLI's files are on one replica's disk, or in a folder that several share."""

import asyncio

from tests.behaviour.agent_clis.turns.tasks import (
    CONFIG,
    ending,
    replicas,
    working,
)
from tests.support.fake_backend import ENVIRON
from turnkeep_server.runners import local_folders


@replicas
async def test_a_server_deletes_what_another_left_in_a_shared_folder(
    serve, toml, tmp_path, monkeypatch
):
    monkeypatch.setattr(local_folders, "SWEEP_SECONDS", 0.05)
    staying, leaving = await serve(toml, environ=ENVIRON), await serve(toml, environ=ENVIRON)
    session_id = (await leaving.api.run('say("hi")', config=CONFIG)).session_id
    await leaving.stop()
    await staying.api.ReleaseSession(session_id=session_id)
    async with asyncio.timeout(10):
        while any((tmp_path / "data" / "sessions").iterdir()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


@replicas
async def test_turns_go_to_the_replica_that_has_the_files(serve, toml, tmp_path):
    home = await serve(toml, environ=ENVIRON)
    away = (await serve(toml, environ=ENVIRON, data_dir=str(tmp_path / "away"))).api
    stream, session_id = await working(home.api)
    assert (await away.Interrupt(session_id=session_id)).interrupted
    assert b"new.txt" in (await ending(home.api, stream))[1]
    assert (await away.run('say(open("new.txt").read())', session_id=session_id)).output == "new"
    assert not (tmp_path / "away" / "sessions").exists()

    await home.stop()
    await away.ReleaseSession(session_id=session_id)
    returned = await serve(toml, environ=ENVIRON)
    await returned.parts.files.delete_if_released([session_id])
    assert [*(tmp_path / "data" / "sessions").iterdir()] == []
