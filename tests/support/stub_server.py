"""A stand-in server, for what the real one cannot be made to do on cue."""

import asyncio
import contextlib

import grpc

from turnkeep import v1
from turnkeep.v1 import agent_runtime_pb2_grpc as service
from turnkeep.v1 import tool_worker_pb2_grpc as worker_service

IDS = {"session_id": "stub-session", "turn_id": "stub-turn"}
FLOOD_EVENTS = 100_000


def delta(text, offset=0, message_id="m1"):
    body = v1.Delta(message_id=message_id, channel=v1.DELTA_CHANNEL_TEXT, offset=offset, text=text)
    return v1.Event(delta=body, **IDS)


def call_delta(index, arguments, offset=0):
    body = v1.ToolCallDelta(
        message_id="m1", index=index, name="add", offset=offset, arguments=arguments
    )
    return v1.Event(tool_call_delta=body, **IDS)


def message(sequence, text, message_id="m1"):
    body = v1.AssistantMessage(message_id=message_id, text=text)
    return v1.Event(sequence=sequence, assistant_message=body, **IDS)


def discarded(sequence, message_id="m1"):
    body = v1.DraftDiscarded(message_id=message_id)
    return v1.Event(sequence=sequence, draft_discarded=body, **IDS)


def started():
    return v1.Event(sequence=1, turn_started=v1.TurnStarted(), **IDS)


def from_a_newer_server(sequence):
    event = v1.Event(sequence=sequence, **IDS)
    event.MergeFromString(b"\xc2\x3e\x02\x08\x01")  # Field 1000, a message.
    return event


def flood():
    """Many short replies, so that anything kept for each event or message shows."""
    yield started()
    for number in range(FLOOD_EVENTS // 10):
        yield from (delta("12345678", 8 * piece, f"m{number}") for piece in range(9))
        yield message(number + 2, "12345678" * 9, f"m{number}")


class Stub(service.AgentRuntimeServiceServicer):
    """Each of `streams` answers one `RunStream`: events, and perhaps a status code to cut it.

    A list among them is a batch. Other events go alone, as from a server that knows no batches.
    """

    def __init__(self, streams, output, token):
        self.requests = []
        self._streams = iter(streams)
        self._token = token
        self._result = v1.AgentResult(
            state=v1.AGENT_STATE_COMPLETED, done=True, output=output, **IDS
        )

    async def RunStream(self, request, context):
        await self._admit(request, context)
        cursor = request.after_sequence
        for step in next(self._streams):
            if isinstance(step, grpc.StatusCode):
                await context.abort(step, "cut on purpose")
            elif isinstance(step, list):
                cursor = max(cursor, *(event.sequence for event in step))
                yield v1.RunStreamResponse(events=step, cursor=cursor)
            else:
                cursor = step.sequence or cursor
                yield v1.RunStreamResponse(event=step, cursor=cursor)
        finished = v1.TurnFinished(result=self._result)
        event = v1.Event(sequence=cursor + 1, turn_finished=finished, **IDS)
        yield v1.RunStreamResponse(event=event, cursor=cursor + 1)

    async def Run(self, request, context):
        await self._admit(request, context)
        return v1.RunResponse(result=self._result)

    async def Wait(self, request, context):
        await self._check_token(context)
        return v1.WaitResponse(result=self._result)

    async def Status(self, request, context):
        await self._check_token(context)
        return v1.StatusResponse(session=v1.Session(state=v1.AGENT_STATE_RUNNING, **IDS))

    async def ReadBlob(self, request, context):
        yield v1.ReadBlobResponse(data=b'{"a": 1, "b": 2}')

    async def _admit(self, request, context):
        self.requests.append(request)
        await self._check_token(context)

    async def _check_token(self, context):
        self.metadata = dict(context.invocation_metadata())
        if self._token and self.metadata.get("authorization") != f"Bearer {self._token}":
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "that token is not known here")


class PatchyQueue(worker_service.ToolWorkerServiceServicer):
    """Has one call to `add`, and is away for the poll before it and for its first result."""

    def __init__(self):
        self.result = asyncio.get_running_loop().create_future()
        self._polls = self._responses = 0

    async def PollToolCall(self, request, context):
        self._polls += 1
        if self._polls == 1:
            return v1.PollToolCallResponse()
        if self._polls == 2:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "away on purpose")
        if self._polls > 3:
            await asyncio.Event().wait()
        call = v1.ToolCall(id="c1", name="add", arguments_json='{"a": 1, "b": 2}')
        return v1.PollToolCallResponse(call=call, token="t", heartbeat_interval={"seconds": 600})

    async def RespondToolCall(self, request, context):
        self._responses += 1
        if self._responses == 1:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "away on purpose")
        self.result.set_result(request.result.content)
        return v1.RespondToolCallResponse()


class WithdrawingQueue(worker_service.ToolWorkerServiceServicer):
    """Has one call to `add`, with its arguments in a blob, and withdraws it at once."""

    def __init__(self):
        call = v1.ToolCall(id="c1", name="add", arguments_blob_id="blob")
        self._calls = asyncio.Queue()
        self._calls.put_nowait(call)
        self.asked = asyncio.Event()

    async def PollToolCall(self, request, context):
        call = await self._calls.get()
        return v1.PollToolCallResponse(call=call, token="t", heartbeat_interval={"seconds": 600})

    async def HeartbeatToolCall(self, request, context):
        self.asked.set()
        return v1.HeartbeatToolCallResponse(cancelled=True)


@contextlib.asynccontextmanager
async def stub_server(*streams, output="", token="", queue=None):
    stub, server = Stub(streams, output, token), grpc.aio.server()
    if queue:
        worker_service.add_ToolWorkerServiceServicer_to_server(queue, server)
    service.add_AgentRuntimeServiceServicer_to_server(stub, server)
    stub.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    try:
        yield stub
    finally:
        await server.stop(None)
