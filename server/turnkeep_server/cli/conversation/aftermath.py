"""What goes on in a session between the command's turns: background calls, and later turns."""

from contextlib import aclosing

from turnkeep import v1
from turnkeep.client import AsyncClient, CallError
from turnkeep.client._calls import confirmation, was_overtaken
from turnkeep.client._events import large_fields
from turnkeep_server.cli.conversation.asking import Approvals, terminal
from turnkeep_server.cli.conversation.display import Display
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import brief
from turnkeep_server.core.log.lifecycle import GROUPS


class Aftermath:
    """With `is_private`, the server ends with the command, and has nobody else to approve."""

    def __init__(self, client: AsyncClient, display: Display, *, is_private: bool) -> None:
        self._client = client
        self._display = display
        self._is_private = is_private
        self._session_id = ""
        self._read_through = 0
        self._own_turns: set[str] = set()

    def note_own(self, turn: v1.AgentResult) -> None:
        self._session_id = turn.session_id
        self._read_through = self._read_through or turn.last_sequence
        self._own_turns.add(turn.turn_id)

    async def catch_up(self) -> v1.Session:
        """Shows the answers of other turns. A private server's approvals are asked for."""
        if not self._session_id:
            return v1.Session()
        client, status = self._client, v1.StatusRequest(session_id=self._session_id)
        while True:
            session = (await client.call(client.stub.Status, status)).session
            await self._show_through(session.last_sequence)
            if not (self._is_private and session.pending_approvals and _has_terminal()):
                return session
            await self._decide(session.pending_approvals[0])

    async def finish(self) -> None:
        """Lets a private server end what it has begun, and says what is left."""
        session, has_said = await self.catch_up(), False
        while self._is_private and _is_working(session):
            if not has_said:
                self._display.note("[waiting for the background; Ctrl-C leaves]")
                has_said = True
            after = session.last_sequence
            news = self._client.watch(self._session_id, after_sequence=after, follow=True)
            async with aclosing(news):
                async for event in news:
                    if event.sequence:
                        break
            session = await self.catch_up()
        self._say_what_is_left(session)

    def _say_what_is_left(self, session: v1.Session) -> None:
        note = self._display.note
        for call in session.pending_approvals:
            how = f": turnkeep approve {session.session_id} {call.id}"
            note(f"[{brief(call.name)} waits for approval{'' if self._is_private else how}]")
        if others := session.background_calls - sum(
            c.background for c in session.pending_approvals
        ):
            note(f"[calls still in the background: {others}]")
        for turn in session.delayed_turns:
            note(f"[delayed: {wording.delayed(turn)}]")
        if self._is_private and (session.background_calls or session.delayed_turns):
            note(
                "[the private server ends now; these go on only if turnkeep serve has its --store]"
            )

    async def _show_through(self, sequence: int) -> None:
        client = self._client
        while self._read_through < sequence:
            ask = v1.ListEventsRequest(
                session_id=self._session_id, after_sequence=self._read_through
            )
            for event in (await client.call(client.stub.ListEvents, ask)).events:
                self._read_through = event.sequence
                if event.turn_id in self._own_turns:
                    continue
                if question := event.tool_requested.call.question:
                    self._display.aside("another turn asks", question)
                elif event.HasField("turn_finished"):
                    result = event.turn_finished.result
                    title = f"another turn {wording.state_name(result.state)}"
                    self._display.aside(title, result.error.message or result.output)

    async def _decide(self, call: v1.ToolCall) -> None:
        client = self._client
        for field in list(large_fields(call)):
            field.fill(await client.read_blob(self._session_id, field.blob_id))
        decision = await Approvals(self._display).ask(call)
        try:
            request = confirmation(self._session_id, call, decision)
            await client.call(client.stub.ConfirmToolCall, request)
        except CallError as error:
            if not was_overtaken(error):
                raise


def _has_terminal() -> bool:
    with terminal() as screen:
        return screen is not None


def _is_working(session: v1.Session) -> bool:
    """Whether more will happen with no help from outside."""
    pending = (*session.pending_approvals, *session.pending_tool_calls)
    running = session.background_calls - sum(call.background for call in pending)
    return running > 0 or session.state in GROUPS["Working"]
