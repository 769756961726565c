"""Runs the replays, a few at a time, and makes their checks."""

import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field

import grpc

from turnkeep import v1
from turnkeep.client import CallError
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.operator.retrying import ABOUT_ONE_TURN
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.progress import progress_bar
from turnkeep_server.cli.remote import Remote
from turnkeep_server.cli.replay import judge
from turnkeep_server.cli.replay.checks import Checks
from turnkeep_server.cli.replay.logs import LoggedTurn
from turnkeep_server.cli.replay.outcomes import Comparison, Finding, Outcome
from turnkeep_server.cli.replay.selection import stored_turns

_LOOK_SECONDS = 1.0  # How soon a worker sees that the command is ending.
# A turn that fails for one of these has got worse. Any other failure says nothing of the agent.
_THE_AGENTS_FAULT = (
    v1.ERROR_REASON_MAX_ITERATIONS,
    v1.ERROR_REASON_MODEL_CALL_BUDGET,
    v1.ERROR_REASON_TOKEN_BUDGET,
    v1.ERROR_REASON_SUBAGENT_BUDGET,
    v1.ERROR_REASON_INVALID_OUTPUT,
    v1.ERROR_REASON_CONTEXT_OVERFLOW,
    v1.ERROR_REASON_GUARD_BLOCKED,
)


@dataclass
class Trial:
    comparison: Comparison
    request: v1.ReplayTurnRequest = field(default_factory=v1.ReplayTurnRequest)
    checks: Checks = field(default_factory=Checks)


class _NotRun(Exception):
    """A replay did not come to an end of its own."""


class Runner:
    def __init__(self, sessions: Sessions, remote: Remote, flags: Namespace) -> None:
        self._sessions, self._remote, self._flags = sessions, remote, flags
        self._call, self._stub = sessions.call, sessions.stub
        self._ending = threading.Event()
        self._cause = "the command was interrupted"

    def run(self, trials: Sequence[Trial]) -> None:
        """Fills in each comparison. A user's checks run on this thread, one at a time."""
        counts: Counter[str] = Counter()
        with progress_bar() as bar, ThreadPoolExecutor(self._flags.parallel) as workers:
            task = bar.add_task("replayed", total=len(trials), note="")
            try:
                for done in as_completed([workers.submit(self._try, each) for each in trials]):
                    trial = done.result()
                    turn = trial.comparison
                    if turn.new:
                        turn.findings[:0] = trial.checks.findings(turn, turn.new)
                    counts[turn.verdict] += 1
                    bar.update(task, advance=1, note=wording.tally(counts))
            finally:
                self._ending.set()

    def _try(self, trial: Trial) -> Trial:
        turn = trial.comparison
        if turn.skipped:
            return trial
        try:
            new = turn.new = self._replayed(trial.request).outcome
        except _NotRun as error:
            turn.error = str(error)
        except CallError as error:
            if error.reason == v1.ERROR_REASON_REPLAY_UNSUPPORTED:
                turn.skipped = str(error)
            else:
                turn.error = self._explained(error)
        else:
            turn.findings += (self._judged(each, turn, new) for each in trial.checks.judged)
        return trial

    def _judged(self, requirement: str, turn: Comparison, new: Outcome) -> Finding:
        request = judge.question(requirement, turn, new, self._flags.judge_model)
        try:
            judgement = self._replayed(request, keep=False)
        except (_NotRun, CallError) as error:
            cause = self._explained(error) if isinstance(error, CallError) else error
            return Finding("judge", None, f"the judge could not be asked: {cause}")
        turn.judgements.append(judgement.outcome)
        return judge.finding(requirement, judgement.outcome, judgement.result)

    def _explained(self, error: CallError) -> str:
        """An error that is not about one turn would be the same for the rest, so it ends them."""
        cause = self._remote.explanation(error)
        if error.code not in ABOUT_ONE_TURN and error.reason != v1.ERROR_REASON_NOT_ALLOWED:
            self._cause = cause
            self._ending.set()
        return cause

    def _replayed(self, request: v1.ReplayTurnRequest, *, keep: bool = True) -> LoggedTurn:
        if self._ending.is_set():
            raise _NotRun(self._cause)
        request.priority = wording.priority(self._flags.priority)
        started = self._call(self._stub.ReplayTurn, request)
        try:
            self._wait(started)
            logged = stored_turns(self._sessions, started.session_id, {started.turn_id})
        finally:
            if not keep:  # It quotes a conversation, and erasing that one's user would not find it.
                release = v1.ReleaseSessionRequest(session_id=started.session_id)
                self._call(self._stub.ReleaseSession, release)
        result = logged[started.turn_id].result
        if (
            result.state != v1.AGENT_STATE_COMPLETED
            and result.error.reason not in _THE_AGENTS_FAULT
        ):
            cause = result.error.message or result.interrupt_reason or "no reason was given"
            raise _NotRun(f"the replay ended as {wording.state_name(result.state)}: {cause}")
        return logged[started.turn_id]

    def _wait(self, started: v1.ReplayTurnResponse) -> None:
        """A replay that is given up is interrupted, so that it spends no more."""
        session_id, seconds = started.session_id, self._flags.timeout.total_seconds()
        request = v1.WaitRequest(session_id=session_id, turn_id=started.turn_id)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._ending.is_set():
            try:
                waited = self._sessions.client.call(self._stub.Wait, request, timeout=_LOOK_SECONDS)
            except CallError as error:
                if error.code not in (
                    grpc.StatusCode.DEADLINE_EXCEEDED,
                    grpc.StatusCode.UNAVAILABLE,
                ):
                    raise
                if error.code is grpc.StatusCode.UNAVAILABLE:
                    self._status(session_id)  # This waits for the server with more patience.
                continue
            if waited.result.done:
                return
            request.after_sequence = waited.result.last_sequence  # Somebody has paused it.
        session = self._status(session_id)
        self._sessions.client.interrupt(session_id, started.turn_id, "turnkeep replay gave up")
        if self._ending.is_set():
            raise _NotRun(self._cause)
        words = (f"not done in {seconds:,.0f} s", wording.wait(session), session.wait_detail)
        raise _NotRun(": ".join(filter(None, words)))

    def _status(self, session_id: str) -> v1.Session:
        return self._call(self._stub.Status, v1.StatusRequest(session_id=session_id)).session
