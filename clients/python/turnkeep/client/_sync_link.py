"""What a blocking client's turns and workers share: its channel, retries, threads and end."""

import contextvars
import inspect
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client import _calls, _requests
from turnkeep.client._connection import Activity, Connection, Persist, Retries
from turnkeep.client._errors import closed
from turnkeep.client._events import large_fields
from turnkeep.client._tool_loop import ToolLoop
from turnkeep.v1.agent_runtime_pb2_grpc import AgentRuntimeServiceStub
from turnkeep.v1.agent_versions_pb2_grpc import AgentServiceStub
from turnkeep.v1.schedules_pb2_grpc import ScheduleServiceStub
from turnkeep.v1.tool_worker_pb2_grpc import ToolWorkerServiceStub

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


class Link:
    def __init__(self, channel: grpc.Channel, connection: Connection) -> None:
        self.connection = connection
        self.stub = AgentRuntimeServiceStub(channel)
        self.agent_stub = AgentServiceStub(channel)
        self.schedule_stub = ScheduleServiceStub(channel)
        self.worker_stub = ToolWorkerServiceStub(channel)
        self.tool_loop = ToolLoop()
        self._threads = ThreadPoolExecutor(_calls.TOOL_THREADS, "turnkeep-tool")
        self._activities: weakref.WeakSet[Activity] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._closed = False

    def call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        *,
        timeout: float | None = None,
        persist: Persist | None = None,
    ) -> Response:
        request = _requests.with_request_id(request)
        retries = Retries(self.connection, timeout, persist)
        while not self._closed:
            try:
                response = method(request, retries.time_left(), self.connection.metadata)
            except grpc.RpcError as failure:
                self._pause(retries.delay_after(failure))
            else:
                retries.progressed()
                return response
        raise closed()

    def read_blob(self, session_id: str, blob_id: str, persist: Persist | None = None) -> bytes:
        request = v1.ReadBlobRequest(session_id=session_id, blob_id=blob_id)
        retries = Retries(self.connection, persist=persist)
        while not self._closed:
            try:
                pieces = self.stub.ReadBlob(request, metadata=self.connection.metadata)
                return b"".join(piece.data for piece in pieces)
            except grpc.RpcError as failure:
                self._pause(retries.delay_after(failure))
        raise closed()

    def fill(self, session_id: str, message: Message, persist: Persist | None = None) -> None:
        """Puts the whole text in place of each preview."""
        for field in list(large_fields(message)):
            field.fill(self.read_blob(session_id, field.blob_id, persist))

    def spawn(self, work: Callable[[], None]) -> None:
        """Runs it on a thread that `close` waits for."""
        self._threads.submit(contextvars.copy_context().run, work)

    def settled(self, value: object) -> object:
        """What the caller's function returned or, if it is async, comes to return."""
        return self.tool_loop.run(value) if inspect.isawaitable(value) else value

    def attach(self, activity: Activity) -> None:
        self.connection.check_process()
        with self._lock:
            self._activities.add(activity)
        if self._closing.is_set():
            activity.on_client_close()

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            activities = list(self._activities)
        for activity in activities:
            activity.on_client_close()
        self._threads.shutdown()
        self.tool_loop.close()
        self._closed = True

    def _pause(self, seconds: float) -> None:
        if self._closing.wait(seconds):
            raise closed()
