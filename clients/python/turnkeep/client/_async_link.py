"""What an asyncio client's turns and workers share: its channel, retries, tasks and end."""

import asyncio
import contextvars
import inspect
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client import _calls, _requests
from turnkeep.client._connection import Activity, Connection, Persist, Retries
from turnkeep.client._errors import closed
from turnkeep.client._events import large_fields
from turnkeep.v1.agent_runtime_pb2_grpc import AgentRuntimeServiceStub
from turnkeep.v1.agent_versions_pb2_grpc import AgentServiceStub
from turnkeep.v1.schedules_pb2_grpc import ScheduleServiceStub
from turnkeep.v1.tool_worker_pb2_grpc import ToolWorkerServiceStub

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


class AsyncLink:
    def __init__(self, channel: grpc.aio.Channel, connection: Connection) -> None:
        self.connection = connection
        self.stub = AgentRuntimeServiceStub(channel)
        self.agent_stub = AgentServiceStub(channel)
        self.schedule_stub = ScheduleServiceStub(channel)
        self.worker_stub = ToolWorkerServiceStub(channel)
        self._threads = ThreadPoolExecutor(_calls.TOOL_THREADS, "turnkeep-tool")
        self._tasks: set[asyncio.Future[Any]] = set()
        self._activities: weakref.WeakSet[Activity] = weakref.WeakSet()
        self._closing = asyncio.Event()
        self._closed = False

    async def call(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        *,
        timeout: float | None = None,
        persist: Persist | None = None,
    ) -> Response:
        request = _requests.with_request_id(request)
        retries = Retries(self.connection, timeout, persist)
        while not self._closed:
            metadata = await self.connection.async_metadata()
            if self._closed:
                break
            try:
                response = await method(request, timeout=retries.time_left(), metadata=metadata)
            except grpc.RpcError as failure:
                await self._pause(retries.delay_after(failure))
            except asyncio.CancelledError:  # Also how grpc.aio says that its channel was closed.
                if is_cancelling() or not self._closed:
                    raise
            else:
                retries.progressed()
                return response
        raise closed()

    async def read_blob(
        self, session_id: str, blob_id: str, persist: Persist | None = None
    ) -> bytes:
        request = v1.ReadBlobRequest(session_id=session_id, blob_id=blob_id)
        retries = Retries(self.connection, persist=persist)
        while not self._closed:
            metadata = await self.connection.async_metadata()
            if self._closed:
                break
            try:
                pieces = self.stub.ReadBlob(request, metadata=metadata)
                return b"".join([piece.data async for piece in pieces])
            except grpc.RpcError as failure:
                await self._pause(retries.delay_after(failure))
        raise closed()

    async def fill(self, session_id: str, message: Message, persist: Persist | None = None) -> None:
        """Puts the whole text in place of each preview."""
        for field in list(large_fields(message)):
            field.fill(await self.read_blob(session_id, field.blob_id, persist))

    def keep(self, task: "asyncio.Future[Any]") -> "asyncio.Future[Any]":
        """Makes `close` wait for it."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def settle(self, function: Callable[[Any], object], given: object, is_async: bool) -> Any:
        """Calls the caller's function, on a thread unless it is async."""
        if is_async:
            value = function(given)
        else:
            running = self._threads.submit(contextvars.copy_context().run, function, given)
            # A thread cannot be cancelled, so `close` is left something to wait for.
            value = await asyncio.shield(self.keep(asyncio.wrap_future(running)))
        return await value if inspect.isawaitable(value) else value

    def attach(self, activity: Activity) -> None:
        self.connection.check_process()
        self._activities.add(activity)
        if self._closing.is_set():
            activity.on_client_close()

    async def close(self) -> None:
        self._closing.set()
        for activity in list(self._activities):
            activity.on_client_close()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._threads.shutdown()
        finally:
            self._closed = True

    async def _pause(self, seconds: float) -> None:
        await wait_for(self._closing, seconds)
        if self._closing.is_set():
            raise closed()


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
