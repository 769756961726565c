"""Sends what a request asks to its session, and reads the response."""

from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from turnkeep import v1
from turnkeep_server.api.call import Enough
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.naming import session_named
from turnkeep_server.api.http.openai import checks, configs, ids, logs
from turnkeep_server.api.http.openai.asks import Ask
from turnkeep_server.api.http.openai.errors import ID_HEADER, KEY_HEADER, Failure, of_refusal
from turnkeep_server.api.http.openai.histories import (
    GO_ON,
    OPENING_LABEL,
    UNSTORED_LABEL,
    History,
    Place,
)
from turnkeep_server.api.http.openai.ids import ResponseId
from turnkeep_server.api.http.openai.reading import Reading
from turnkeep_server.api.http.reads import named_session, status
from turnkeep_server.base.errors import Refusal, forget_frames, invalid, quoted

_BELONGS_IN_A_FORK = (
    v1.ERROR_REASON_SESSION_BUSY,
    v1.ERROR_REASON_SESSION_STOPPED,
    v1.ERROR_REASON_REQUEST_ID_REUSED,  # Its first try may have gone to one.
)


class Sending:
    def __init__(self, exchange: Exchange, gateway: Gateway, ask: Ask, reading: Reading) -> None:
        self._exchange = exchange
        self._gateway = gateway
        self._ask = ask
        self._reading = reading
        self._key = exchange.headers.get(KEY_HEADER, "")
        self._is_end_user = False
        self._to_the_end = True
        self._is_temporary = False  # The session was made for a request with `store` false.

    async def send(self, *, to_the_end: bool = True, is_completion: bool = False) -> None:
        """Without `to_the_end`, it returns once the response is open."""
        self._to_the_end, stops_if_left = to_the_end, is_completion and not self._key
        self._is_end_user = (await self._gateway.identity()).user is not None
        try:
            if self._is_end_user:
                checks.no_built_in_names(self._ask)
            await checks.safe_if_retry(self._exchange, self._gateway, self._ask)
            if self._ask.conversation:
                await self._in_conversation()
            elif self._ask.previous_id:
                await self._after_previous()
            else:
                await self._after_history()
            if to_the_end:
                await self._reading.follow(deltas=self._ask.body.stream)
        except Refusal as refusal:
            stops_if_left = False  # As at a shutdown, after which the turn goes on elsewhere.
            forget_frames(refusal)
            raise await self._failure_of(refusal) from None
        finally:
            if self._reading.is_open:
                with suppress(Refusal):
                    await self._clean_up(stops_if_left, is_completion)

    async def _failure_of(self, refusal: Refusal) -> Failure:
        """It asks for no retry that would be refused in turn, and so hide this cause."""
        failure = of_refusal(refusal)
        if failure.passes:
            with suppress(Refusal):
                failure.needs_key |= await checks.retry_needs_key(
                    self._exchange, self._gateway, self._ask
                )
        return failure

    async def _clean_up(self, stops: bool, is_completion: bool) -> None:
        reading = self._reading
        session_id, turn_id = reading.id.session_id, reading.id.turn_id
        if reading.status == "completed" and reading.result is None:
            only_asks = is_completion and all(call.question for call in reading.calls.values())
            if not only_asks or self._ask.is_found_by_words(self._is_end_user):
                return  # The turn waits for the caller's next request.
            stops = True  # The answer could not find this turn, and will start one of its own.
        if self._is_temporary:
            await self._gateway.call(v1.ReleaseSessionRequest(session_id=session_id))
        elif stops and reading.result is None:
            reason = "its Chat Completions request ended first"
            await self._gateway.call(
                v1.InterruptRequest(session_id=session_id, turn_id=turn_id, reason=reason)
            )

    async def _after_previous(self) -> None:
        ask, previous = self._ask, Reading(self._gateway)
        await previous.replay(ids.parse(ask.previous_id))
        if not previous.has_ended:
            text = "that response has not ended; wait for it, or cancel it"
            raise Failure(409, "response_in_progress", text, "previous_response_id")
        questions = [call.id for call in previous.calls.values() if call.question]
        place = Place(
            await status(self._gateway, previous.id.session_id),
            previous.id.turn_id,
            previous.handed_over_at,
            questions[0] if questions else "",
        )
        if ask.answered or place.is_unfinished:
            checks.all_answered(ask, previous.calls.keys() - questions)
        if unasked := ask.answered - {*previous.calls, *previous.approvals}:
            raise invalid("input", f"that response has no call {quoted(min(unasked))}")
        may_be_repeat = self._key and questions
        if ask.message and place.is_unfinished and place.is_answered and not may_be_repeat:
            text = "that response's question has been answered, and its turn has gone on"
            raise Failure(409, "question_answered", text, "previous_response_id")
        if previous.result is None and (
            place.is_unfinished or ask.answered or may_be_repeat or not ask.message
        ):
            await self._go_on(place)
        elif ask.message:
            await self._next_turn(place)
        else:
            raise invalid("input", "is empty, and that response's turn has ended")

    async def _in_conversation(self) -> None:
        """It never forks: the name must go on meaning the one session."""
        ask = self._ask
        if ask.config.agent_id == "default":  # A session that exists keeps its agent.
            ask.config.ClearField("agent_id")
        session = await named_session(self._gateway, ask.conversation)
        if session is None and not ask.answered:
            named = session_named(ask.conversation)
            await self._run(None, ask.config, merge_config=True, labels=ask.body.metadata, **named)
            return
        session = session or v1.Session()
        pending = [call for call in session.pending_tool_calls if not call.background]
        questions = [call.id for call in pending if call.question]
        if not (ask.answered or questions):
            await self._follow_turn(session, "")
            return
        checks.all_answered(ask, {call.id for call in pending}.difference(questions))
        asked = await logs.last_request(self._gateway, session, ask.answered or {questions[0]})
        await self._go_on(Place(session, asked.turn_id, asked.sequence))

    async def _after_history(self) -> None:
        ask = self._ask
        history = await History.of(self._gateway, ask, self._is_end_user)
        is_unstored = ask.body.store is False
        if not ask.history:
            if ask.answered:
                raise invalid("input", "send an answer after its call, or previous_response_id")
            self._is_temporary = is_unstored
            labels = {**ask.body.metadata, **history.labels()}
            await self._run(None, ask.config, merge_config=True, labels=labels)
            return
        checks.all_answered(ask, (call.id for call in ask.history[-1].tool_calls))
        place = await history.find()
        if place is None or (place.is_answered and not self._key):
            await self._import(history)
        elif place.waits_at:
            # An end user's sessions have no labels, but one with a key was not made here.
            is_unnamed = self._is_end_user and not place.session.session_key
            if is_unstored and (is_unnamed or UNSTORED_LABEL in place.session.labels):
                self._is_temporary = len(await logs.turn_ids(self._gateway, place.session)) == 1
            await self._go_on(place)
        else:
            await self._next_turn(place)

    async def _import(self, history: History) -> None:
        ask = self._ask
        if self._is_end_user or ask.decisions:
            text = "no session holds this history, and it cannot be imported; start a new chat"
            raise Failure(404, "conversation_not_found", text)
        creating = v1.CreateSessionRequest(
            config=v1.AgentConfig(agent_id=ask.config.agent_id or None),
            labels={**ask.body.metadata, **history.labels()},
            messages=ask.to_import(),
            user_id=ask.user_id,
            request_id=self._key and f"{self._key} import",
        )
        session = (await self._gateway.call(creating)).session
        del creating
        self._is_temporary = ask.body.store is False
        await self._first_turn_in(session, self._run(session, ask.config, merge_config=True))

    async def _next_turn(self, place: Place) -> None:
        try:
            await self._follow_turn(place.session, place.turn_id)
            return
        except Refusal as refusal:
            if refusal.reason not in _BELONGS_IN_A_FORK or self._is_end_user:
                raise
        forking = v1.ForkSessionRequest(
            session_id=place.session.session_id,
            through_turn_id=place.turn_id,
            request_id=self._key and f"{self._key} fork",
        )
        fork = (await self._gateway.call(forking)).session
        await self._first_turn_in(fork, self._follow_turn(fork, place.turn_id))

    async def _first_turn_in(self, made: v1.Session, running: Awaitable[None]) -> None:
        """A request that is refused leaves no session behind, unless a repeat is to find it."""
        try:
            await running
        except Refusal:
            if not (self._key or self._reading.is_open):
                await self._gateway.call(v1.ReleaseSessionRequest(session_id=made.session_id))
            raise

    async def _follow_turn(self, session: v1.Session, turn_id: str) -> None:
        """Settings last for one turn, but a session from another protocol keeps its own."""
        config, is_ours = self._ask.config, OPENING_LABEL in session.labels
        await self._run(
            session,
            await configs.replacing(self._gateway, session.config, config) if is_ours else config,
            merge_config=not is_ours,
            after_turn_id=turn_id,
            on_busy=v1.ON_BUSY_REJECT,
        )

    async def _go_on(self, place: Place) -> None:
        """Answers a turn that waits."""
        ask, session = self._ask, place.session
        session_id = session.session_id
        if session.turn_id == place.turn_id and not self._is_end_user:
            checks.same_settings(ask, session.config)
        opened = ResponseId(session_id, place.turn_id, place.waits_at, self._reading.id.is_json)
        if ask.message or await self._has_new_instructions(place):
            joining = self._turn(
                session_id=session_id, after_turn_id=place.turn_id, on_busy=v1.ON_BUSY_STEER
            )

            async def note(event: v1.Event) -> None:
                nonlocal opened
                if event.turn_id != place.turn_id:  # It had ended meanwhile.
                    opened = opened._replace(turn_id=event.turn_id, opening=event.sequence)
                raise Enough

            await self._gateway.read_events(joining, note)
            self._exchange.response_headers[ID_HEADER] = str(opened)
        for decision in ask.decisions:
            decision.session_id = session_id
            await self._gateway.call(decision)
        if ask.results:
            await self._gateway.call(
                v1.SubmitToolResultRequest(session_id=session_id, results=ask.results)
            )
        self._drop_input()
        await self._relabel(session)
        self._exchange.response_headers[ID_HEADER] = str(opened)
        await self._reading.replay(opened)

    async def _has_new_instructions(self, place: Place) -> bool:
        session_id, given = place.session.session_id, self._ask.instructions
        if not (given and place.is_unfinished):
            return False
        return given != await logs.instructions_of(self._gateway, session_id, place.turn_id)

    def _turn(self, **fields: Any) -> v1.RunStreamRequest:
        ask = self._ask
        return v1.RunStreamRequest(
            task=ask.message.text if ask.message else GO_ON,
            attachments=ask.message.attachments if ask.message else (),
            instructions=ask.instructions,
            request_id=self._key,
            skip_deltas=not ask.body.stream,
            priority=v1.PRIORITY_LOW
            if ask.body.service_tier == "flex"
            else v1.PRIORITY_UNSPECIFIED,
            user_id=ask.user_id,
            **fields,
        )

    async def _run(self, session: v1.Session | None, config: v1.AgentConfig, **fields: Any) -> None:
        reading = self._reading

        async def read(event: v1.Event) -> None:
            if not reading.is_open:
                reading.open_at(event)
                self._exchange.response_headers[ID_HEADER] = str(reading.id)
                self._drop_input()
                if session is not None:
                    await self._relabel(session)
            await reading.read(event)
            if not self._to_the_end:
                raise Enough

        if session is not None:
            fields["session_id"] = session.session_id
        await self._gateway.read_events(self._turn(config=config, **fields), read)

    def _drop_input(self) -> None:
        """A turn may take hours, and its files are large."""
        self._ask.history, self._ask.results, self._ask.message = [], [], None

    async def _relabel(self, session: v1.Session) -> None:
        if not self._ask.body.metadata.items() <= dict(session.labels).items():
            labels = self._ask.body.metadata
            await self._gateway.call(
                v1.UpdateSessionRequest(session_id=session.session_id, labels=labels)
            )
