"""Calls to a server, with little ceremony: `await api.Run(task="hi")`."""

import contextlib
import json

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from google.rpc import error_details_pb2, status_pb2

from turnkeep import v1

# Stock size limits, but quick to reconnect, and never sharing a connection with another channel.
CHANNEL_OPTIONS = (
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.enable_http_proxy", 0),
)
SERVICES = (
    "turnkeep.v1.AgentRuntimeService",
    "turnkeep.v1.AgentService",
    "turnkeep.v1.ScheduleService",
    "turnkeep.v1.ToolWorkerService",
)


class Api:
    """Each RPC as a method that takes its request's fields, and `metadata` or `timeout`."""

    def __init__(self, address):
        self.channel = grpc.aio.insecure_channel(address, options=CHANNEL_OPTIONS)
        for service in SERVICES:
            for method in descriptor_pool.Default().FindServiceByName(service).methods:
                setattr(self, method.name, self._method(method))

    def _method(self, method):
        request = message_factory.GetMessageClass(method.input_type)
        response = message_factory.GetMessageClass(method.output_type)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        path = f"/{method.containing_service.full_name}/{method.name}"
        call = kind(path, request.SerializeToString, response.FromString)

        def invoke(*, metadata=None, timeout=None, wait_for_ready=None, **fields):
            return call(
                request(**fields), metadata=metadata, timeout=timeout, wait_for_ready=wait_for_ready
            )

        return invoke

    async def run(self, task="hi", **fields):
        return (await self.Run(task=task, **fields)).result

    async def wait(self, session_id, **fields):
        return (await self.Wait(session_id=session_id, **fields)).result

    async def status(self, session_id):
        return (await self.Status(session_id=session_id)).session

    async def log(self, session_id):
        """Every stored event."""
        events = []
        while True:
            page = await self.ListEvents(session_id=session_id, after_sequence=len(events))
            events += page.events
            if not page.has_more:
                return events

    async def blob(self, session_id, blob_id):
        pieces = self.ReadBlob(session_id=session_id, blob_id=blob_id)
        return b"".join([piece.data async for piece in pieces])

    async def answer(self, session_id, call, content="ok", **fields):
        result = v1.ToolResult(tool_call_id=call.id, content=content, **fields)
        return (await self.SubmitToolResult(session_id=session_id, results=[result])).session


def kind(event):
    return event.WhichOneof("kind")


def kinds(events):
    return [kind(event) for event in events]


def of_kind(events, wanted):
    """The bodies of the events of one kind."""
    return [getattr(event, wanted) for event in events if kind(event) == wanted]


def events_in(batches):
    """Of responses to a request with `batch_events`."""
    return [event for batch in batches for event in batch.events]


async def read_all(stream):
    events = []
    while (response := await stream.read()) is not grpc.aio.EOF:
        events.append(response.event)
    return events


async def read_until(stream, wanted):
    """Reads through the first event of that kind, or for which that function holds."""
    events = []
    while (response := await stream.read()) is not grpc.aio.EOF:
        events.append(event := response.event)
        if wanted(event) if callable(wanted) else kind(event) == wanted:
            return events
    raise AssertionError(f"the stream ended with no {wanted}: {kinds(events)}")


def tool(name="add", schema=None, **fields):
    return v1.ToolSpec(name=name, input_schema_json=json.dumps(schema) if schema else "", **fields)


def details(error, message_type):
    """The error's `google.rpc` detail of that type, or None."""
    status = status_pb2.Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
    found = message_type()
    return found if any(detail.Unpack(found) for detail in status.details) else None


@contextlib.contextmanager
def refused(code, reason, field=None):
    """Expects a refusal such as `refused("NOT_FOUND", "SESSION_NOT_FOUND")`."""
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        yield caught
    error = caught.value
    assert error.code().name == code, error.details()
    info = details(error, error_details_pb2.ErrorInfo)
    assert (info.domain, info.reason) == ("turnkeep", f"ERROR_REASON_{reason}"), error.details()
    if field is not None:
        assert details(error, error_details_pb2.BadRequest).field_violations[0].field == field
