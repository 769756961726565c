"""Picks the answer's text out of a turn's events. No I/O."""

from collections.abc import Callable

from turnkeep import v1
from turnkeep.client._errors import DraftDiscarded, unless_failed

BETWEEN_REPLIES = "\n\n"


class AnswerText:
    """What it has given out, less what was taken back, is always the start of the turn's text."""

    def __init__(self) -> None:
        self._separator = ""  # Goes before the next text, and counts as part of that draft.
        self._follows_text = False
        self._shown: list[str] = []  # Of the reply that is being written.
        self._to_repeat = ""  # What was shown of a discarded draft, and has not come again yet.
        self._diverged = False

    def take(self, event: v1.Event, on_discard: Callable[[int], object] | None) -> str:
        """The text to show for this event, if any."""
        text = ""
        match event.WhichOneof("kind"):
            case "delta" if event.delta.channel == v1.DELTA_CHANNEL_TEXT:
                text = self._new_part(self._separator + event.delta.text)
                self._separator = ""
            case "draft_discarded":
                self._discard(on_discard)
            # After a partial reply the turn ends, and its failure would be the better thing to say.
            case "assistant_message" if not event.assistant_message.partial:
                self._end_reply()
            case "turn_finished":
                unless_failed(event.turn_finished.result)
                self._end_reply()
        if self._diverged:
            raise DraftDiscarded(event.session_id, event.turn_id)
        return text

    def _new_part(self, text: str) -> str:
        if self._to_repeat:
            overlap = min(len(text), len(self._to_repeat))
            self._diverged |= text[:overlap] != self._to_repeat[:overlap]
            text, self._to_repeat = text[overlap:], self._to_repeat[overlap:]
        if text:
            self._shown.append(text)
        return text

    def _discard(self, on_discard: Callable[[int], object] | None) -> None:
        self._to_repeat = "".join(self._shown)
        if on_discard and self._to_repeat:
            on_discard(len(self._to_repeat))
            self._shown, self._to_repeat = [], ""
        self._separator = BETWEEN_REPLIES if self._follows_text else ""

    def _end_reply(self) -> None:
        self._diverged |= bool(self._to_repeat)
        self._follows_text |= bool(self._shown)
        self._shown = []
        self._separator = BETWEEN_REPLIES if self._follows_text else ""
