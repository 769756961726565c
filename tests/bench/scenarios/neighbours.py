"""One owner's whole turn, beside another's slow schemas, large images, forks and imports.

Each quiet turn brings a small image and a tool whose schema is new and has a pattern, and answers a
call to that tool. The busy owner sends images of 79 million pixels, and histories of 20 MB.
"""

import asyncio
import io
import json
import time
import uuid
from statistics import median

import grpc
from PIL import Image

from tests.bench import owners
from tests.bench.load import ms_since
from tests.bench.script import TOOL, TOOL_RESULT, Turn
from turnkeep import v1

MOST = {f"{name}_worst_ms": 250 for name in ("schemas", "images", "forks", "imports")}
PAUSE_SECONDS = 0.03  # Between the quiet owner's turns.


async def measure(stack, load, size):
    busy, quiet = owners.busy_and_quiet(stack)
    server = await stack.launch(owners.SETTINGS)
    api, busy_api = server.api, stack.connect(server).api  # Owners do not share a connection.
    small_image, large_image = _image(64), _image(size.image_side)
    roles = [v1.ROLE_USER, v1.ROLE_ASSISTANT] * (size.imported_messages // 2)
    history = [v1.AgentMessage(role=role, text="word " * 400) for role in roles]

    async def quiet_turn_ms():
        turn, start = Turn("tool"), time.monotonic()
        config = _config_with_pattern("^[a-z]+$")
        asked = await api.Run(task=turn.message, config=config, attachments=[small_image], **quiet)
        session = {"session_id": asked.result.session_id, **quiet}
        (call,) = (await api.Status(**session)).session.pending_tool_calls
        result = v1.ToolResult(tool_call_id=call.id, content=TOOL_RESULT)
        await api.SubmitToolResult(results=[result], **session)
        load.check_result(turn, await api.wait(**session))
        return ms_since(start)

    async def slow_schema():
        try:
            config = _config_with_pattern("((a{9999}){9999}){9999}")
            await busy_api.CreateSession(config=config, **busy)
        except grpc.RpcError as error:
            if "too expensive" not in error.details():
                raise
        else:
            raise AssertionError("the slow schema was accepted, so it is not slow")

    async def image():
        message = v1.AgentMessage(role=v1.ROLE_USER, attachments=[large_image])
        await busy_api.CreateSession(messages=[message, history[1]], **busy)

    async def import_history():
        return (await busy_api.CreateSession(messages=history, **busy)).session.session_id

    async def fork():
        await busy_api.ForkSession(session_id=source, **busy)

    async def beside(trouble, callers):
        """Samples until there are enough, and they span at least one of the busy owner's calls."""
        one_is_done = asyncio.Event()

        async def keep_calling():
            while True:
                await trouble()
                one_is_done.set()

        samples = []
        async with asyncio.TaskGroup() as group:
            calling = [group.create_task(keep_calling()) for _ in range(callers)]
            while len(samples) < size.samples or (callers and not one_is_done.is_set()):
                await asyncio.sleep(PAUSE_SECONDS)
                samples.append(await quiet_turn_ms())
            for task in calling:
                task.cancel()
        return samples

    source = await import_history()
    await busy_api.Run(task=Turn().message, session_id=source, **busy)  # A fork needs a turn.
    figures = {"first_turn_ms": await quiet_turn_ms()}
    for name, trouble, callers in (
        ("alone", None, 0),
        ("schemas", slow_schema, size.callers),
        ("images", image, size.callers),
        ("forks", fork, 1),
        ("imports", import_history, 1),
    ):
        samples = await beside(trouble, callers)
        figures |= {f"{name}_ms": median(samples), f"{name}_worst_ms": max(samples)}
        if callers:
            await trouble()  # It ends after the work that the cancelled calls left behind.
    return figures


def _image(side):
    file = io.BytesIO()
    Image.new("RGB", (side, side)).save(file, "PNG", compress_level=1)
    return v1.Attachment(media_type="image/png", data=file.getvalue())


def _config_with_pattern(pattern):
    # The title makes it one that the server has not seen.
    schema = {"title": uuid.uuid4().hex, "properties": {"query": {"pattern": pattern}}}
    tool = v1.ToolSpec(name=TOOL, input_schema_json=json.dumps(schema))
    return v1.AgentConfig(client_tools=[tool])
