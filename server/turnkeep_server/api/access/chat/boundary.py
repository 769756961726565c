"""Keeps an end user's call to their own sessions, and passes its answers through the views."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.api.access.chat.keys import key_prefix
from turnkeep_server.api.access.chat.requests import check_fields
from turnkeep_server.api.access.chat.views import RESPONSES, event_for_user
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.call import Call
from turnkeep_server.api.checks import fields
from turnkeep_server.base.errors import Refusal, session_not_found
from turnkeep_server.core.rules.commands.end_users import EndUser
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.core.rules.copies.forks import blob_ids
from turnkeep_server.sessions.queries import Queries
from turnkeep_server.sessions.streams import HEARTBEAT_SECONDS

_NEVER_EXISTED = "ses_0"


@dataclass(frozen=True)
class ChatBoundary:
    _queries: Queries
    _agents: Callable[[], Agents]

    async def confine(self, request: Any, rpc: Rpc, user: EndUser) -> None:
        """Refuses the request, or changes it and the call so that any handler may be given them."""
        check_fields(request)
        if hasattr(request, "user_id"):
            if request.user_id not in ("", user.id):
                raise Refusal(v1.ERROR_REASON_NOT_ALLOWED, "is another user's", field="user_id")
            request.user_id = user.id
        if session_id := await self._own_session(request, rpc.owner, user):
            await self._check_blobs(session_id, set(blob_ids(request)) - {""})
        rpc.call = _ViewedCall(rpc.call)

    async def shown(self, handling: Awaitable[Message | None], user: EndUser) -> Message | None:
        match response := await handling:
            case v1.ListSessionsResponse(
                sessions=sessions, next_page_token=token, incomplete=lacks
            ):
                usable = [each for each in sessions if user.may_use(each.config, self._agents())]
                response = v1.ListSessionsResponse(
                    sessions=usable, next_page_token=token, incomplete=lacks
                )
            case v1.ListAgentsResponse(agents=agents):
                listed = user.agents(self._agents())
                response = v1.ListAgentsResponse(agents=[a for a in agents if a.agent_id in listed])
        return None if response is None else RESPONSES[type(response)](response)

    async def _own_session(self, request: Any, owner: str, user: EndUser) -> str | None:
        """The session that the request names, if it exists and is the user's to use."""
        key = getattr(request, "session_key", "")
        if key:
            request.session_key = key = fields.identifier("session_key", key_prefix(user.id) + key)
        by_id = fields.identifier("session_id", getattr(request, "session_id", ""))
        if not (found := by_id or (key and await self._queries.id_for_key(owner, key))):
            return None
        config = await self._queries.config_if_users(owner, user.id, found)
        if config is not None and user.may_use(config, self._agents()):
            return found
        if not by_id:
            raise session_not_found()
        # So each handler answers just as it does for an unknown id, whatever that answer is.
        request.session_id = _NEVER_EXISTED
        return None

    async def _check_blobs(self, session_id: str, unseen: set[str]) -> None:
        """An id is a digest of the content, so even that a hidden blob exists must not be told."""
        if unseen:
            async for event in self._queries.events_with_blobs(session_id):
                unseen.difference_update(blob_ids(event_for_user(event) or v1.Event()))
                if not unseen:
                    return
            raise Refusal(v1.ERROR_REASON_BLOB_NOT_FOUND, "the session has no such blob")


class _ViewedCall:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._last_sent = time.monotonic()
        self.protocol = call.protocol
        self.disconnects = call.disconnects
        self.metadata = call.metadata
        self.time_remaining = call.time_remaining
        self.receive = call.receive

    async def send(self, response: Any, /) -> None:
        shown = RESPONSES[type(response)](response)
        if shown is None:
            if time.monotonic() - self._last_sent < HEARTBEAT_SECONDS:
                return
            # While the model only reasons, the stream is quiet for this caller alone.
            hidden = response.events[0] if response.events else response.event
            beat = v1.Event(session_id=hidden.session_id, heartbeat=v1.Heartbeat())
            beat.time.GetCurrentTime()
            carried = {"events": [beat]} if response.events else {"event": beat}
            shown = type(response)(**carried, cursor=response.cursor)
        self._last_sent = time.monotonic()
        await self._call.send(shown)
