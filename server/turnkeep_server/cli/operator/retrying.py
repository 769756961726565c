"""`turnkeep retry`: retries the turns that match, and follows the new turns to their ends."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import grpc

from turnkeep import v1
from turnkeep.client import CallError
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.operator import listings
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.progress import progress_bar
from turnkeep_server.cli.output.text import Page, brief, print_json
from turnkeep_server.core.log.lifecycle import NEEDS_CALLER

LOOK_SECONDS = 2.0  # A turn that takes longer is asked what it waits for.
# Retrying these turns is no longer possible, and nothing that the operator could mend is wrong.
_OVERTAKEN = (v1.ERROR_REASON_TURN_NOT_RETRYABLE, v1.ERROR_REASON_SESSION_STOPPED)
# Any other error would be the same for every turn, so it ends the command.
ABOUT_ONE_TURN = (
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)


@dataclass(slots=True)
class _Retry:
    session_id: str
    turn_id: str
    retry_turn_id: str = ""
    outcome: str = "not sent"  # Then skipped, refused or started, and at last the new turn's state.
    detail: str = ""


def retry_turns(sessions: Sessions, flags: Namespace) -> None:
    turns = _chosen_turns(sessions, flags)
    if flags.dry_run:
        listings.print_turns(turns, as_json=flags.json)
        Page(sys.stderr).line(f"Turns to retry: {len(turns):,}. Nothing was changed.")
    else:
        retries = [_Retry(turn.session_id, turn.turn_id) for turn in turns]
        try:
            _Batch(sessions, flags).run(retries)
        finally:
            _report(retries, as_json=flags.json)
        is_fine = {"started", "completed"} | (set() if flags.turn else {"skipped"})
        if short := sum(each.outcome not in is_fine for each in retries):
            raise SetupError(f"{short:,} of {len(retries):,} did not complete")
    if sessions.may_lack_turns:
        raise SetupError(f"{listings.STILL_INDEXING}; run this again later")


def _chosen_turns(sessions: Sessions, flags: Namespace) -> list[v1.TurnSummary]:
    """Oldest first. All are read before any is retried, so no retry is itself among them."""
    if flags.turn is not None and not flags.session:
        raise SetupError("--turn needs its SESSION")
    whose = (flags.session, flags.label, flags.user, flags.owner)
    if not (flags.all or any((*whose, flags.reason, flags.since, flags.before))):
        raise SetupError("name a SESSION, or give --label, --reason, --since or --all")
    request = listings.turn_filters(sessions, flags)
    if not request.states:
        request.states.append(v1.AGENT_STATE_FAILED)
        if flags.turn is not None:
            request.states.append(v1.AGENT_STATE_INTERRUPTED)
    found = sessions.turns(request, None)
    if flags.turn is None:
        return [turn for turn in found if not turn.retried_by_turn_id][::-1]
    if named := [turn for turn in found if turn.turn_id == flags.turn]:
        return named
    raise SetupError(f"no failed or interrupted turn {quoted(flags.turn)} matches")


class _Batch:
    def __init__(self, sessions: Sessions, flags: Namespace) -> None:
        self._sessions = sessions
        self._stub = sessions.stub
        self._flags = flags

    def run(self, retries: Sequence[_Retry]) -> None:
        with progress_bar() as bar:
            sending = bar.add_task("sent ", total=len(retries), note="")
            for retry in retries:
                self._send(retry)
                bar.advance(sending)
            if self._flags.no_wait:
                return
            started = [each for each in retries if each.retry_turn_id]
            waiting = bar.add_task("ended", total=len(started), note="")
            for retry in started:
                while (note := self._wait_a_little(retry)) is not None:
                    bar.update(waiting, note=note)
                bar.update(waiting, advance=1, note="")

    def _send(self, retry: _Retry) -> None:
        model = self._flags.model
        request = v1.RetryTurnRequest(
            session_id=retry.session_id,
            turn_id=retry.turn_id,
            # Two commands that chose the same turn are given the same retry of it.
            request_id=f"retry:{retry.session_id}:{retry.turn_id}",
            priority=wording.priority(self._flags.priority or "low"),
            config=v1.AgentConfig(model=model) if model else None,
            merge_config=bool(model),
        )
        try:
            retry.retry_turn_id = self._sessions.call(self._stub.RetryTurn, request).turn_id
            retry.outcome = "started"
        except CallError as error:
            if error.reason == v1.ERROR_REASON_REQUEST_ID_REUSED:
                retry.outcome, retry.detail = "skipped", "it was retried already"
            elif error.code in ABOUT_ONE_TURN or error.reason == v1.ERROR_REASON_NOT_ALLOWED:
                retry.outcome = "skipped" if error.reason in _OVERTAKEN else "refused"
                retry.detail = str(error)
            else:
                raise

    def _wait_a_little(self, retry: _Retry) -> str | None:
        """What the new turn still waits for, or None once its outcome is known."""
        try:
            if result := self._result(retry):
                retry.outcome = wording.state_name(result.state)
                retry.detail = result.error.message or result.interrupt_reason
                return None
            status = v1.StatusRequest(session_id=retry.session_id)
            session = self._sessions.call(self._stub.Status, status).session
        except CallError as error:
            if error.reason != v1.ERROR_REASON_SESSION_NOT_FOUND:
                raise
            retry.outcome = "released"
            return None
        if session.state in NEEDS_CALLER and session.turn_id != retry.retry_turn_id:
            retry.outcome = "queued"
            retry.detail = f"it is behind {session.turn_id}, which needs its caller"
            return None
        return ": ".join(filter(None, [wording.wait(session), brief(session.wait_detail, 60)]))

    def _result(self, retry: _Retry) -> v1.AgentResult | None:
        request = v1.WaitRequest(session_id=retry.session_id, turn_id=retry.retry_turn_id)
        try:
            return self._sessions.client.call(self._stub.Wait, request, timeout=LOOK_SECONDS).result
        except CallError as error:
            # If the server is away, `Status` waits for it with more patience.
            if error.code in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE):
                return None
            raise


def _report(retries: Sequence[_Retry], *, as_json: bool) -> None:
    if as_json:
        print_json(map(asdict, retries))
    elif retries:
        rows = (
            (each.turn_id, each.session_id, each.retry_turn_id, each.outcome, brief(each.detail))
            for each in retries
        )
        Page(sys.stdout).table(("TURN", "SESSION", "RETRY", "OUTCOME", "DETAIL"), rows)
    summary = wording.tally(Counter(each.outcome for each in retries))
    Page(sys.stderr).line(f"{summary}." if retries else "No turn that matches is left to retry.")
