"""A reply while it is being written. It is never stored; readers keep an offset into it."""

import asyncio
import time
from collections.abc import Callable

from turnkeep import v1
from turnkeep_server.base.limits import MERGE_SECONDS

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
        self._merging = False
        self._last_added = 0.0

    @property
    def is_empty(self) -> bool:
        return not any(self.channels.values())

    def add(self, channel: int, text: str) -> None:
        """Text that comes hard on the last, as a CLI's tokens do, waits for more."""
        written, now = self.channels.setdefault(channel, bytearray()), time.monotonic()
        wait, self._last_added = self._last_added + MERGE_SECONDS - now, now
        if not written or wait <= 0:
            self._wake_readers()
        elif not self._merging:
            self._merging = True
            asyncio.get_running_loop().call_later(wait, self._flush)
        written += text.encode()

    def freeze(self) -> tuple[str, str]:
        self.frozen = True
        return self.channels[TEXT].decode(), self.channels[REASONING].decode()

    def _flush(self) -> None:
        self._merging = False
        self._wake_readers()
