"""Reads a session's log for a page: where its answers begin, and its latest messages."""

from collections import deque
from collections.abc import AsyncIterator

from turnkeep import v1
from turnkeep_server.api.http.chats.narration import Happening, Narrator, Opened
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.reads import whole
from turnkeep_server.base.limits import MIB

# Of events, and as much again of texts that are blobs. The page posts it all back each time.
HISTORY_BYTES = 4 * MIB


class History:
    def __init__(self, gateway: Gateway) -> None:
        self.openings: list[Opened] = []
        self._gateway = gateway
        self._unfinished: dict[str, Opened] = {}  # By turn, in the order in which they run.
        self._events: deque[v1.Event] = deque()
        self._event_bytes = self._blob_bytes = 0

    @classmethod
    async def read(cls, gateway: Gateway, session_id: str, through: int) -> "History":
        history, cursor = cls(gateway), 0
        while cursor < through:
            request = v1.ListEventsRequest(session_id=session_id, after_sequence=cursor)
            for event in (await gateway.call(request)).events:
                if (cursor := event.sequence) <= through:
                    history._add(event)
        return history

    @property
    def current(self) -> Opened | None:
        """The answer that is being written, or else the last."""
        return next(iter(self._unfinished.values()), self.openings[-1] if self.openings else None)

    async def happenings(self) -> AsyncIterator[Happening]:
        """Turn by turn, although a queued message is logged amid the answer before it."""
        openings = {each.sequence: each for each in self.openings}
        turns: dict[str, list[v1.Event]] = {}
        for event in self._events:
            if event.sequence in openings or event.HasField("message_imported"):
                turns.setdefault(event.turn_id, [])
            if event.turn_id in turns:
                turns[event.turn_id].append(event)
        for events in turns.values():
            narrator = Narrator(self._read_text, has_deltas=False)
            for event in events:
                async for happening in narrator.tell(event):
                    yield happening
                if event.sequence in openings:
                    yield openings[event.sequence]

    def _add(self, event: v1.Event) -> None:
        message, turn_id = event.user_message, event.turn_id
        steers = turn_id in self._unfinished and not message.tool_call_id
        is_due = event.HasField("user_message") and not (steers or message.HasField("start_time"))
        if is_due or event.HasField("turn_queued"):
            self.openings.append(opened := Opened(turn_id, event.sequence))
            self._unfinished[turn_id] = opened
        elif event.HasField("turn_finished"):
            self._unfinished.pop(turn_id, None)
        self._events.append(event)
        self._event_bytes += event.ByteSize()
        while self._event_bytes > HISTORY_BYTES:
            self._event_bytes -= self._events.popleft().ByteSize()

    async def _read_text(self, session_id: str, shown: str, blob_id: str) -> str:
        if not blob_id or self._blob_bytes > HISTORY_BYTES:
            return shown
        text = await whole(self._gateway, session_id, shown, blob_id)
        self._blob_bytes += len(text)
        return text if self._blob_bytes <= HISTORY_BYTES else shown
