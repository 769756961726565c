"""A reader's place in a session. With no queue, a slow one slows nobody and costs no memory."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from itertools import islice

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, session_not_found
from turnkeep_server.base.limits import DELTA_BYTES, KIB
from turnkeep_server.core.log.records import parse_record, set_time
from turnkeep_server.core.log.state import Phase, SessionState, child_turn_id
from turnkeep_server.engine.resident.draft import FIRST_CALL, REASONING, TEXT
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Record

# Small, since a stalled reader keeps its page.
STREAM_PAGE_EVENTS = 256
STREAM_PAGE_BYTES = 64 * KIB

Send = Callable[[v1.Event], Awaitable[None]]


def check_cursor(session: SessionState, after: int) -> None:
    if after > session.sequence:
        text = f"is {after}, but the session's log ends at {session.sequence}"
        raise Refusal(v1.ERROR_REASON_CURSOR_OUT_OF_RANGE, text, field="after_sequence")


async def events_after(
    store: Store,
    live: LiveTree,
    session_id: str,
    after: int,
    limit: int = STREAM_PAGE_EVENTS,
    max_bytes: int = STREAM_PAGE_BYTES,
) -> list[v1.Event]:
    """Some of the stored events that follow `after`: at least one, and at most `limit`."""
    recent = live.recent.get(session_id)
    if recent and (start := after + 1 - recent[0].sequence) >= 0:
        return list(islice(recent, start, start + limit))
    return await stored_events(store, session_id, after, limit, max_bytes)


async def stored_events(
    store: Store,
    session_id: str,
    after: int,
    limit: int,
    max_bytes: int,
    *,
    with_configs: bool = False,
) -> list[v1.Event]:
    page = await store.records(session_id, after, limit, max_bytes)
    if not page:
        raise session_not_found()
    records = (parse_record(data, session_id, n) for n, data in enumerate(page, after + 1))
    return [_with_requested_config(each) if with_configs else each.event for each in records]


def _with_requested_config(record: Record) -> v1.Event:
    if record.HasField("origin") or record.admission.HasField("config"):
        requested = record.origin if record.HasField("origin") else record.admission
        record.event.requested_config.SetInParent()
        record.event.requested_config.MergeFrom(requested.config)
    return record.event


class Cursor:
    """A place in one session: a sequence in its log, and byte offsets in its draft."""

    def __init__(
        self,
        store: Store,
        live: LiveTree,
        session_id: str,
        after: int,
        *,
        live_after: int,
        deltas: bool,
        turn_id: str = "",
    ) -> None:
        """Replies stored up to `live_after` are history, and come with no deltas."""
        self._store = store
        self._live = live
        self._folded = live.tree.sessions[session_id]
        self._session_id = session_id
        self._live_after = live_after
        self._deltas = deltas
        self._turn_id = turn_id
        self._span = self._folded.ledger.turns[turn_id] if turn_id else None
        self._message_id = ""
        self._offsets = defaultdict[int, int](int)
        self._sequence = after
        self._news: int | None = -1  # The tree's count for this session, when all had been sent.
        self._children: dict[str, Cursor] = {}  # By the call that each answers.
        turn = self._folded.state.active
        if turn is not None and turn.calls and turn_id in ("", turn.id):
            for call in turn.calls_in(Phase.DELEGATED):
                self._follow_child(call, live.tree.session(call.child_session_id).sequence)

    def has_news(self) -> bool:
        return self._news != self._live.news.get(self._session_id)

    async def send_available(self, send: Send) -> bool:
        """Sends all that there is, and returns whether there was any.

        Nothing is awaited between finding no more and returning.
        """
        was_any = False
        while True:
            end = (self._span and self._span.last) or self._folded.state.sequence
            if self._sequence < end:
                await self._send_page(end, send)
            elif next_delta := self._next_delta():
                await send(next_delta)
            elif not (self._children and await self._send_children(send)):
                self._news = self._live.news.get(self._session_id)
                return was_any
            was_any = True

    async def _send_page(self, end: int, send: Send) -> None:
        limit = min(end - self._sequence, STREAM_PAGE_EVENTS)
        for event in await events_after(
            self._store, self._live, self._session_id, self._sequence, limit
        ):
            self._sequence = event.sequence
            if self._turn_id not in ("", event.turn_id):
                continue
            match event.WhichOneof("kind"):
                case "assistant_message" if self._deltas and event.sequence > self._live_after:
                    await self._send_rest_of(event, send)
                case "tool_started" if event.sequence > self._live_after:
                    if event.tool_started.call.child_session_id:
                        self._follow_child(event.tool_started.call, 0)
                case "tool_finished" if event.tool_finished.result.tool_call_id in self._children:
                    await self._send_child(event.tool_finished.result.tool_call_id, send)
                    del self._children[event.tool_finished.result.tool_call_id]
            await send(event)

    def _follow_child(self, call: v1.ToolCall, after: int) -> None:
        child = self._live.tree.sessions.get(call.child_session_id)
        turn_id = child_turn_id(call.id)
        if child is not None:
            start = max(after, child.ledger.turns[turn_id].first - 1)
            self._children[call.id] = Cursor(
                self._store,
                self._live,
                call.child_session_id,
                start,
                live_after=start,
                deltas=self._deltas,
                turn_id=turn_id,
            )

    async def _send_children(self, send: Send) -> bool:
        was_any = False
        for call_id, child in self._children.items():
            if child.has_news():
                was_any |= await self._send_child(call_id, send)
        return was_any

    async def _send_child(self, call_id: str, send: Send) -> bool:
        async def wrap(event: v1.Event) -> None:
            await send(
                v1.Event(
                    session_id=self._session_id,
                    turn_id=self._folded.ledger.calls[call_id].turn_id,
                    time=event.time,
                    child_event=v1.ChildEvent(tool_call_id=call_id, event=event),
                )
            )

        return await self._children[call_id].send_available(wrap)

    def _next_delta(self) -> v1.Event | None:
        draft = self._live.drafts.get(self._session_id)
        if not self._deltas or draft is None or draft.frozen:
            return None
        if self._turn_id not in ("", draft.turn_id):
            return None
        offsets = self._offsets_in(draft.message_id)
        for channel, text in draft.channels.items():
            if (offset := offsets[channel]) >= len(text):
                continue
            if channel >= FIRST_CALL:
                return self._call_delta(draft.turn_id, channel, text)
            return self._delta(draft.turn_id, channel, text[offset : offset + DELTA_BYTES])
        return None

    def _call_delta(self, turn_id: str, channel: int, written: bytearray) -> v1.Event:
        event = v1.Event(session_id=self._session_id, turn_id=turn_id)
        delta, begin = event.tool_call_delta, written.index(b"\n") + 1
        start = max(begin, self._offsets[channel])
        delta.message_id, delta.index = self._message_id, channel - FIRST_CALL
        delta.name, delta.offset = written[: begin - 1].decode(), start - begin
        delta.arguments = text = written[start : start + DELTA_BYTES].decode(errors="ignore")
        self._offsets[channel] = start + len(text.encode())
        set_time(event.time, self._store.now())
        return event

    async def _send_rest_of(self, event: v1.Event, send: Send) -> None:
        """The deltas of a stored reply that this reader has not had from its draft."""
        reply = event.assistant_message
        offsets = self._offsets_in(reply.message_id)
        for channel, shown, blob_id in (
            (REASONING, reply.reasoning, reply.reasoning_blob_id),
            (TEXT, reply.text, reply.text_blob_id),
        ):
            text = shown.encode()
            while True:
                start = offsets[channel]
                piece: bytes | None = text[start : start + DELTA_BYTES]
                if blob_id:
                    piece = await self._store.blob(self._session_id, blob_id, start, DELTA_BYTES)
                if not piece:
                    break
                await send(self._delta(event.turn_id, channel, piece))

    def _offsets_in(self, message_id: str) -> dict[int, int]:
        if message_id != self._message_id:
            self._message_id = message_id
            self._offsets.clear()
        return self._offsets

    def _delta(self, turn_id: str, channel: int, piece: bytes | bytearray) -> v1.Event:
        """Moves the offset past the piece. A last character that is cut starts the next one."""
        event = v1.Event(session_id=self._session_id, turn_id=turn_id)
        delta = event.delta
        delta.message_id, delta.channel = self._message_id, v1.DeltaChannel.ValueType(channel)
        delta.offset = self._offsets[channel]
        delta.text = text = piece.decode(errors="ignore")
        self._offsets[channel] += len(text.encode())
        set_time(event.time, self._store.now())
        return event
