"""The asyncio tool worker."""

import asyncio
from functools import partial

from turnkeep.client import _calls, _tracing
from turnkeep.client._async_link import AsyncLink, is_cancelling
from turnkeep.client._errors import CallError
from turnkeep.client._work import Assignment, Job, is_withdrawn
from turnkeep.functions import error_result, result_of


class AsyncWorker:
    """Runs the calls of one queue. `AsyncClient.worker` makes it."""

    def __init__(self, link: AsyncLink, assignment: Assignment) -> None:
        self._link = link
        self._assignment = assignment
        self._stopped = False
        self._polling: asyncio.Task[None] | None = None
        self._jobs: dict[asyncio.Task[None], Job] = {}
        # Async tools under way, by token. Anything else runs on, and its result is worth sending.
        self._cancellable: dict[str, asyncio.Task[None]] = {}
        link.attach(self)

    async def run(self) -> None:
        """Serves until `stop`, and returns once the calls that it took are answered.

        Cancelling it also cancels those calls.
        """
        self._polling = asyncio.create_task(self._poll())
        try:
            await asyncio.wait([self._polling])
            await self._drained()
        except asyncio.CancelledError:
            self.stop()
            for job in self._jobs.values():
                self._cancel(job)
            await asyncio.wait([self._polling, *self._jobs])
            raise
        if not self._polling.cancelled():
            self._polling.result()

    def stop(self) -> None:
        """Takes no more calls."""
        self._stopped = True
        if self._polling:
            self._polling.cancel()

    def on_client_close(self) -> None:
        self.stop()

    def _is_serving(self) -> bool:
        return not self._stopped

    async def _drained(self) -> None:
        if self._jobs:
            await asyncio.wait(self._jobs)

    async def _poll(self) -> None:
        link, assignment = self._link, self._assignment
        while not self._stopped:
            if len(self._jobs) >= assignment.concurrency:
                await asyncio.wait(self._jobs, return_when=asyncio.FIRST_COMPLETED)
                continue
            poll = link.worker_stub.PollToolCall
            taken = await link.call(poll, assignment.poll, persist=self._is_serving)
            if taken.HasField("call"):
                job = Job(taken)
                task = asyncio.create_task(self._serve(job))
                self._jobs[task] = job
                task.add_done_callback(self._jobs.pop)
                link.keep(task)

    async def _serve(self, job: Job) -> None:
        heartbeats = asyncio.create_task(self._send_heartbeats(job))
        try:
            with _tracing.within(job.trace_context):
                await self._answer(job)
        except CallError as error:
            job.give_up(error)
        finally:
            heartbeats.cancel()
            await asyncio.wait([heartbeats])

    async def _answer(self, job: Job) -> None:
        link = self._link
        await link.fill(job.context.session_id, job.call, self._is_serving)
        if job.was_delayed():
            heartbeat = link.worker_stub.HeartbeatToolCall
            if (await link.call(heartbeat, job.heartbeat, persist=self._is_serving)).cancelled:
                return
        if job.context.cancelled.is_set():
            return
        try:
            tool = self._assignment.tool(job.call.name)
            if tool.is_async and (task := asyncio.current_task()):
                self._cancellable[job.heartbeat.token] = task
            run = partial(tool.call, job.call.arguments_json)
            result = result_of(await link.settle(run, job.context, tool.is_async))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_cancelling():
                raise
            result = error_result(error)
        finally:
            self._cancellable.pop(job.heartbeat.token, None)
        respond = partial(link.call, link.worker_stub.RespondToolCall, persist=self._is_serving)
        try:
            await respond(job.response(result))
        except CallError as error:
            await respond(job.response(_calls.stand_in(error)))

    async def _send_heartbeats(self, job: Job) -> None:
        link = self._link
        while not job.context.cancelled.is_set():
            await asyncio.sleep(job.interval)
            try:
                heartbeat = link.worker_stub.HeartbeatToolCall
                withdrawn = (
                    await link.call(heartbeat, job.heartbeat, timeout=job.interval)
                ).cancelled
            except CallError as error:
                withdrawn = is_withdrawn(error)
            if withdrawn:
                self._cancel(job)

    def _cancel(self, job: Job) -> None:
        job.context.cancelled.set()
        if task := self._cancellable.get(job.heartbeat.token):
            task.cancel()
