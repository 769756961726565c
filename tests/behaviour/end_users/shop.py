"""An agent whose every inner part holds the word SECRET, and a conversation that uses them all."""

import grpc

from tests.support.scripted import Say, Use
from tests.support.tenants import tenant
from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep_server.models.wire.names import wire_name

LARGE = "SECRET" * 50_000
TOML = f"""
[auth]
allow = ["agent:*"]
[limits]
user_requests_per_second = 10000
[tools.look_up]
python = "{__name__}:look_up"
[tools.refund]
python = "{__name__}:look_up"
require_approval = true
[agents.support]
description = "Helps with orders."
system_prompt = "SECRET prompt"
tools = ["look_up", "refund", "agent:clerk", "ask_user", "follow_up"]
client_tools = [
  {{ name = "charge", description = "SECRET" }},
  {{ name = "ship", queue = "SECRET" }},
  {{ name = "locate", for_user = true }},
]
[agents.clerk]
description = "SECRET"
system_prompt = "SECRET prompt"
"""


def look_up(context: ToolContext, text: str = "") -> str:
    """SECRET description."""
    return text or f"{context.user_id} {context.context_json}"


async def busy_chat(server, user, model):
    """A session of `user`, who is ana, that waits for all that it can wait for."""
    backend = tenant(server, "acme")
    first = [
        Use("look_up", {"text": LARGE}),
        Use(wire_name("agent:clerk"), {"task": "SECRET task"}),
        Use("follow_up", {"after_seconds": 3600, "note": "SECRET note"}),
    ]
    second = [Use(name, {"text": "SECRET"}) for name in ("refund", "charge", "ship")]
    second.append(Use("locate", {"text": "near ana"}))
    model.script(
        Say("Let me see, ana.", reasoning="SECRET thought", calls=first),
        Say("SECRET finding"),
        Say(calls=second),
    )
    photo = v1.Attachment(media_type="text/plain", data=b"ana's receipt")
    stream = user.RunStream(task="I am ana.", attachments=[photo], session_key="k", request_id="r")
    responses = []
    while not any(each.event.tool_requested.call.name == "locate" for each in responses):
        responses.append(await stream.read())
    stream.cancel()
    session_id = responses[0].event.session_id
    await backend.UpdateSession(session_id=session_id, labels={"SECRET": "SECRET"}, title="ana's")
    await backend.SendMessage(
        session_id=session_id,
        message="SECRET reminder",
        start_time={"seconds": responses[0].event.time.seconds + 3600},
        context_json='"SECRET"',
        instructions="SECRET",
    )
    return session_id, responses


async def everything_from(call):
    """The code and all else that a call tells. A stream is read until it ends."""
    try:
        if isinstance(call, grpc.aio.UnaryUnaryCall):
            return "OK", [await call]
        return "OK", [each async for each in call]
    except grpc.aio.AioRpcError as error:
        return error.code().name, [error.details(), list(error.trailing_metadata())]
