"""Guards over a model's reply. They run before it is stored, and their verdicts go with it."""

from dataclasses import dataclass

from turnkeep import v1
from turnkeep.guards import Call
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.conversation.replies import Reply, RequestedCall
from turnkeep_server.core.log.state import Sessions, SessionState
from turnkeep_server.core.log.tool_names import WEB_SEARCH
from turnkeep_server.core.rules import guarding, work
from turnkeep_server.core.rules.guarding import INPUT, OUTPUT
from turnkeep_server.guards.calls import approval_reason, carried_by
from turnkeep_server.guards.screen import Blocked, Guards, Screen
from turnkeep_server.tools.contexts import context_of


@dataclass(frozen=True)
class ReplyGuards:
    _screen: Screen
    _config: v1.AgentConfig

    @classmethod
    def of(cls, guards: Guards, session: SessionState, sessions: Sessions) -> "ReplyGuards | None":
        """None on a server with no guards."""
        if not guards.agents.guards or (turn := session.active) is None:
            return None
        agent_ids = guarding.agents_of(guards.agents, session, sessions)
        screen = Screen(guards, agent_ids, context_of(session, turn), traces.of_turn(turn))
        return cls(screen, session.config)

    @property
    def holds_text(self) -> bool:
        return bool(self._screen.binding(OUTPUT))

    @property
    def holds_arguments(self) -> bool:
        """They may be a subagent's task, which has yet to pass that subagent's guards."""
        return self.holds_text or any(each.stage == INPUT for each in self._screen.agents.guards)

    def holds(self, reply: Reply) -> bool:
        return self.holds_text or (self.holds_arguments and bool(reply.calls))

    async def allow_search(self) -> bool:
        """The provider runs its searches unasked, so guards can only keep the tool from it."""
        try:
            return not await self._screen.call(Call("", WEB_SEARCH, "{}"))
        except Blocked:
            return False

    async def check_text(self, reply: Reply) -> None:
        """Leaves in the reply only what has passed."""
        reply.verdicts, written = self._screen.verdicts, (reply.text, reply.reasoning)
        try:
            reply.text = await self._screen.text(OUTPUT, reply.text)
        except Blocked as block:
            reply.text = reply.reasoning = reply.stop_detail = ""
            reply.calls, reply.stop_reason = [], v1.STOP_REASON_ERROR
            reply.block = v1.AgentError(
                reason=v1.ERROR_REASON_GUARD_BLOCKED,
                message=f"the reply was blocked: {block}",
                retryable=block.has_failed,
            )
        reply.reasoning = await self._or_nothing(reply.reasoning, "reasoning")
        reply.stop_detail = await self._or_nothing(reply.stop_detail, "stop_detail")
        if reply.text != written[0]:
            reply.citations = []  # They point into the old text, and may quote it.
        sources = [part for each in reply.citations for part in (each.url, each.title, each.quote)]
        if await self._or_nothing(cited := "\n".join(filter(None, sources)), "citations") != cited:
            reply.citations = []
        if reply.block or reply.reasoning != written[1]:
            # It holds the signed reasoning. Without that, the reply goes back as another model's.
            reply.native = b""
            for call in reply.calls:
                call.provider_id = ""

    async def _or_nothing(self, text: str, part: str) -> str:
        """For a part that the answer can stand without."""
        try:
            return await self._screen.text(OUTPUT, text, part)
        except Blocked:
            return ""

    async def check_calls(self, reply: Reply, message_id: str) -> None:
        """One at a time and in order, for a guard that keeps a running total."""
        for index, requested in enumerate(reply.calls):
            try:
                await self._check_call(requested, work.call_id(message_id, index))
            except Blocked as block:
                requested.block = str(block)

    async def _check_call(self, requested: RequestedCall, call_id: str) -> None:
        if requested.problem:  # A model may have made the name up, and end users are shown names.
            name = await self._or_nothing(requested.name, "tool name")
            if name != requested.name:
                requested.name, requested.problem = "unknown", "there is no tool of that name"
        call = Call(call_id, requested.name, requested.arguments)
        if carried := carried_by(self._screen, self._config, call):
            requested.arguments = "{}"  # Unless they pass.
            if requested.problem:  # Which may quote them.
                requested.problem = "its arguments must be a JSON object that matches its schema"
            else:
                requested.arguments = await carried.passed(call.arguments_json)
        if not requested.problem:
            call = Call(call_id, requested.name, requested.arguments)
            requested.approval_reason = await approval_reason(self._screen, self._config, call)
