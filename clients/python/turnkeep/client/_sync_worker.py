"""The blocking tool worker."""

import threading
from functools import partial
from typing import Any

import grpc

from turnkeep import v1
from turnkeep.client import _calls, _tracing
from turnkeep.client._connection import Retries
from turnkeep.client._errors import CallError
from turnkeep.client._sync_link import Link
from turnkeep.client._work import Assignment, Job, is_withdrawn
from turnkeep.functions import error_result, result_of


class Worker:
    """Runs the calls of one queue. `Client.worker` makes it."""

    def __init__(self, link: Link, assignment: Assignment) -> None:
        self._link = link
        self._assignment = assignment
        self._stopped = False
        self._poll: Any = None
        self._running = 0
        self._changed = threading.Condition()  # Reentrant, so a signal handler may call `stop`.
        link.attach(self)

    def run(self) -> None:
        """Serves until `stop`, and returns once the calls that it took are answered."""
        try:
            while self._has_room() and (taken := self._take()) is not None:
                if taken.HasField("call"):
                    with self._changed:
                        self._link.spawn(partial(self._serve, Job(taken)))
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

    def on_client_close(self) -> None:
        self.stop()

    def _is_serving(self) -> bool:
        return not self._stopped

    def _has_room(self) -> bool:
        with self._changed:
            limit = self._assignment.concurrency
            self._changed.wait_for(lambda: self._stopped or self._running < limit)
        return not self._stopped

    def _take(self) -> v1.PollToolCallResponse | None:
        connection = self._link.connection
        retries = Retries(connection, persist=self._is_serving)
        while not self._stopped:
            poll = self._link.worker_stub.PollToolCall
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
        heartbeats = threading.Thread(
            target=self._send_heartbeats, args=(job, answered), name="turnkeep-heartbeat"
        )
        heartbeats.start()
        try:
            with _tracing.within(job.trace_context):
                self._answer(job)
        except CallError as error:
            job.give_up(error)
        finally:
            answered.set()
            heartbeats.join()
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _answer(self, job: Job) -> None:
        link = self._link
        link.fill(job.context.session_id, job.call, self._is_serving)
        if job.was_delayed():
            heartbeat = link.worker_stub.HeartbeatToolCall
            if link.call(heartbeat, job.heartbeat, persist=self._is_serving).cancelled:
                return
        if job.context.cancelled.is_set():
            return
        try:
            tool = self._assignment.tool(job.call.name)
            result = result_of(link.settled(tool.call(job.call.arguments_json, job.context)))
        except BaseException as error:  # On this thread, even `SystemExit` is the tool's own.
            result = error_result(error)
        respond = partial(link.call, link.worker_stub.RespondToolCall, persist=self._is_serving)
        try:
            respond(job.response(result))
        except CallError as error:
            respond(job.response(_calls.stand_in(error)))

    def _send_heartbeats(self, job: Job, answered: threading.Event) -> None:
        link, cancelled = self._link, job.context.cancelled
        while not cancelled.is_set() and not answered.wait(job.interval):
            try:
                heartbeat = link.worker_stub.HeartbeatToolCall
                withdrawn = link.call(heartbeat, job.heartbeat, timeout=job.interval).cancelled
            except CallError as error:
                withdrawn = is_withdrawn(error)
            if withdrawn:
                cancelled.set()
