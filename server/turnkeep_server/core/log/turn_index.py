"""What the index of turns, which serves `ListTurns`, learns from a root session's records."""

from collections.abc import Mapping
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.core.log.ledger import Span
from turnkeep_server.core.log.records import micros, set_time

CAUSE_CHARACTERS = 1000  # Of an error's message, or an interrupt's reason.
UNFINISHED = 0  # The stored state of a turn that has not ended. Its session's row has the real one.


@dataclass(slots=True)
class TurnEntry:
    """A turn's row or, with no `opening`, a change to it, in which None leaves a column alone."""

    sequence: int  # Of its first message.
    create_time: int | None = None
    opening: bytes | None = None  # The part of its `TurnSummary` that is known from the first.
    start_time: int | None = None
    state: int | None = None
    reason: int | None = None  # Of its error; 0 if it has none.
    ending: bytes | None = None  # The part that is known once it has ended.
    retried_by: str | None = None


class TurnEntries:
    """Gathers entries from events: those of one commit, or of a whole log."""

    def __init__(self, earlier: Mapping[str, Span]) -> None:
        self._earlier = earlier
        self._entries: dict[str, TurnEntry] = {}

    def all(self) -> list[TurnEntry]:
        return list(self._entries.values())

    def read(self, event: v1.Event) -> None:
        match event.WhichOneof("kind"):
            case "user_message" if event.turn_id not in self._earlier:
                if event.turn_id not in self._entries:  # Or else the message steers that turn.
                    self._open(event)
            case "turn_started" if entry := self._entry(event.turn_id):
                entry.start_time = micros(event.time)
            case "turn_finished" if entry := self._entry(event.turn_id):
                result = event.turn_finished.result
                entry.state, entry.reason = result.state, result.error.reason
                entry.ending = _ending(event).SerializeToString()
            case "config_changed" if not event.turn_id:
                # This closes a fork's copy of its source's turns, which only the source lists.
                self._entries.clear()

    def _open(self, event: v1.Event) -> None:
        message = event.user_message
        opening = v1.TurnSummary(
            turn_id=event.turn_id,
            priority=message.priority,
            retry_of_turn_id=message.retry_of_turn_id,
            origin=message.origin,
            due_time=message.start_time if message.HasField("start_time") else None,
        )
        self._entries[event.turn_id] = TurnEntry(
            event.sequence,
            micros(event.time),
            opening.SerializeToString(),
            state=UNFINISHED,
            reason=0,
        )
        if retried := self._entry(message.retry_of_turn_id):
            retried.retried_by = event.turn_id

    def _entry(self, turn_id: str) -> TurnEntry | None:
        if turn_id not in self._entries and (span := self._earlier.get(turn_id)):
            self._entries[turn_id] = TurnEntry(span.first)
        return self._entries.get(turn_id)


def _ending(event: v1.Event) -> v1.TurnSummary:
    result, most = event.turn_finished.result, CAUSE_CHARACTERS
    ending = v1.TurnSummary(usage=result.usage, interrupt_reason=result.interrupt_reason[:most])
    if result.HasField("error"):
        ending.error.CopyFrom(result.error)
        ending.error.message = result.error.message[:most]
    set_time(ending.end_time, micros(event.time))
    return ending
