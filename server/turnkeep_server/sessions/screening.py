"""Puts what callers send before the guards: messages, users' answers, and edits of calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from turnkeep import v1
from turnkeep.guards import Call
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.state import Phase, Sessions, SessionState, Turn
from turnkeep_server.core.log.tool_names import ASK_USER, MESSAGE_PEER
from turnkeep_server.core.rules import admission, guarding
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.commands import answers, updates
from turnkeep_server.core.rules.guarding import INPUT
from turnkeep_server.engine.blobs import read_blob
from turnkeep_server.engine.engine import Command, Engine
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.user_quotas import UserQuotas
from turnkeep_server.guards import calls, inputs
from turnkeep_server.guards.screen import Blocked, Guards, Screen
from turnkeep_server.sessions.request_ids import ConfigMoved
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Origin
from turnkeep_server.telemetry.current import current_span
from turnkeep_server.tools.contexts import context_of


@dataclass(frozen=True)
class PassedMessage:
    message: Incoming
    screen: Screen

    def admit(self, change: Change, session: SessionState) -> str:
        now = _agents_for(self.screen.guards, session, change.session, self.message)
        if not set(change.agents.guards_of(now, INPUT)) <= set(self.screen.binding(INPUT)):
            raise ConfigMoved  # The session has come under more guards while these ran.
        turn_id = admission.admit(change, session, self.message)
        guarding.record(change, session, turn_id, self.screen.verdicts)
        return turn_id


@dataclass(frozen=True)
class Screening:
    _store: Store
    _engine: Engine
    _guards: Guards
    _users: UserQuotas

    @property
    def is_needed(self) -> bool:
        return bool(self._guards.agents.guards)

    async def message(
        self, live: LiveTree, session_id: str, origin: Origin, message: Incoming
    ) -> PassedMessage:
        """`origin` is for a session that is yet to be made. Of a block, only the verdicts stay."""
        exists = bool(live.head.version)
        session = live.folded(session_id).state if exists else self._unmade(session_id, origin)
        updates.check_user(session, origin.user_id)
        context = context_of(session, _joined(session, message))
        context = replace(context, context_json=message.context_json or context.context_json)
        agent_ids = _agents_for(self._guards, session, live.tree.session, message)
        screen = Screen(self._guards, agent_ids, context, message.trace)
        try:
            text, files = await self._passed(screen, live, message.text, message.attachments)
        except Blocked as block:
            if exists and (not message.sender or MESSAGE_PEER in session.config.tools):
                await self._record_block(live, session_id, screen, message.from_user)
            raise block.as_refusal("the message") from None
        return PassedMessage(replace(message, text=text, attachments=files), screen)

    async def history(
        self, session_id: str, origin: Origin, messages: Sequence[v1.AgentMessage]
    ) -> tuple[list[v1.AgentMessage], list[v1.GuardVerdict]]:
        session = self._unmade(session_id, origin)
        context = context_of(session, None)
        screen = Screen(self._guards, session.agent_ids, context, current_span.get())
        try:
            return await inputs.passed_history(screen, messages), screen.verdicts
        except Blocked as block:
            raise block.as_refusal("the message") from None

    async def results(
        self, owner: str, session_id: str, results: Sequence[v1.ToolResult], from_user: bool
    ) -> dict[str, answers.Guarded]:
        """By call id, those that a user may have written, as the input guards leave those."""
        passed = {}
        async with self._engine.opened(owner, session_id) as live:
            for given in results:
                session, entry = answers.find(live.tree, session_id, given.tool_call_id)
                if not entry.is_for_user or entry.result_digest or given.tool_call_id in passed:
                    continue
                screen = self._screen_for(live, session, given.tool_call_id)
                try:
                    text, files = await self._passed(screen, live, given.content, given.attachments)
                except Blocked as block:
                    await self._record_block(live, session_id, screen, from_user)
                    raise block.as_refusal("the answer") from None
                passed[given.tool_call_id] = answers.Guarded(text, screen.verdicts, files)
        return passed

    async def edit(
        self, owner: str, session_id: str, call_id: str, arguments_json: str
    ) -> answers.Guarded | None:
        """An approver's edit may be blocked. If a guard asks, this is that approval."""
        async with self._engine.opened(owner, session_id) as live:
            session, entry = answers.find(live.tree, session_id, call_id)
            if entry.allowed is not None or (turn := session.holder_of(call_id)) is None:
                return None  # A repeat, or too late.
            screen = self._screen_for(live, session, call_id)
            call = Call(call_id, entry.name, arguments_json)
            try:
                if carried := calls.carried_by(screen, turn.agent, call):
                    call = replace(call, arguments_json=await carried.passed(arguments_json))
                await calls.approval_reason(screen, turn.agent, call)
            except Blocked as block:
                await self._record_block(live, session_id, screen)
                raise block.as_refusal("the edit").at("arguments_json") from None
            return answers.Guarded(call.arguments_json, screen.verdicts)

    def _unmade(self, session_id: str, origin: Origin) -> SessionState:
        agent_id = self._guards.agents.agent_id(origin.config)
        return SessionState(session_id, origin, agent_ids=frozenset({agent_id}))

    def _screen_for(self, live: LiveTree, session: SessionState, call_id: str) -> Screen:
        turn = session.holder_of(call_id)
        agent_ids = guarding.agents_of(self._guards.agents, session, live.tree.session)
        trace = traces.of_turn(turn) if turn else current_span.get()
        return Screen(self._guards, agent_ids, context_of(session, turn, call_id), trace)

    async def _passed(
        self, screen: Screen, live: LiveTree, text: str, files: Sequence[v1.Attachment]
    ) -> tuple[str, Sequence[v1.Attachment]]:
        if not screen.binding(INPUT):
            return text, files
        read = partial(read_blob, self._store, live, screen.context.session_id)
        return await screen.text(INPUT, text), await inputs.passed_attachments(screen, files, read)

    async def _record_block(
        self, live: LiveTree, session_id: str, screen: Screen, from_user: bool = False
    ) -> None:
        def decide(change: Change) -> None:
            if not (session := change.commanded(session_id)).stopped:
                guarding.record(change, session, "", screen.verdicts)

        user_id = screen.context.user_id if from_user else ""
        await self._users.run(self._engine, live, Command(decide), live.head.owner, user_id)


def _joined(session: SessionState, message: Incoming) -> Turn | None:
    """The turn whose context a steer or an answer has, unless it brings its own."""
    turn = session.active
    is_asking = turn and any(call.name == ASK_USER for call in turn.pending(Phase.WITH_CALLER))
    is_answer = is_asking and message.origin == v1.MESSAGE_ORIGIN_CALLER and not message.start_time
    return turn if is_answer or message.on_busy == v1.ON_BUSY_STEER else None


def _agents_for(
    guards: Guards, session: SessionState, sessions: Sessions, message: Incoming
) -> set[str]:
    """Those of the session, of the message's config, and of any subagent that it may answer."""
    agents = guards.agents
    found = guarding.agents_of(agents, session, sessions)
    found.add(agents.agent_id(session.last_requested if message.config is None else message.config))
    for call in session.active.pending(Phase.WITH_CALLER) if session.active else ():
        if call.name == ASK_USER and call.origin_session_id:
            found |= guarding.agents_of(agents, sessions(call.origin_session_id), sessions)
    return found
