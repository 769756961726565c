"""A response's items, and the numbered events that build them.

A number says where in the log its event comes from, so every server gives an event the same one.
Each stored event has a range of numbers. In the range of the event that began a draft, a delta's
number counts the draft's bytes, so it does not matter how the text was divided into deltas.
"""

from collections.abc import Sequence
from typing import Any

from turnkeep import v1
from turnkeep_server.base.limits import REPLY_BYTES

Json = dict[str, Any]

_RANGE = 2 * REPLY_BYTES
_DRAFT = REPLY_BYTES // 2  # Where a draft's numbers begin in a range.


class Output:
    def __init__(self, starting_after: int = -1) -> None:
        self.items: list[Json] = []
        self.events: list[Json] = []  # Those that have not been sent.
        self.took_back_text = False
        self.last_number = starting_after
        self._next = 0
        self._index = -1  # Of the latest item, counting those that were taken back.
        self._draft_at = _DRAFT
        self._draft_id = ""
        self._draft_bytes = 0

    def move_to(self, step: int) -> None:
        """To the range of the stored event that is so far from the response's first."""
        self._next = step * _RANGE

    def emit(self, kind: str, **fields: object) -> None:
        if self._next > self.last_number:
            self.last_number = self._next
            self.events.append({"type": kind, "sequence_number": self._next, **fields})
        self._next += 1

    def begin_draft(self) -> None:
        self._draft_at = self._next - self._next % _RANGE + _DRAFT

    def write(self, message_id: str, text: bytes) -> None:
        """Adds to the draft."""
        resume_at = self._next
        if not self._draft_id:
            self._draft_id, self._draft_bytes, self._next = message_id, 0, self._draft_at
            self._add_message(message_id)
        start = self._draft_at + 1 + self._draft_bytes
        self._draft_bytes += len(text)
        self._next = start + len(text)
        if text := text[max(0, self.last_number - start) :]:
            self._delta(message_id, text.decode(errors="ignore"))
        self._next = resume_at

    def keep_draft(self, reply: v1.AssistantMessage, text: str) -> None:
        if not (text or self._draft_id):
            return
        self.write(reply.message_id, text.encode()[self._draft_bytes :])
        is_cut = reply.partial or reply.stop_reason == v1.STOP_REASON_MAX_TOKENS
        phase = "commentary" if reply.tool_calls else "final_answer"
        self._finish_message(reply.message_id, text, reply.citations, is_cut, phase)
        self._draft_id, self._draft_bytes = "", 0

    def discard_draft(self, message_id: str = "") -> None:
        """With its id, it takes up an item even if this reader saw none of it, as another may."""
        if message_id := self._draft_id or message_id:
            self.write(message_id, b"")
            self._item("done", _message(message_id, "incomplete"))
            self.took_back_text |= self._draft_bytes > 0
            self._draft_id, self._draft_bytes = "", 0

    def take_back(self, message_id: str) -> None:
        kept = [item for item in self.items if item["id"] != message_id]
        self.took_back_text |= len(kept) < len(self.items)
        self.items = kept

    def say(self, message_id: str, text: str) -> None:
        self._add_message(message_id)
        self._delta(message_id, text)
        self._finish_message(message_id, text, (), False, "final_answer")

    def reason(self, message_id: str, text: str) -> None:
        item = {"id": f"rs_{message_id}", "type": "reasoning", "summary": []}
        self._item("added", item)
        place = {"item_id": item["id"], "output_index": self._index, "summary_index": 0}
        part = {"type": "summary_text", "text": text}
        self.emit("response.reasoning_summary_part.added", **place, part=part | {"text": ""})
        self.emit("response.reasoning_summary_text.delta", **place, delta=text)
        self.emit("response.reasoning_summary_text.done", **place, text=text)
        self.emit("response.reasoning_summary_part.done", **place, part=part)
        self._keep(item | {"summary": [part]})

    def call(self, call: v1.ToolCall, arguments: str) -> None:
        item = {"id": f"fc_{call.id}", "type": "function_call", "call_id": call.id}
        self._item("added", item | {"name": call.name, "arguments": "", "status": "in_progress"})
        place = {"item_id": item["id"], "output_index": self._index}
        self.emit("response.function_call_arguments.delta", **place, delta=arguments)
        self.emit("response.function_call_arguments.done", **place, arguments=arguments)
        self._keep(item | {"name": call.name, "arguments": arguments, "status": "completed"})

    def ask_approval(self, call: v1.ToolCall, arguments: str) -> None:
        item = {"id": call.id, "type": "mcp_approval_request", "server_label": "turnkeep"}
        item |= {"name": call.name, "arguments": arguments}
        self._item("added", item)
        self._keep(item)

    def _item(self, stage: str, item: Json) -> None:
        self._index += stage == "added"
        self.emit(f"response.output_item.{stage}", output_index=self._index, item=item)

    def _keep(self, item: Json) -> None:
        self._item("done", item)
        self.items.append(item)

    def _of_text(self, kind: str, message_id: str, **fields: object) -> None:
        self.emit(kind, item_id=message_id, output_index=self._index, content_index=0, **fields)

    def _add_message(self, message_id: str) -> None:
        self._item("added", _message(message_id, "in_progress"))
        self._of_text("response.content_part.added", message_id, part=_part("", ()))

    def _delta(self, message_id: str, text: str) -> None:
        self._of_text("response.output_text.delta", message_id, delta=text, logprobs=())

    def _finish_message(
        self, message_id: str, text: str, sources: Sequence[v1.Citation], is_cut: bool, phase: str
    ) -> None:
        part = _part(text, sources)
        self._of_text("response.output_text.done", message_id, text=text, logprobs=())
        self._of_text("response.content_part.done", message_id, part=part)
        message = _message(message_id, "incomplete" if is_cut else "completed")
        self._keep(message | {"content": [part], "phase": phase})


def _message(item_id: str, status: str) -> Json:
    return {"id": item_id, "type": "message", "role": "assistant", "status": status, "content": []}


def _part(text: str, sources: Sequence[v1.Citation]) -> Json:
    data = text.encode() if sources else b""
    annotations = [
        {
            "type": "url_citation",
            "url": source.url,
            "title": source.title,
            "start_index": len(data[: source.start_offset].decode(errors="ignore")),
            "end_index": len(data[: source.end_offset].decode(errors="ignore")),
        }
        for source in sources
    ]
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}
