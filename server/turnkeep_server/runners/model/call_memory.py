"""What one model call holds of the memory budget: its prompt, its request's body and its reply."""

from collections.abc import Awaitable, Callable

from turnkeep_server.base import limits
from turnkeep_server.core.log.conversation import shedding
from turnkeep_server.core.log.conversation.messages import Message
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.engine.job import Reading
from turnkeep_server.engine.resident.memory import Claim, Memory
from turnkeep_server.models.memory_claim import current_claim
from turnkeep_server.runners.model import prompts

# Bytes of memory for each byte of text, which is held decoded, encoded and in the draft or body.
TEXT_COPIES = 4


class CallMemory:
    """A context manager, and the `MemoryClaim` of the calls made inside it."""

    def __init__(self, memory: Memory, reading: Reading, session_id: str) -> None:
        self._reading = reading
        self._session_id = session_id
        self._prompt = Claim(memory.work, reading.live.head.owner)
        self._reply = Claim(memory.replies, reading.live.head.owner)
        self._messages: list[Message] = []
        self._loaded_bytes = self._body_bytes = 0

    def __enter__(self) -> "CallMemory":
        self._token = current_claim.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current_claim.reset(self._token)
        self._let_go()

    async def load_history(
        self, waiting: Callable[[str], Awaitable[None]] | None = None
    ) -> list[Message]:
        """Waits for room. The list that it gave before is emptied."""
        self._let_go()
        reading, session_id = self._reading, self._session_id
        folded = reading.live.folded(session_id)
        messages = await prompts.bounded_history(reading, session_id)
        files = texts = 0
        if folded.history.has_blobs:
            files = sum(
                shedding.attachment_bytes(each, reading.live.blob_sizes) for each in messages
            )
            texts = sum(
                shedding.stored_text_bytes(each, reading.live.blob_sizes) for each in messages
            )
        self._loaded_bytes = files + texts * (TEXT_COPIES - 1)
        self._body_bytes = (files + texts + folded.history.characters) * 3 // 2
        await self._prompt.take(self._loaded_bytes + self._body_bytes, waiting)
        if folded.history.has_blobs:
            messages = await prompts.with_blobs(reading, session_id, messages)
        self._messages = messages
        return messages

    def holds_body(self, holds: bool) -> None:
        self._prompt.resize(self._loaded_bytes + holds * self._body_bytes)

    async def room_for_long_reply(self) -> None:
        await self._reply.take(limits.REPLY_BYTES * TEXT_COPIES)

    def reply_ended(self) -> None:
        self._reply.resize(0)

    def holds_reply(self, reply: Reply) -> None:
        """Counts a long reply until it has been stored."""
        size = len(reply.text) + len(reply.reasoning) + len(reply.native)
        size += sum(len(call.arguments) for call in reply.calls)
        if size > limits.LONG_REPLY_BYTES:
            self._reply.resize(size * TEXT_COPIES)

    def _let_go(self) -> None:
        self._messages.clear()  # An error's traceback may keep the prompt alive.
        self._reply.resize(0)
        self._prompt.resize(0)
