"""A database that 0.1.0 wrote, and 0.1.0's servers beside today's."""

import json
import os
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict

from tests.support.calls import kinds, of_kind, read_until
from tests.support.outside import ROOT, missing
from tests.support.probes import mid_reply
from tests.support.webhooks import open_feed, take
from turnkeep import v1
from turnkeep_server.checkup.store import check_store

RELEASE = "4fd3797"
STORED = Path(__file__).parent / "released"


@pytest.fixture
def release(tmp_path):
    """The environment in which a server runs the release's own code."""
    packages = ("server", "clients/python")
    archive = subprocess.run(["git", "archive", RELEASE, *packages], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"this is not a git checkout that has the commit {RELEASE}")
    subprocess.run(["tar", "x"], cwd=tmp_path, input=archive.stdout, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(tmp_path / package) for package in packages)}


def stored_logs():
    logs = defaultdict(list)
    for line in map(json.loads, (STORED / "events.jsonl").read_text().splitlines()):
        logs[line["key"]].append(ParseDict(line["event"], v1.Event()))
    return logs


@pytest.mark.parametrize("published", [False, True])
async def test_a_store_that_the_release_wrote_opens_whole_and_goes_on(
    serve, postgres, store_url, published
):
    postgres.load(STORED / "0.1.0.sql", store_url)
    if published:
        postgres.sql("CREATE PUBLICATION everything FOR ALL TABLES", store_url)
    assert "a server will" in (await check_store(store_url)).detail
    api = (await serve()).api
    postgres.sql("UPDATE turnkeep.turnkeep_schema SET version = version", store_url)
    logs = stored_logs()
    ids = {each.session_key: each.session_id for each in (await api.ListSessions()).sessions}
    assert set(ids) == set(logs) == {"finished", "client tool", "worker tool", "running"}
    for key, log in logs.items():
        assert (await api.log(ids[key]))[: len(log)] == log
    feed, _ = await open_feed(api, from_oldest=True)
    [news] = await take(feed, 1)
    assert news.event.sequence > len(logs[news.session_key])

    [labelled] = (await api.ListSessions(labels={"team": "blue"})).sessions
    assert labelled.session_id == ids["finished"]
    [attachment] = of_kind(logs["finished"], "user_message")[0].attachments
    assert await api.blob(ids["finished"], attachment.blob_id) == "attachéd".encode()
    file = v1.Attachment(media_type="text/plain", name="a.txt", data="attachéd".encode())
    retried = await api.run(
        "héllo",
        session_key="finished",
        request_id="first",
        attachments=[file],
        labels={"team": "blue"},
    )
    assert retried.turn_id == logs["finished"][-1].turn_id
    assert (await api.run("again", session_key="finished")).output == "echo: again"

    assert (await api.wait(ids["running"])).output == "echo: cut off"
    for key in ("client tool", "worker tool"):  # Their calls time out, and the turns go on.
        stream = api.Watch(session_id=ids[key])
        events = await read_until(stream, "turn_finished")
        assert events[-1].turn_finished.result.state == v1.AGENT_STATE_COMPLETED
        assert kinds(events).count("tool_finished") == 1
    turns = (await api.ListTurns(states=[v1.AGENT_STATE_COMPLETED])).turns
    assert sorted(turn.session_key for turn in turns) == sorted([*logs, "finished"])
    for session_id in ids.values():
        await api.ReleaseSession(session_id=session_id)
    assert (await api.run()).output == "echo: hi"


async def test_the_releases_servers_work_and_restart_on_an_upgraded_database(
    spawn, serve, model, release, postgres, store_url
):
    old = await spawn(environ=release, flags=["--lease-seconds", "1"])
    session_id, gate = await mid_reply(old, model)
    new = await serve()
    gate.open()
    assert (await new.api.wait(session_id)).output == "first rest"
    for server in (old, new, old):
        assert (await server.api.run("next", session_id=session_id)).output == "echo: next"

    cut_off, _ = await mid_reply(old, model)
    await old.kill()
    assert (await new.api.wait(cut_off)).output == "echo: hi"
    await old.restart()
    assert (await old.api.run("last", session_id=cut_off)).output == "echo: last"
    assert kinds(await old.api.log(cut_off)).count("turn_finished") == 2

    page = await new.api.ListTurns(states=[v1.AGENT_STATE_COMPLETED])
    assert [turn.session_id for turn in page.turns] == [cut_off] * 2 + [session_id] * 4
    assert not page.incomplete
    await old.api.ReleaseSession(session_id=session_id)
    # The feed has only the new server's commits, and loses their content to any server's release.
    feed, _ = await open_feed(new.api, from_oldest=True)
    seen = [(each.event.session_id, each.released) for each in await take(feed, 3)]
    assert seen == [(session_id, True), (session_id, True), (cut_off, False)]
    assert postgres.sql("SELECT count(*) FROM turnkeep.turns", store_url) == "2"
