"""A client behind a balancer that knows nothing: each attempt goes to any replica."""

import asyncio
import itertools

import grpc
from google.rpc import error_details_pb2

from tests.faults.chaos.evidence import Stream
from tests.support.calls import details

# gRPC itself answers CANCELLED to a call that arrives just as a server closes its port.
RETRIED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class Refused(Exception):
    def __init__(self, method, error):
        has_details = "grpc-status-details-bin" in dict(tuple(error.trailing_metadata() or ()))
        info = details(error, error_details_pb2.ErrorInfo) if has_details else None
        self.reason = info.reason.removeprefix("ERROR_REASON_") if info else error.code().name
        super().__init__(f"{method} gave {self.reason}: {error.details()}")


class Client:
    """It retries as the docs say: with the same request, and from its cursor."""

    def __init__(self, apis, dice, evidence):
        self._apis = apis
        self._dice = dice
        self._evidence = evidence

    async def call(self, method, **fields):
        self._evidence.calls[method] += 1
        attempts = itertools.count()
        while True:
            try:
                return await self._any_replica(method)(**fields)
            except grpc.aio.AioRpcError as error:
                await self._back_off(method, error, next(attempts))

    async def stream(self, method, diary, **fields):
        """Yields the events, across as many calls as it takes, and notes each call's in `diary`."""
        self._evidence.calls[method] += 1
        fields["batch_events"] = is_batched = self._dice.random() < 0.5
        self._evidence.streams["batched" if is_batched else "unbatched"] += 1
        cursor = 0
        for attempt in itertools.count():
            call = self._any_replica(method)(after_sequence=cursor, **fields)
            seen = Stream(cursor)
            try:
                while (response := await call.read()) is not grpc.aio.EOF:
                    events = response.events if is_batched else [response.event]
                    if not seen.events:
                        diary.streams.append(seen)
                    if method == "RunStream":
                        seen.turn_id = seen.turn_id or events[0].turn_id
                        if not cursor and events[0].user_message.tool_call_id:
                            seen.after = events[0].sequence - 1  # It starts at its answer.
                    seen.events += [event.SerializeToString() for event in events]
                    cursor = response.cursor
                    for event in events:
                        yield event
                return
            except grpc.aio.AioRpcError as error:
                await self._back_off(method, error, attempt)
            finally:
                call.cancel()

    async def feed(self, **fields):
        """Yields the responses of `WatchFeed`, across as many calls as it takes."""
        for attempt in itertools.count():
            call = self._any_replica("WatchFeed")(**fields)
            try:
                while (response := await call.read()) is not grpc.aio.EOF:
                    fields["cursor"] = response.cursor
                    yield response
                raise AssertionError("the feed ended")
            except grpc.aio.AioRpcError as error:
                await self._back_off("WatchFeed", error, attempt)
            finally:
                call.cancel()

    def _any_replica(self, method):
        return getattr(self._dice.choice(self._apis), method)

    async def _back_off(self, method, error, attempt):
        if error.code() not in RETRIED:
            raise Refused(method, error) from None
        self._evidence.retries += 1
        await asyncio.sleep(min(0.02 * (attempt + 1), 0.5))
