"""The built-in tool `message_peer`, by which the sessions keyed `TEAM/MEMBER` reach one another."""

import asyncio
import json
from collections.abc import Awaitable, Callable

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.engine.job import STORE_RETRY_SECONDS, STORE_TROUBLE
from turnkeep_server.sessions.ids import new_id
from turnkeep_server.sessions.intake import Admitted, Target
from turnkeep_server.sessions.request_ids import Caller
from turnkeep_server.stored.v1.record_pb2 import Chain

_TAKEN = (v1.ERROR_REASON_REQUEST_ID_REUSED, v1.ERROR_REASON_REQUEST_RELEASED)


class Peers:
    def __init__(self, admit: Callable[[Caller, Target, Incoming], Awaitable[Admitted]]) -> None:
        self._admit = admit

    async def send(
        self, session: SessionState, turn: Turn, call_id: str, arguments_json: str
    ) -> v1.ToolResult:
        arguments = json.loads(arguments_json, parse_int=str)
        member, text = (
            arguments[key].encode(errors="replace").decode() for key in ("to", "message")
        )
        team, slash, own_name = session.origin.session_key.rpartition("/")
        member = member.removeprefix(f"{team}/")
        if not slash:
            return _not_sent("you are in no team, since your session's key is not TEAM/MEMBER")
        if member == own_name or "/" in member or not member.isprintable() or len(member) > 512:
            return _not_sent(f"{quoted(member)} is not another member of your team")

        # Each message of a chain takes one of its few request ids. That bounds the chain across
        # sessions and replicas, and a call that runs again after a crash finds its own id.
        target = Target(session_key=f"{team}/{member}", may_create=False)
        chain = turn.chain or Chain(id=turn.id)
        position = chain.position + 1
        while position <= limits.PEER_MESSAGES_PER_CHAIN:
            caller = Caller(session.origin.owner, request_id=f"message_peer {chain.id} {position}")
            message = Incoming(
                new_id("turn"),
                f"[A message from {own_name}, of your team:]\n{text}",
                chain=Chain(id=chain.id, position=position),
                sender=call_id,
                origin=v1.MESSAGE_ORIGIN_PEER,
                trace=traces.of_call(turn, call_id),
            )
            try:
                with await self._admit(caller, target, message):
                    return v1.ToolResult(content=f"Your message was delivered to {member}.")
            except Refusal as refusal:
                if refusal.reason in STORE_TROUBLE:
                    await asyncio.sleep(STORE_RETRY_SECONDS)
                elif refusal.reason in _TAKEN:
                    position += 1
                elif refusal.reason == v1.ERROR_REASON_SESSION_NOT_FOUND:
                    return _not_sent(f"your team has no member {quoted(member)}")
                else:
                    return _not_sent(str(refusal))
        return _not_sent("the team has sent as many messages as it may; give your final answer")


def _not_sent(why: str) -> v1.ToolResult:
    text = f"The message was not sent: {why}."
    return v1.ToolResult(content=text, is_error=True, outcome=v1.TOOL_OUTCOME_NOT_RUN)
