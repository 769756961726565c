"""Makes one unbroken stream of events out of any number of connections. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message

from turnkeep import v1

DELTAS = ("delta", "tool_call_delta")  # A rejoined stream sends these again.


def events_in(response: v1.RunStreamResponse | v1.WatchResponse) -> Sequence[v1.Event]:
    """An older server ignores `batch_events`, and sends each event alone."""
    return response.events or [response.event]


class Position:
    """How far a reader has come: its cursor in the log, and its offsets in the open drafts."""

    def __init__(self, request: v1.RunStreamRequest | v1.WatchRequest) -> None:
        self.request = request  # Its `after_sequence` moves on, so sending it again rejoins.
        self.session_id = request.session_id
        self.turn_id = ""
        self.finished = False  # Only a turn's stream finishes.
        self._offsets: dict[str, dict[tuple[str, int], int]] = {}  # By message, then by part.

    def advance(self, event: v1.Event) -> list[v1.Event]:
        """The events to hand over for this one. Over a message, deltas add up to its text."""
        kind = event.WhichOneof("kind")
        if kind in DELTAS:
            return [event] if self._trim(getattr(event, kind)) else []
        self.session_id = event.session_id or self.session_id
        self.turn_id = event.turn_id or self.turn_id
        self.request.after_sequence = max(self.request.after_sequence, event.sequence)
        if kind is None or kind == "heartbeat":
            return []
        events = [event]
        if kind == "assistant_message" and not self.request.skip_deltas:
            events[:0] = self._missed(event)
        if kind in ("assistant_message", "draft_discarded"):
            self._offsets.pop(getattr(event, kind).message_id, None)
        if kind == "turn_finished":
            self.finished = isinstance(self.request, v1.RunStreamRequest)
        return events

    def _trim(self, delta: v1.Delta | v1.ToolCallDelta) -> bool:
        """Cuts what was handed over before a rejoin. False if nothing is left."""
        offsets = self._offsets.setdefault(delta.message_id, {})
        if isinstance(delta, v1.Delta):
            part: tuple[str, int] = ("text", delta.channel)
            opens_call = False
        else:
            part = ("arguments", delta.index)
            opens_call = part not in offsets  # That is news even with no arguments yet.
        seen = offsets.get(part, 0)
        data = getattr(delta, part[0]).encode()
        end = delta.offset + len(data)
        if seen < delta.offset or (end <= seen and not opens_call):
            return False
        if delta.offset < seen:
            setattr(delta, part[0], data[seen - delta.offset :].decode())
            delta.offset = seen
        offsets[part] = end
        return True

    def _missed(self, event: v1.Event) -> Iterator[v1.Event]:
        message = event.assistant_message
        for channel, text in (
            (v1.DELTA_CHANNEL_REASONING, message.reasoning),
            (v1.DELTA_CHANNEL_TEXT, message.text),
        ):
            delta = v1.Delta(message_id=message.message_id, channel=channel, text=text)
            if self._trim(delta):
                yield v1.Event(
                    session_id=event.session_id, turn_id=event.turn_id, time=event.time, delta=delta
                )


def standing_of(turn: v1.AgentResult) -> v1.Event:
    """Stands in for a turn's events so far, for a reader that joins it after them."""
    return v1.Event(
        session_id=turn.session_id,
        turn_id=turn.turn_id,
        sequence=turn.last_sequence,
        state_changed=v1.StateChanged(state=turn.state),
    )


@dataclass(frozen=True)
class LargeField:
    """A field that shows only a preview, because its text is in a blob."""

    message: Message
    name: str
    blob_id: str

    def fill(self, data: bytes) -> None:
        fields = self.message.DESCRIPTOR.fields_by_name
        target = self.name if self.name in fields else f"{self.name}_json"
        setattr(self.message, target, data.decode())
        self.message.ClearField(f"{self.name}_blob_id")


def large_fields(message: Message) -> Iterator[LargeField]:
    for field, value in message.ListFields():
        if field.message_type is None:
            name = field.name.removesuffix("_blob_id")
            fields = message.DESCRIPTOR.fields_by_name
            if name != field.name and (name in fields or f"{name}_json" in fields):
                yield LargeField(message, name, value)
        elif field.message_type.file.package == "turnkeep.v1":
            for inner in value if field.is_repeated else [value]:
                if isinstance(inner, Message):  # Iterating over a map gives its keys.
                    yield from large_fields(inner)
