"""One session, as a page drives it: takes what is new in a post, and follows the turn."""

import functools
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.api.http.chats.history import History
from turnkeep_server.api.http.chats.narration import (
    LOGGED,
    Called,
    Happening,
    Narrator,
    Opened,
)
from turnkeep_server.api.http.chats.posts import Message, Post
from turnkeep_server.api.http.following import follow
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.naming import session_named
from turnkeep_server.api.http.reads import named_session, whole
from turnkeep_server.base.errors import Refusal, invalid
from turnkeep_server.sessions.request_ids import fingerprint

# Is given None while the turn is quiet.
Page = Callable[[Happening | None], Awaitable[None]]


class Ending(NamedTuple):
    result: v1.AgentResult
    calls: list[Called]  # For the page to run.
    approvals: list[Called]  # For it to decide.


class Chat:
    """For one HTTP request. Each of its methods may raise `Refusal`."""

    def __init__(self, gateway: Gateway, agent_id: str, key: str) -> None:
        self.session = v1.Session()  # As it was last seen. It has no id if it is yet to be made.
        self._gateway = gateway
        self._agent_id = None if agent_id == "default" else agent_id
        self._key = key
        self._may_approve = self._is_end_user = False
        self._unsent: list[v1.RunStreamRequest] = []  # Popped, so that no stream holds its files.
        self._cursor = 0

    async def look(self) -> "Chat":
        identity = await self._gateway.identity()
        self._may_approve = "approve" in identity.scopes
        self._is_end_user = identity.user is not None
        self.session = await named_session(self._gateway, self._key) or self.session
        self._cursor = self.session.last_sequence
        return self

    @property
    def has_failed(self) -> bool:
        return self.session.state in (v1.AGENT_STATE_FAILED, v1.AGENT_STATE_INTERRUPTED)

    @property
    def has_message(self) -> bool:
        return bool(self._unsent)

    def history(self) -> Awaitable[History]:
        """Up to the last event that this request has seen."""
        return History.read(self._gateway, self.session.session_id, self._cursor)

    async def stop(self) -> bool:
        if not self.session.session_id:
            return False
        request = v1.InterruptRequest(session_id=self.session.session_id, reason="stopped")
        return bool((await self._gateway.call(request)).interrupted)

    async def take(self, post: Post, *, again: bool = False) -> bool:
        """Sends the answers that the turn waits for, and says if there were any.

        The message is kept for `send`. With `again`, it counts as new after a turn that failed.
        """
        session_id = self.session.session_id
        calls = {call.id for call in self.session.pending_tool_calls}
        approvals = {call.id for call in self.session.pending_approvals}
        results = [each for each in post.results if each.tool_call_id in calls]
        decisions = [each for each in post.decisions if each.tool_call_id in approvals]
        if results:
            submission = v1.SubmitToolResultRequest(session_id=session_id, results=results)
            self.session = (await self._gateway.call(submission)).session
        for decision in decisions:
            decision.session_id = session_id
            self.session = (await self._gateway.call(decision)).session
        if post.message and not post.message.id.startswith(LOGGED):
            attempt = self.session.turn_id if again and self.has_failed else ""
            self._unsent.append(self._request(post, post.message, attempt))
        return bool(results or decisions)

    async def send(self, page: Page) -> Ending | None:
        """Sends the message, and follows its turn. None if it is old, and its turn is not known."""
        try:
            return await self._follow(page, None)
        except Refusal as refusal:
            if refusal.reason != v1.ERROR_REASON_REQUEST_ID_REUSED:
                raise
        return None

    async def start(self) -> None:
        """Sends the message, and waits for nothing."""
        sent = self._unsent.pop()
        request = v1.StartRequest(**{each.name: value for each, value in sent.ListFields()})
        try:
            await self._gateway.call(request)
        except Refusal as refusal:
            if refusal.reason != v1.ERROR_REASON_REQUEST_ID_REUSED:
                raise
        await self.look()

    def rejoin(self, page: Page, opened: Opened) -> Awaitable[Ending]:
        """Tells an answer from its start."""
        return self._follow(page, opened)

    def _request(self, post: Post, message: Message, attempt: str) -> v1.RunStreamRequest:
        request = v1.RunStreamRequest(
            **session_named(self._key),
            task=message.text,
            attachments=message.attachments,
            request_id=fingerprint("chat", self._key, message.id, message.text, attempt).hex(),
        )
        # An answer to a question may not change the config. Its repeat then differs from it, and
        # so is not taken for the message that began the turn.
        if not any(call.question for call in self.session.pending_tool_calls):
            request.config.CopyFrom(
                v1.AgentConfig(agent_id=self._agent_id, client_tools=post.tools)
            )
            request.merge_config = True
        if not self._is_end_user:
            request.instructions = post.context
        elif post.context:
            data = post.context.encode()
            request.attachments.add(media_type="text/plain", name="context", data=data)
        return request

    async def _follow(self, page: Page, opened: Opened | None) -> Ending:
        narrator = Narrator(functools.partial(whole, self._gateway), has_deltas=True)
        before, is_sending = self.session, opened is None

        async def listen(event: v1.Event) -> None:
            nonlocal opened
            self._cursor = max(self._cursor, event.sequence)
            if opened is None and event.HasField("user_message"):
                opened = Opened(event.turn_id, event.sequence)
                self.session = v1.Session(session_id=event.session_id)
                is_new = event.sequence > before.last_sequence
                if is_new and event.turn_id != before.turn_id and self._waits_for_page(before):
                    await self._pass_over(before.turn_id)
                await page(opened)
            if event.HasField("heartbeat"):
                await page(None)
            async for happening in narrator.tell(event):
                await page(happening)

        def followed(request: v1.RunStreamRequest | v1.WatchRequest) -> Awaitable[v1.AgentResult]:
            turn_id = opened.turn_id if opened else ""
            return follow(self._gateway, request, listen, turn_id, self._waits_for_page)

        def after(sequence: int) -> v1.WatchRequest:
            return v1.WatchRequest(session_id=self.session.session_id, after_sequence=sequence)

        result = await followed(after(opened.sequence - 1) if opened else self._unsent.pop())
        while is_sending and result.blocked_by_turn_id:
            await self._pass_over(result.blocked_by_turn_id)
            result = await followed(after(result.last_sequence))
        called = functools.partial(narrator.called, result.session_id)
        calls = [await called(c) for c in result.pending_tool_calls if not c.question]
        approvals = [await called(c) for c in result.pending_approvals if self._may_approve]
        return Ending(result, calls, approvals)

    async def _pass_over(self, turn_id: str) -> None:
        """The page has gone on to a new message, so that turn would wait for it in vain."""
        request = v1.InterruptRequest(
            session_id=self.session.session_id, turn_id=turn_id, reason="a new message came instead"
        )
        await self._gateway.call(request)

    def _waits_for_page(self, session: v1.Session) -> bool:
        approvals = session.pending_approvals if self._may_approve else ()
        return any(not call.background for call in (*session.pending_tool_calls, *approvals))


def route(path: str) -> tuple[str, str, str]:
    """The last three parts of `/PROTOCOL/AGENT/ID/ACTION`, whose last two may be left out."""
    agent_id, _, rest = path[1:].partition("/")[2].partition("/")
    key, _, action = rest.rpartition("/")
    if not agent_id or (action and not key):
        raise invalid("the path", "must name an agent, or default, and may add /ID/ACTION")
    return agent_id, key, action
