"""Sends one webhook's deliveries. Each webhook has its own sender, so none waits for another."""

import asyncio
import contextlib
import math
import random
import time
from typing import TYPE_CHECKING

import msgspec
import structlog
from google.protobuf.json_format import MessageToDict

from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.limits import SECOND
from turnkeep_server.core.log.records import parse_record
from turnkeep_server.delivery.receiver import Failure, Receiver
from turnkeep_server.delivery.retries import retry_time
from turnkeep_server.delivery.waiting import nap, outlasting_failure
from turnkeep_server.store.outbox.rows import Attempt, Report
from turnkeep_server.store.store import Store

if TYPE_CHECKING:
    from turnkeep_server.telemetry.metrics import Metrics

log = structlog.get_logger()

# After this many failures in a row the receiver counts as down. Attempts then start only once a
# second, so that a long backlog costs neither side much.
DOWN_AFTER_FAILURES = 32
WHILE_DOWN_SECONDS = 1.0
FAREWELL_SECONDS = 2.0  # For attempts under way when the server stops.
WARNING_SECONDS = 60.0


class Sender:
    def __init__(
        self,
        receiver: Receiver,
        store: Store,
        lease_seconds: float,
        metrics: "Metrics | None",
    ) -> None:
        self._receiver = receiver
        self._store = store
        self._lease_seconds = lease_seconds
        self._lease = round(lease_seconds * SECOND)
        self._metrics = metrics
        self._rung = asyncio.Event()
        self._under_way: dict[asyncio.Task[None], Attempt] = {}
        self._reports: list[Report] = []  # That the store has yet to hear.
        self._failures_in_a_row = 0
        self._is_stopping = False
        self._next_claim = self._next_renewal = self._next_warning = -math.inf

    def ring(self) -> None:
        self._rung.set()

    def stop(self) -> None:
        """Makes `run` return."""
        self._is_stopping = True
        self.ring()

    async def run(self) -> None:
        try:
            while not self._is_stopping:
                async with outlasting_failure("could not send webhooks"):
                    await self._round()
            await self._wind_down()
        finally:
            for task in self._under_way:
                task.cancel()
            await self._receiver.close()

    async def _round(self) -> None:
        """Tells the store what is new, starts what is due, and waits for more of either."""
        was_rung, renewals = self._rung.is_set(), self._renewals()
        self._rung.clear()
        room = self._room()
        if self._reports or renewals or (room and (was_rung or await self._seconds_to_due() <= 0)):
            await self._exchange(renewals, room)
        # Only a look shows what a replica that died has left, so no wait outlasts a lease.
        waits = [self._lease_seconds]
        if self._under_way:
            waits.append(self._next_renewal - time.monotonic())
        if (held_back := self._next_claim - time.monotonic()) > 0:
            waits.append(held_back)
        elif self._room() and not self._rung.is_set():
            waits.append(await self._seconds_to_due())
        await nap(self._rung, min(waits))

    def _room(self) -> int:
        if time.monotonic() < self._next_claim:
            return 0
        return self._receiver.settings.max_concurrent - len(self._under_way)

    def _renewals(self) -> list[Report]:
        if self._under_way and time.monotonic() < self._next_renewal:
            return []
        self._next_renewal = time.monotonic() + self._lease_seconds / 3
        until = self._store.now() + self._lease
        return [Report(each.id, each.number, None, until) for each in self._under_way.values()]

    async def _seconds_to_due(self) -> float:
        wake_time = await self._store.outbox.deliveries.next_wake_time(self._receiver.name)
        return math.inf if wake_time is None else (wake_time - self._store.now()) / SECOND

    async def _exchange(self, renewals: list[Report], room: int) -> None:
        reports = self._reports.copy()
        attempts = await self._store.outbox.writes.exchange(
            self._receiver.name, renewals + reports, room, self._lease
        )
        del self._reports[: len(reports)]
        if attempts and self._failures_in_a_row >= DOWN_AFTER_FAILURES:
            self._next_claim = time.monotonic() + WHILE_DOWN_SECONDS
        for attempt in attempts:
            task = asyncio.create_task(self._attempt(attempt))
            self._under_way[task] = attempt
            task.add_done_callback(self._attempt_ended)

    def _attempt_ended(self, task: asyncio.Task[None]) -> None:
        del self._under_way[task]
        self.ring()

    async def _attempt(self, attempt: Attempt) -> None:
        try:
            failure = await self._receiver.post(attempt.id, await self._body(attempt))
        except Refusal:
            failure = Failure("the event could not be read from the store")
        except Exception:
            log.exception("could not send a webhook", delivery_id=attempt.id)
            failure = Failure("a fault in the server; its log has the details")
        now, report = self._store.now(), Report(attempt.id, attempt.number)
        if failure is None:
            self._failures_in_a_row, self._next_claim = 0, -math.inf
        else:
            retry_for = self._receiver.settings.retry_for
            wake_time = retry_time(attempt, failure, retry_for, now, random.random())
            report = Report(attempt.id, attempt.number, failure.cause, wake_time)
            self._failures_in_a_row += 1
            self._warn(report)
        self._reports.append(report)
        if self._metrics is not None:
            outcome = "delivered" if not failure else "retried" if report.wake_time else "failed"
            age = (now - attempt.time) / SECOND
            self._metrics.webhook_attempted(self._receiver.name, outcome, age)

    async def _body(self, attempt: Attempt) -> bytes:
        """What was said is read for each attempt, so that a release takes it out of the next."""
        if not self._receiver.settings.include_content:
            return attempt.body.encode()
        body, session_id, sequence = attempt.body, attempt.session_id, attempt.sequence
        whole = msgspec.json.decode(body)
        for data in await self._store.records(session_id, sequence - 1, 1, 0):
            event = parse_record(data, session_id, sequence).event
            whole["data"]["event"] = MessageToDict(event, preserving_proto_field_name=True)
        return msgspec.json.encode(whole)

    def _warn(self, report: Report) -> None:
        about = {"webhook": self._receiver.name, "delivery_id": report.id, "why": report.error}
        if report.wake_time is None:
            log.warning("gave up on a delivery, and kept it for RetryDelivery", **about)
        elif time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARNING_SECONDS
            log.warning("a webhook is failing, and will be retried", **about)

    async def _wind_down(self) -> None:
        """Records what it can, so that a deploy seldom sends anything twice or holds it up."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=FAREWELL_SECONDS)
        for task, attempt in self._under_way.items():
            if task.cancel():
                cause = "the server stopped before it had an answer"
                self._reports.append(Report(attempt.id, attempt.number, cause, self._store.now()))
        if self._reports:
            with contextlib.suppress(Refusal):
                await self._exchange([], 0)
