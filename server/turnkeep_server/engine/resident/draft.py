"""A reply while it is being written. It is never stored; readers keep an offset into it."""

from collections.abc import Callable

from turnkeep import v1
from turnkeep_server.base.merging import merger

TEXT, REASONING = v1.DELTA_CHANNEL_TEXT, v1.DELTA_CHANNEL_REASONING
# From here on, a channel for each call of the reply: its name, a newline, and its arguments.
FIRST_CALL = 100


class LiveDraft:
    def __init__(self, message_id: str, turn_id: str, wake_readers: Callable[[], None]) -> None:
        self.message_id = message_id
        self.turn_id = turn_id
        self.channels: dict[int, bytearray] = {REASONING: bytearray(), TEXT: bytearray()}
        # While it is being stored as a partial reply, readers must not be shown any more of it.
        self.frozen = False
        self._wake_readers = wake_readers

    @property
    def is_empty(self) -> bool:
        return not any(self.channels.values())

    def add(self, channel: int, text: str) -> None:
        self.channels.setdefault(channel, bytearray()).extend(text.encode())
        self._wake_readers()

    def add_token(self, channel: int, text: str) -> None:
        """For text that nothing has merged yet. On a busy server, readers hear of it in turn."""
        if not self.is_empty and merger().is_busy():
            self.channels[channel] += text.encode()
            merger().hold(self._wake_readers, lambda: True)
        else:
            self.add(channel, text)

    def freeze(self) -> tuple[str, str]:
        self.frozen = True
        return self.channels[TEXT].decode(), self.channels[REASONING].decode()
