"""The blocking tool worker."""

import contextvars
import threading
from typing import TYPE_CHECKING, Any

import grpc

from turnkeep import v1
from turnkeep.client import _calls, _tracing
from turnkeep.client._connection import Retries
from turnkeep.client._errors import CallError
from turnkeep.client._sync_reader import settled
from turnkeep.client._work import Assignment, Job, is_withdrawn
from turnkeep.functions import error_result, result_of

if TYPE_CHECKING:
    from turnkeep.client._sync import Client


class Worker:
    """Runs the calls of one queue. `Client.worker` makes it."""

    def __init__(self, client: "Client", assignment: Assignment) -> None:
        self._client = client
        self._assignment = assignment
        self._stopped = False
        self._poll: Any = None
        self._running = 0
        self._changed = threading.Condition()  # Reentrant, so a signal handler may call `stop`.

    def run(self) -> None:
        """Serves until `stop`, and returns once the calls that it took are answered."""
        try:
            while self._has_room() and (taken := self._take()) is not None:
                if taken.HasField("call"):
                    with self._changed:
                        work = contextvars.copy_context().run
                        self._client._threads.submit(work, self._serve, Job(taken))
                        self._running += 1
        finally:
            self.stop()
            with self._changed:
                self._changed.wait_for(lambda: not self._running)

    def stop(self) -> None:
        """Takes no more calls. Any thread, or a signal handler, may call it."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        if self._poll is not None:
            self._poll.cancel()

    def _has_room(self) -> bool:
        with self._changed:
            limit = self._assignment.concurrency
            self._changed.wait_for(lambda: self._stopped or self._running < limit)
        return not self._stopped

    def _take(self) -> v1.PollToolCallResponse | None:
        connection = self._client._connection
        retries = Retries(connection)
        while not self._stopped:
            poll = self._client.worker_stub.PollToolCall
            self._poll = poll.future(self._assignment.poll, metadata=connection.metadata)
            if self._stopped:
                self._poll.cancel()
            try:
                taken: v1.PollToolCallResponse = self._poll.result()
            except grpc.FutureCancelledError:
                break
            except grpc.RpcError as failure:
                with self._changed:
                    if not self._stopped:
                        self._changed.wait_for(lambda: self._stopped, retries.delay_after(failure))
            else:
                retries.progressed()
                return taken
        return None

    def _serve(self, job: Job) -> None:
        answered = threading.Event()
        beating = threading.Thread(target=self._beat, args=(job, answered), name="turnkeep-beat")
        beating.start()
        try:
            with _tracing.within(job.trace_context):
                self._answer(job)
        except CallError as error:
            job.give_up(error)
        finally:
            answered.set()
            beating.join()
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _answer(self, job: Job) -> None:
        client = self._client
        client._fill(job.context.session_id, job.call)
        try:
            tool = self._assignment.tool(job.call.name)
            result = result_of(settled(tool.call(job.call.arguments_json, job.context)))
        except BaseException as error:  # On this thread, even `SystemExit` is the tool's own.
            result = error_result(error)
        respond = client.worker_stub.RespondToolCall
        try:
            client.call(respond, job.response(result))
        except CallError as error:
            client.call(respond, job.response(_calls.stand_in(error)))

    def _beat(self, job: Job, answered: threading.Event) -> None:
        client, cancelled = self._client, job.context.cancelled
        while not cancelled.is_set() and not answered.wait(job.interval):
            try:
                beat = client.worker_stub.HeartbeatToolCall
                withdrawn = client.call(beat, job.heartbeat, timeout=job.interval).cancelled
            except CallError as error:
                withdrawn = is_withdrawn(error)
            if withdrawn:
                cancelled.set()
