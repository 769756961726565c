"""Folds the log into the conversation that a model is sent: ordered by turn, and always valid."""

from collections.abc import Iterable
from dataclasses import replace

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.conversation.background_notes import BackgroundNotes
from turnkeep_server.core.log.conversation.cuts import characters_in, clip, shorten, without_refused
from turnkeep_server.core.log.conversation.messages import (
    Call,
    Message,
    is_empty,
    media_of,
    result_message,
)
from turnkeep_server.core.log.conversation.recalls import recall_message
from turnkeep_server.stored.v1.record_pb2 import MESSAGE_FATE_KEPT, MESSAGE_FATE_WITHDRAWN, Record

_LATE_CHARACTERS = 100_000
_OF_A_CONSULT = ("user_message", "turn_started", "iteration_started", "turn_finished")


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.has_blobs = False
        self.characters = 0  # That the messages hold, apart from their blobs.
        self._shorten_at = limits.PROMPT_CHARACTERS
        # The last word from a provider on its size: so many messages came to so many tokens.
        self.measured = (0, 0)
        self.last_compaction: tuple[v1.Compacted, int] | None = None
        self._accepted = 0  # How many of them a model has answered.
        # What the provider has made of the present config, to tell its faults from the input's.
        self._config_answered = self._config_rejected = False
        self._is_consult = False  # An agent CLI keeps its own history, and needs only the question.
        self._active_turn = ""
        self._queued: dict[str, Message] = {}
        self._sent: list[Message] = []  # The active turn's message, and its steers.
        self._asker: Message | None = None
        self._results: dict[str, Message] = {}
        self._asides: list[Message] = []  # Steers and notes, which wait for a gap between calls.
        self._repair: Message | None = None  # The aside that asks for a valid answer.
        self._partial: Message | None = None  # The last reply, if its turn ended in the middle.
        self._summary: Message | None = None
        self._provider_ids: set[str] = set()
        self._background = BackgroundNotes()
        self.recalled_at = 0  # The sequence at which it has the user's memories, if it does.
        self._instructed: set[str] = set()  # The open turns that have `instructions`.
        self._turn_began = 0

    def apply(self, kind: str, record: Record) -> None:
        event = record.event
        if kind in ("session_created", "config_changed"):
            self._is_consult = bool(getattr(event, kind).config.backend)
        if self._is_consult and kind not in _OF_A_CONSULT:
            return
        match kind:
            case "user_message":
                self._user_message(event.turn_id, event.user_message)
            case "turn_started":
                self._active_turn, self._turn_began = event.turn_id, event.sequence
                message, is_result = (
                    self._queued.pop(event.turn_id),
                    self._background.let_go(event.turn_id),
                )
                for heading, body in self._background.due():
                    self._note(heading, body)
                if not is_result:
                    self._begin(message)
            case "iteration_started":
                self.last_compaction = None
                self._place_asides(event.sequence)
            case "assistant_message":
                self._assistant_message(event.sequence, event.assistant_message, record)
                if problem := record.output.problem:
                    text = f"[That answer is not valid: {problem}. Try again, with only the JSON.]"
                    self._repair = Message("user", text)
                    self._asides.append(self._repair)
            case "config_changed":
                self._config_answered = self._config_rejected = False
            case "message_imported":
                self._imported(event.sequence, event.message_imported.message)
            case "memories_recalled":
                self._recalled(event.memories_recalled)
            case "compacted":
                self._compacted(event.compacted, record.result_characters)
            case "approval_decided" | "tool_finished" | "late_tool_result" if _is_mirrored(event):
                pass
            case "tool_backgrounded":
                self._tool_finished(
                    event.sequence, self._background.pending(event.tool_backgrounded.call)
                )
            case "tool_finished" if self._background.is_pending(event.tool_finished.result):
                result = event.tool_finished.result
                self._background.settled(result, replace(result_message(result), role="user"))
            case "approval_decided" if event.approval_decided.edited:
                call = event.approval_decided.call
                heading = f"A person changed the arguments of your {call.name} call to these"
                self._note(
                    heading, Message("user", call.arguments_json, blob_id=call.arguments_blob_id)
                )
            case "tool_finished":
                self._tool_finished(event.sequence, event.tool_finished.result)
            case "late_tool_result":
                result = event.late_tool_result.result
                heading = (
                    f"Your earlier {result.name} call, whose outcome was unknown, has now "
                    f"{'failed' if result.is_error else 'returned'}. This is the tool's output"
                )
                body = replace(result_message(result), role="user", limit=_LATE_CHARACTERS)
                self._note(heading, body)
            case "turn_finished":
                self._turn_finished(event, record)

    def _place(self, sequence: int, messages: Iterable[Message]) -> None:
        for message in messages:
            message.sequence = sequence
            clip(message)
            self.messages.append(message)
            self.has_blobs = self.has_blobs or message.has_blobs
            self.characters += characters_in(message)
            if self.characters > self._shorten_at:
                self._shorten_oldest()

    def _shorten_oldest(self) -> None:
        """Down to half of the limit, so that the prompt's start then stays the same for a while."""
        half = limits.PROMPT_CHARACTERS // 2
        for message in self.messages[:-1]:
            if self.characters <= half:
                break
            self.characters -= characters_in(message)
            shorten(message)
            self.characters += characters_in(message)
        self.measured = (0, 0)
        self._shorten_at = max(self.characters, half) + half

    def _replace_messages(self, messages: list[Message]) -> None:
        self.messages = messages
        self.has_blobs = any(message.has_blobs for message in messages)
        self.characters = sum(map(characters_in, messages))
        half = limits.PROMPT_CHARACTERS // 2
        self._shorten_at = min(self._shorten_at, max(self.characters, half) + half)

    def _place_asides(self, sequence: int) -> None:
        self._place(sequence, self._asides)
        self._asides = []

    def _begin(self, message: Message) -> None:
        """An empty message is a retry's, whose model goes on from where the last turn broke off."""
        if is_empty(message):
            if self.messages and self.messages[-1] is self._partial:
                self._replace_messages(self.messages[:-1])
                self._accepted, self.measured = len(self.messages), (0, 0)
            if self._asides or (self.messages and self.messages[-1].role != "assistant"):
                return
            message = Message("user", "[Your last turn was cut short. Go on from where it ended.]")
        self._sent = [message]
        self._asides.append(message)

    def _note(self, heading: str, body: Message) -> None:
        if is_empty(body):
            self._asides.append(Message("user", f"[{heading}: nothing.]"))
        else:
            self._asides += [Message("user", f"[{heading}:]"), body]

    def _user_message(self, turn_id: str, sent: v1.UserMessage) -> None:
        message = Message("user", sent.text, media_of(sent.attachments), blob_id=sent.text_blob_id)
        if sent.instructions:
            self._instructed.add(turn_id)
        if sent.origin == v1.MESSAGE_ORIGIN_FOLLOW_UP:
            message.text = f"[A follow-up that you set is due. This is your own note:]\n{sent.text}"
        elif sent.origin == v1.MESSAGE_ORIGIN_BACKGROUND_RESULT:
            self._background.keep_for(turn_id, sent.tool_call_id)
        elif sent.tool_call_id:
            return  # It answers a question, and the model reads it as that call's result.
        if turn_id == self._active_turn:
            self._sent.append(message)
            self._asides.append(message)
        else:
            self._queued[turn_id] = message

    def _assistant_message(self, sequence: int, reply: v1.AssistantMessage, record: Record) -> None:
        if record.input_refused:
            self._leave_out_unanswered()
            return
        calls, provider = [], record.provider
        for call, provider_id in zip(reply.tool_calls or (), provider.call_ids or (), strict=True):
            fresh_id = "" if provider_id in self._provider_ids else provider_id
            self._provider_ids.add(provider_id)
            calls.append(
                Call(call.id, call.name, call.arguments_json, fresh_id, call.arguments_blob_id)
            )
        message = Message(
            "assistant",
            reply.text,
            calls=tuple(calls),
            model=reply.model,
            native=provider.native,
            blob_id=reply.text_blob_id,
        )
        if calls or not is_empty(message):
            self._place(sequence, [message])
        self._accepted, self._config_answered = len(self.messages), True
        self._asker = message if calls else None
        self._partial = message if reply.partial else None
        # The prompt is read and counted again after each pause, and after each search.
        is_recounted = provider.was_resumed or reply.usage.web_searches
        if reply.usage.input_tokens and not is_recounted:
            self.measured = (
                len(self.messages),
                reply.usage.input_tokens + reply.usage.output_tokens,
            )

    def _leave_out_unanswered(self) -> None:
        """Takes out all since the last reply. A call keeps a result, as providers demand."""
        answered, results = list(self.messages), []
        while answered and answered[-1].role != "assistant" and answered[-1] is not self._summary:
            if (message := answered.pop()).role == "tool":
                text = "[The provider refused to read this result, so it is left out.]"
                results.append(
                    replace(message, text=text, blob_id="", suffix="", attachments=(), encoded={})
                )
        self._replace_messages(answered + results[::-1])
        self._accepted, self.measured = len(self.messages), (0, 0)

    def _imported(self, sequence: int, given: v1.AgentMessage) -> None:
        if given.role == v1.ROLE_TOOL:
            result = v1.ToolResult(
                tool_call_id=given.tool_call_id,
                content=given.text,
                content_blob_id=given.text_blob_id,
                attachments=given.attachments,
            )
            self._tool_finished(sequence, result)
            return
        message = Message(
            "user", given.text, media_of(given.attachments), blob_id=given.text_blob_id
        )
        if given.role == v1.ROLE_ASSISTANT:
            if not self.messages:  # Some providers refuse a conversation that the model opens.
                self._place(sequence, [Message("user", "[The conversation begins.]")])
            message.role, self._asker = "assistant", message
            message.calls = tuple(
                Call(call.id, call.name, call.arguments_json, blob_id=call.arguments_blob_id)
                for call in given.tool_calls
            )
        self._place(sequence, [message])

    def _recalled(self, recalled: v1.MemoriesRecalled) -> None:
        """They go before the turn's own message, so that the model answers that one."""
        own = (index for index, each in enumerate(self.messages) if each in self._sent)
        index, message = next(own, len(self.messages)), recall_message(recalled)
        self.recalled_at = message.sequence = self.messages[-1].sequence
        if recalled.memories:
            self.messages.insert(index, message)
            self.characters += characters_in(message)

    def _compacted(self, compacted: v1.Compacted, result_characters: int) -> None:
        kept = [each for each in self.messages if each.sequence > compacted.through_sequence]
        if result_characters:
            kept = [
                clip(replace(each, limit=result_characters, encoded={}))
                if each.limit > result_characters
                else each
                for each in kept
            ]
        if self.recalled_at <= compacted.through_sequence:
            self.recalled_at = 0
        if compacted.summary:
            text = f"[A summary of the conversation so far:]\n{compacted.summary}"
            self._summary = Message("user", text, sequence=compacted.through_sequence)
            kept.insert(0, self._summary)
        self._accepted = max(0, self._accepted - (len(self.messages) - len(kept)))
        self._replace_messages(kept)
        self.measured = (0, 0)
        self.last_compaction = (compacted, result_characters)
        self._provider_ids = {call.provider_id for each in kept for call in each.calls}

    def _tool_finished(self, sequence: int, result: v1.ToolResult) -> None:
        asker = self._asker
        assert asker is not None
        self._results[result.tool_call_id] = result_message(result)
        if len(self._results) == len(asker.calls):
            for call in asker.calls:
                message = self._results.pop(call.id)
                message.answers, message.model = call, asker.model
                self._place(sequence, [message])

    def _turn_finished(self, event: v1.Event, record: Record) -> None:
        was_instructed = event.turn_id in self._instructed
        self._instructed.discard(event.turn_id)
        if (never_started := self._queued.pop(event.turn_id, None)) is not None:
            self._background.let_go(event.turn_id)
            if record.message_fate == MESSAGE_FATE_KEPT and not is_empty(never_started):
                self._asides.append(never_started)
            return
        self._active_turn = ""
        if was_instructed:
            self._drop_turns_reasoning()
        self._asides = [each for each in self._asides if each is not self._repair]
        self._place_asides(event.sequence)
        if record.message_fate == MESSAGE_FATE_WITHDRAWN:
            self._replace_messages([each for each in self.messages if each not in self._sent])
        self._sent = []
        if self._is_consult:
            self._replace_messages([])
        reason = event.turn_finished.result.error.reason
        if reason == v1.ERROR_REASON_PROVIDER_REJECTED:
            if self._config_answered or self._config_rejected:
                self._drop_refused_input(reason)
            self._config_rejected = True
        elif reason in (v1.ERROR_REASON_CONTEXT_OVERFLOW, v1.ERROR_REASON_ATTACHMENT_REJECTED):
            self._drop_refused_input(reason)

    def _drop_turns_reasoning(self) -> None:
        """It is signed for a prompt that held the turn's instructions, and may quote them."""
        for message in reversed(self.messages):
            if message.sequence < self._turn_began:
                break
            if message.native:
                self.characters -= len(message.native)
                message.native, message.encoded = b"", {}

    def _drop_refused_input(self, reason: v1.ErrorReason.ValueType) -> None:
        """Takes out what a provider may have refused, or it would fail every later turn too."""
        unreadable = reason == v1.ERROR_REASON_ATTACHMENT_REJECTED
        start = self._accepted
        if unreadable and not (
            self._config_answered and any(each.attachments for each in self.messages[start:])
        ):
            start = 0  # The model may have changed to one that cannot read earlier ones either.
        cut = [without_refused(each, reason) for each in self.messages[start:]]
        self._replace_messages(self.messages[:start] + cut)


def _is_mirrored(event: v1.Event) -> bool:
    return bool(
        event.approval_decided.call.origin_session_id
        or event.tool_finished.result.origin_session_id
        or event.late_tool_result.result.origin_session_id
    )
