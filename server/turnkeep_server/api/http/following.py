"""Follows one turn for a translator, until it ends or needs its caller.

The other protocols answer each request with one stream, which must end when there is something for
the caller to do. They also know no blobs, and build a reply from its deltas alone.
"""

from collections import Counter
from collections.abc import Callable

from turnkeep import v1
from turnkeep_server.api.call import Enough
from turnkeep_server.api.http.gateway import Gateway, Listener
from turnkeep_server.api.http.reads import status, whole
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.limits import PAGE_SIZE
from turnkeep_server.core.log.lifecycle import NEEDS_CALLER

_SIGNS = ("state_changed", "tool_requested", "approval_requested", "tool_finished")


async def follow(
    gateway: Gateway,
    request: v1.RunStreamRequest | v1.WatchRequest,
    listener: Listener,
    turn_id: str = "",
    needs_caller: Callable[[v1.Session], bool] = lambda _: True,
) -> v1.AgentResult:
    """Gives the listener the turn's events, and heartbeats. A `WatchRequest` needs the `turn_id`.

    Before each `assistant_message` come all of its deltas, even if it was stored long ago. The
    result of a turn that has ended is that of `turn_finished`, which has no lists of messages.
    It follows on through a wait that `needs_caller` says is for somebody else.
    """
    following = _Following(gateway, listener, turn_id, needs_caller, request)
    if isinstance(request, v1.WatchRequest) and (
        waiting := await following.if_waiting(request.session_id, request.after_sequence)
    ):
        return waiting
    reading = gateway.read_events(request, following.read)
    del request
    await reading
    if following.result is None and following.session_id:  # `RunStream` ends at a question.
        following.result = await following.if_waiting(following.session_id, following.cursor)
    if following.result is None:
        text = "the turn's events ended before the turn did, or it ended before that cursor"
        raise Refusal(v1.ERROR_REASON_TURN_NOT_FOUND, text)
    return following.result


def watch_from(result: v1.AgentResult, *, deltas: bool) -> v1.WatchRequest:
    """For `follow`, to go on from a result whose turn has not ended."""
    return v1.WatchRequest(
        session_id=result.session_id,
        after_sequence=result.last_sequence,
        follow=True,
        skip_deltas=not deltas,
    )


class _Following:
    def __init__(
        self,
        gateway: Gateway,
        listener: Listener,
        turn_id: str,
        needs_caller: Callable[[v1.Session], bool],
        request: v1.RunStreamRequest | v1.WatchRequest,
    ) -> None:
        self.result: v1.AgentResult | None = None
        self.session_id = ""  # Until the first event.
        self.cursor = request.after_sequence
        self._gateway = gateway
        self._listener = listener
        self._turn_id = turn_id
        self._needs_caller = needs_caller
        self._deltas = not request.skip_deltas
        self._state = v1.AGENT_STATE_UNSPECIFIED  # As the events so far have it.
        self._looked_through = 0  # No event up to this one is a reason to ask the session again.
        self._look_again_at = 0  # The turn's last event, when it was found waiting further on.
        self._sent = Counter[tuple[str, int]]()  # Bytes, by message and channel.

    async def read(self, event: v1.Event) -> None:
        self.session_id, self.cursor = event.session_id, event.sequence or self.cursor
        self._turn_id = self._turn_id or event.turn_id
        is_own = event.turn_id == self._turn_id
        if is_own or event.HasField("heartbeat"):
            await self._pass_on(event)
        if is_own and event.HasField("turn_finished"):
            self.result = event.turn_finished.result
        elif self._may_wait(event, self.cursor):  # So may a turn that is ahead of this one.
            self.result = await self.if_waiting(event.session_id, self.cursor)
        if self.result is not None:
            raise Enough

    async def _pass_on(self, event: v1.Event) -> None:
        if event.HasField("delta"):
            delta = event.delta
            self._sent[delta.message_id, delta.channel] += len(delta.text.encode())
        elif event.HasField("assistant_message") and self._deltas:
            await self._send_missing_deltas(event)
        await self._listener(event)

    def _may_wait(self, event: v1.Event, cursor: int) -> bool:
        if self._look_again_at:
            return cursor >= self._look_again_at
        if event.HasField("state_changed"):
            self._state = event.state_changed.state
        # One wait may follow another with no change of state.
        is_a_sign = event.WhichOneof("kind") in _SIGNS and self._state in NEEDS_CALLER
        return event.HasField("heartbeat") or (is_a_sign and cursor > self._looked_through)

    async def _send_missing_deltas(self, event: v1.Event) -> None:
        reply = event.assistant_message
        for channel, shown, blob_id in (
            (v1.DELTA_CHANNEL_REASONING, reply.reasoning, reply.reasoning_blob_id),
            (v1.DELTA_CHANNEL_TEXT, reply.text, reply.text_blob_id),
        ):
            text = await whole(self._gateway, event.session_id, shown, blob_id)
            offset = self._sent.pop((reply.message_id, channel), 0)
            if rest := text.encode()[offset:].decode():
                delta = v1.Delta(
                    message_id=reply.message_id, channel=channel, offset=offset, text=rest
                )
                await self._listener(
                    v1.Event(session_id=event.session_id, turn_id=event.turn_id, delta=delta)
                )

    async def if_waiting(self, session_id: str, cursor: int) -> v1.AgentResult | None:
        """The log may be being replayed, so only the session can say whether it waits now."""
        self._look_again_at = 0
        session = await status(self._gateway, session_id)
        self._looked_through = session.last_sequence
        if session.state not in NEEDS_CALLER or not self._needs_caller(session):
            return None
        if cursor < session.last_sequence:
            unread = v1.ListEventsRequest(
                session_id=session_id, after_sequence=cursor, page_size=PAGE_SIZE
            )
            page = await self._gateway.call(unread)
            own = [event.sequence for event in page.events if event.turn_id == self._turn_id]
            if own or page.has_more:
                self._look_again_at = max(own, default=0)
                self._looked_through = cursor
                return None
        result = v1.AgentResult(session_id=session_id, turn_id=self._turn_id, last_sequence=cursor)
        if session.turn_id != self._turn_id:
            result.state, result.blocked_by_turn_id = v1.AGENT_STATE_QUEUED, session.turn_id
            return result
        result.state = session.state
        result.pending_tool_calls.extend(c for c in session.pending_tool_calls if not c.background)
        result.pending_approvals.extend(c for c in session.pending_approvals if not c.background)
        return result
