"""One `tools/call`: follows its turn, tells of progress, and asks for what the turn needs."""

import base64
from collections.abc import Awaitable

import msgspec

from turnkeep import v1
from turnkeep_server.api.http import reports
from turnkeep_server.api.http.following import follow, watch_from
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.jsonrpc import INVALID_REQUEST, Fault, Json, Responder
from turnkeep_server.api.http.mcp import forms, tools
from turnkeep_server.api.http.mcp.revisions import Client, new_key
from turnkeep_server.api.http.reads import standing
from turnkeep_server.base.errors import Refusal

RETRY_SECONDS = 3  # The SDKs try twice, which must outlast a restart.


class Place(msgspec.Struct, array_like=True):
    """An earlier client's `Last-Event-ID`: all that another server needs to finish the call."""

    call_id: str | int | None
    progress_token: str | int | None
    session_id: str
    turn_id: str
    stream: str  # No two events may have one id.

    def encoded(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()

    @classmethod
    def of(cls, event_id: str) -> "Place":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(event_id), type=cls)
        except ValueError:
            raise Fault(INVALID_REQUEST, "this server gave no such Last-Event-ID", 400) from None


class ToolCall:
    def __init__(
        self,
        gateway: Gateway,
        responder: Responder,
        client: Client,
        progress_token: str | int | None,
        key: str = "",
    ) -> None:
        self._gateway = gateway
        self._responder = responder
        self._client = client
        self._progress_token = progress_token
        self._key = key  # What a current client sends back, to go on with the same turn.
        self._progress = 0.0
        self._activity = "Waiting to start."
        self._is_resumable = False

    def run(self, request: v1.RunStreamRequest) -> Awaitable[Json | None]:
        return self._conclude(follow(self._gateway, request, self._hear))

    def rejoin(self, session_id: str, turn_id: str) -> Awaitable[Json | None]:
        return self._conclude(self._follow_from_now(session_id, turn_id))

    async def _conclude(self, following: Awaitable[v1.AgentResult]) -> Json | None:
        """The call's result, or None if its client is to resume the stream."""
        try:
            result = await following
            if self._client.shows_forms and not result.done:
                may_approve = "approve" in (await self._gateway.identity()).scopes
                if not self._client.is_current:
                    result = await self._ask_on_the_stream(result, may_approve)
                elif calls := forms.calls_for(result, may_approve):
                    asked = {name: await self._form(result, call) for name, call in calls.items()}
                    return come_back(self._key) | {"inputRequests": asked}
            return await tools.result_of(self._gateway, result)
        except Refusal as refusal:
            if refusal.reason == v1.ERROR_REASON_SERVER_DRAINING:
                if self._is_resumable:
                    return None
                if self._client.is_current:
                    return come_back(self._key)
            raise

    async def _follow_from_now(self, session_id: str, turn_id: str) -> v1.AgentResult:
        result = await standing(self._gateway, session_id, turn_id)
        if result.done:
            return result
        self._progress, self._activity = result.last_sequence, "Working."
        await self._make_resumable(result)
        watch = watch_from(result, deltas=False)
        return await follow(self._gateway, watch, self._hear, result.turn_id)

    async def _ask_on_the_stream(self, result: v1.AgentResult, may_approve: bool) -> v1.AgentResult:
        """An answer is a request of its own, to any replica. Here the turn just moves on."""
        asked: set[str] = set()

        def is_news(session: v1.Session) -> bool:
            names = forms.calls_for(session, may_approve).keys()
            return not names or not names <= asked

        while calls := forms.calls_for(result, may_approve):
            for name, call in calls.items():
                if name not in asked:
                    asked.add(name)
                    form = await self._form(result, call)
                    await self._responder.send(id=f"{name}:{new_key()}", **form)
            self._activity = "Waiting for the user."
            watch = watch_from(result, deltas=False)
            result = await follow(self._gateway, watch, self._hear, result.turn_id, is_news)
        return result

    def _form(self, result: v1.AgentResult, call: v1.ToolCall) -> Awaitable[Json]:
        return forms.form_for(self._gateway, result.session_id, call)

    async def _hear(self, event: v1.Event) -> None:
        if event.turn_id:
            await self._make_resumable(event)
        activity, is_heartbeat = reports.activity(event), event.HasField("heartbeat")
        if self._progress_token is not None and (activity or is_heartbeat):
            # It must rise, also over a resumed stream. Clients restart their time-outs on it.
            self._progress = max(event.sequence, round(self._progress + 1e-6, 6))
            self._activity = activity or self._activity
            params = {
                "progressToken": self._progress_token,
                "progress": self._progress,
                "message": self._activity,
            }
            await self._responder.send(method="notifications/progress", params=params)
        elif is_heartbeat:
            await self._responder.stream.keep_alive()

    async def _make_resumable(self, turn: v1.Event | v1.AgentResult) -> None:
        if self._client.resumes_streams and not self._is_resumable:
            self._is_resumable = True
            place = Place(
                self._responder.id, self._progress_token, turn.session_id, turn.turn_id, new_key()
            )
            await self._responder.stream.mark(place.encoded(), RETRY_SECONDS)


def come_back(key: str) -> Json:
    """Has a current client repeat its call, with the key."""
    return {"resultType": "input_required", "requestState": key}
