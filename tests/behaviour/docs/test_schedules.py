"""The examples of docs/guides/schedules.md."""

import re

from tests.support.manuals import examples
from tests.support.outside import ROOT
from tests.support.schedules import fire, get
from turnkeep import v1

PAGE = "guides/schedules.md"


async def test_the_commands_and_the_program_do_what_the_page_says(server, api, turnkeep):
    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    making, changing = examples(PAGE, "Make a schedule")
    *_, digest, watch = (await turnkeep.shell(making)).out.splitlines()
    assert re.match(
        r"digest +default +0 9 \* \* MON-FRI Europe/Paris +\S+ 0[78]:00:00Z +- ", digest
    )
    assert re.match(r"watch +default +every 10m ", watch)
    assert (await get(api, "watch")).request == v1.StartRequest(
        task="Has the backlog grown since you last looked?", session_key="backlog"
    )

    lines = (await turnkeep.shell(changing)).out.splitlines()
    turn = await get(api, "digest")
    assert lines[0] == f"digest: started {turn.last_turn_id} in {turn.last_session_id}"
    assert turn.last_turn_id in lines[2]
    assert (" paused " in lines[4], " paused " in lines[6]) == (True, False)
    assert lines[-1] == "watch: deleted"

    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / PAGE).read_text(), re.S)
    program = program.replace("127.0.0.1:50051", server.address)
    ended = await turnkeep.end(await turnkeep.start(program, program=["-c"]))
    assert ended.out == f"Next at {(await get(api, 'stock')).next_time.ToJsonString()}\n"


async def test_a_request_comes_from_a_file_and_a_refusal_is_shown(server, api, turnkeep):
    session_id = (await api.run()).session_id
    (turnkeep.folder / "r.json").write_text(f'{{"task": "hi", "session_id": "{session_id}"}}')
    command = ("schedules", "--server", server.address)
    flags = ("--every", "1.5h", "--request", "r.json", "--overlap", "allow", "--catch-up", "all")
    [made] = (await turnkeep(*command, "put", "job", *flags, "--json")).objects
    assert (made["every"], made["catch_up"]) == ("5400s", "CATCH_UP_ALL")
    await api.Stop(session_id=session_id)
    await fire(server, api)
    listed = await turnkeep(*command, "list")
    assert re.search(r"every 90m .* refused +- +the session is stopped", listed.out)
    (await turnkeep(*command, "delete", "jobs")).assert_refused("no schedule has the id 'jobs'")
