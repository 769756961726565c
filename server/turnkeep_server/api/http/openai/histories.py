"""Finds the session that holds a history which a caller has posted whole, so it is stored once.

Sessions are labelled with a digest of their first message, and the newest with that label are
compared with the history. Only a history that none of them holds is imported.

A session holds more than its history shows, such as its tools' results, and two people may say and
hear the same. So the request must also show whose it is: by its user, or by the id of a call.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.openai.asks import Ask
from turnkeep_server.api.http.reads import stored_events, whole
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.limits import CANDIDATE_SESSIONS
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.log.lifecycle import UNFINISHED

OPENING_LABEL = "openai.opening"
UNSTORED_LABEL = "openai.unstored"
# The message for a turn that has none from its user. It is no part of the caller's history.
GO_ON = "(Go on.)"


class Place(NamedTuple):
    """Where in a log a request goes on from."""

    session: v1.Session
    turn_id: str
    waits_at: int = 0  # The sequence of the last call that it answers, if the turn has not ended.
    question_id: str = ""  # If its message answers one.

    @property
    def is_unfinished(self) -> bool:
        return self.session.turn_id == self.turn_id and self.session.state in UNFINISHED

    @property
    def is_answered(self) -> bool:
        """Whether it has a question that is no longer open."""
        open_ids = (call.id for call in self.session.pending_tool_calls)
        return bool(self.question_id) and self.question_id not in open_ids


@dataclass
class _Said:
    """A run of messages from one side, in a form that front ends leave alone."""

    role: v1.Role.ValueType
    texts: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    call_id: str = ""
    is_cut: bool = False  # It was interrupted, and its reader may have left before the end.

    @property
    def key(self) -> str:
        return f"{self.role} {self.files} {''.join(self.texts)}"

    def matches(self, stored: "_Said") -> bool:
        if stored.call_id:
            return self.call_id == stored.call_id
        return stored.key.startswith(self.key) if stored.is_cut else self.key == stored.key


def _add(said: list[_Said], role: v1.Role.ValueType, text: str, files: Iterable[str] = ()) -> None:
    files = list(files)
    if role == v1.ROLE_TOOL or ((text.strip() or files) and text != GO_ON):
        if role == v1.ROLE_TOOL or not said or said[-1].role != role:
            said.append(_Said(role))
        said[-1].texts.append("".join(text.split()))
        said[-1].files += files


def _blob_ids(files: Iterable[v1.Attachment]) -> Iterable[str]:
    return (each.blob_id or f"blob_{hashlib.sha256(each.data).hexdigest()[:32]}" for each in files)


def _add_message(said: list[_Said], message: v1.AgentMessage) -> None:
    _add(said, message.role, message.text, _blob_ids(message.attachments))
    if message.role == v1.ROLE_TOOL:
        said[-1].call_id = message.tool_call_id


def _digest(ask: Ask, said: Sequence[_Said]) -> str:
    parts = [ask.config.agent_id, ask.user_id, *(each.key for each in said)]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


class History:
    def __init__(self, gateway: Gateway, ask: Ask, said: list[_Said], is_end_user: bool) -> None:
        self._gateway = gateway
        self._ask = ask
        self._said = said
        self._is_end_user = is_end_user

    @classmethod
    async def of(cls, gateway: Gateway, ask: Ask, is_end_user: bool) -> "History":
        said: list[_Said] = []
        async for message in in_slices(ask.history):
            _add_message(said, message)
        return cls(gateway, ask, said, is_end_user)

    def labels(self) -> dict[str, str]:
        """For a session that is made for this request."""
        if self._is_end_user:
            return {}
        ask, first = self._ask, self._said[:1]
        if not first and ask.message:
            _add_message(first, ask.message)
        labels = {OPENING_LABEL: _digest(ask, first)}
        if ask.body.store is False:
            labels[UNSTORED_LABEL] = "true"
        return labels

    async def find(self) -> Place | None:
        if not (self._ask.answered or self._ask.is_found_by_words(self._is_end_user)):
            return None
        listing = v1.ListSessionsRequest(page_size=CANDIDATE_SESSIONS, user_id=self._ask.user_id)
        if not self._is_end_user:
            listing.labels[OPENING_LABEL] = self.labels()[OPENING_LABEL]
        moved_on = None
        for session in (await self._gateway.call(listing)).sessions:
            try:
                place = await self._place_in(session)
            except Refusal as refusal:
                if refusal.reason != v1.ERROR_REASON_SESSION_NOT_FOUND:
                    raise
                continue
            if (
                place
                and not place.is_answered
                and (place.waits_at or place.turn_id == session.turn_id)
            ):
                return place
            moved_on = moved_on or place
        return moved_on

    async def _place_in(self, session: v1.Session) -> Place | None:
        ask, wanted, answered = self._ask, self._said, self._ask.answered
        said: list[_Said] = []
        place, instructions, has_own_call = None, "", False
        async with aclosing(stored_events(self._gateway, session.session_id)) as log:
            async for event in log:
                await self._note(said, event)
                if said and wanted and not wanted[0].matches(said[0]) and len(said) > 1:
                    return None
                call = event.tool_requested.call
                if event.HasField("user_message") and event.user_message.text != GO_ON:
                    instructions = event.user_message.instructions
                has_own_call |= bool(call.id) and not call.question
                if answered:  # The server makes each call's id, and nobody can guess one.
                    if (call.id or event.approval_requested.call.id) in answered:
                        place = Place(session, event.turn_id, event.sequence)
                elif call.question or event.HasField("turn_finished"):
                    # An app may give one `user` to all, and name each in the system prompt.
                    is_same_person = has_own_call or instructions == ask.instructions
                    if (is_same_person and self._is_all_of(said)) or (
                        self._is_end_user and (place or self._ends_like(said))
                    ):
                        place = Place(
                            session, event.turn_id, event.sequence if call.id else 0, call.id
                        )
        return place

    def _is_all_of(self, said: list[_Said]) -> bool:
        return len(said) == len(self._said) and all(map(_Said.matches, self._said, said))

    def _ends_like(self, said: list[_Said]) -> bool:
        """An end user can neither fork nor import, so goes on from the log, whatever it holds."""
        return bool(said and self._said) and self._said[-1].matches(said[-1])

    async def _note(self, said: list[_Said], event: v1.Event) -> None:
        where = self._gateway, event.session_id
        match event.WhichOneof("kind"):
            case "message_imported":
                old = event.message_imported.message
                text = await whole(*where, old.text, old.text_blob_id)
                _add(said, old.role, text, _blob_ids(old.attachments))
            case "user_message":
                new = event.user_message
                text = await whole(*where, new.text, new.text_blob_id)
                _add(said, v1.ROLE_USER, text, _blob_ids(new.attachments))
            case "assistant_message":
                reply = event.assistant_message
                _add(said, v1.ROLE_ASSISTANT, await whole(*where, reply.text, reply.text_blob_id))
                if reply.partial and reply.text.strip():
                    said[-1].is_cut = True
            case "tool_requested" if (call := event.tool_requested.call).question:
                _add(said, v1.ROLE_ASSISTANT, call.question)
            case "tool_requested":
                said.append(_Said(v1.ROLE_TOOL, call_id=event.tool_requested.call.id))
