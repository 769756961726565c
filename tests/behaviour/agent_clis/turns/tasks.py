"""Tasks for the fake CLI, which runs its question as Python, and ways to follow them."""

import pytest

from tests.support.calls import read_all, read_until
from turnkeep import v1

CONFIG = v1.AgentConfig(backend="fake", workspace={"name": "shop"})
EDIT = 'open("new.txt", "w").write("new"); '
HANG = EDIT + 'open("asked.txt", "a").write("once;"); say("working"); hang()'
ASK = """
request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}}
send(type="control_request", request_id="r", request=request)
say(json.dumps(json.loads(sys.stdin.readline())["response"]["response"]))
"""
replicas = pytest.mark.parametrize("store_url", ["postgres"], indirect=True)


async def working(api, config=CONFIG, **fields):
    """A stream whose CLI has changed a file, said something, and hangs."""
    stream = api.RunStream(task=HANG, config=config, **fields)
    return stream, (await read_until(stream, "delta"))[-1].session_id


async def ending(api, stream):
    """The turn's result, and its patch."""
    result = (await read_all(stream))[-1].turn_finished.result
    return result, await api.blob(result.session_id, result.changes.patch_blob_id)
