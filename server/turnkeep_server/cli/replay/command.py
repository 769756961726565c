"""From the flags to trials, and from their results to reports and an exit status."""

import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from pathlib import Path

from turnkeep import v1
from turnkeep.client import Client
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.operator.agent_files import read_agent
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output.files import check_writable, save
from turnkeep_server.cli.output.text import Page
from turnkeep_server.cli.remote import Remote
from turnkeep_server.cli.replay import cases, reports, saving, selection
from turnkeep_server.cli.replay.checks import Checks, checks_of
from turnkeep_server.cli.replay.logs import LoggedTurn
from turnkeep_server.cli.replay.outcomes import Comparison
from turnkeep_server.cli.replay.running import Runner, Trial
from turnkeep_server.config.decode import BadValue, decode

REGRESSED = 3  # The exit status. 1 is for a command that could not tell, and 2 is argparse's.

_CHANGES = ("as_agent", "agent_file", "model", "system")
_RESULTS = ("judge_model", "json", "output", "junit")
_PATIENCE_SECONDS = 60  # For a server that goes away, once it has answered.


def replay(flags: Namespace) -> None:
    selection.check_selection(flags)
    if flags.save:
        for_a_run = (*_CHANGES, *cases.Expect.__struct_fields__, *_RESULTS)
        selection.refuse_flags(flags, for_a_run, "--save, which runs nothing")
    _check_files(flags)
    change, checks = _change(flags), _checks_of_flags(flags)
    trials = _of_file(flags.cases, flags.case) if flags.cases else []
    remote = Remote.from_flags(flags)

    def connect(seconds: float) -> Client:
        return Client(remote.address, token=remote.token, tls=remote.tls, retry_for=seconds)

    with remote.explaining_errors():
        with connect(5) as client:
            Sessions(client).agents()  # So that a wrong address is soon told.
        with connect(_PATIENCE_SECONDS) as client:
            sessions = Sessions(client)
            if flags.save:
                saving.save_cases(flags.save, selection.chosen_turns(sessions, flags))
                return
            if not flags.cases:
                turns = selection.chosen_turns(sessions, flags)
                trials = [_of_export(t) if flags.export else _of_store(t) for t in turns]
            for trial in trials:
                _lay_over(trial.request.config, change)
                trial.checks += checks
            Runner(sessions, remote, flags).run(trials)
    _report([trial.comparison for trial in trials], flags)


def _check_files(flags: Namespace) -> None:
    taken = {each.resolve() for each in (flags.cases, flags.export, flags.agent_file) if each}
    for path in filter(None, (flags.save, flags.output, flags.junit)):
        check_writable(path)
        if path.resolve() in taken:
            raise SetupError(f"cannot write {path}: another flag names the same file")
        taken.add(path.resolve())


def _change(flags: Namespace) -> v1.AgentConfig:
    config = read_agent(flags.agent_file).config if flags.agent_file else v1.AgentConfig()
    given = v1.AgentConfig(agent_id=flags.as_agent, model=flags.model, system_prompt=flags.system)
    _lay_over(config, given)
    return config


def _lay_over(config: v1.AgentConfig, change: v1.AgentConfig) -> None:
    for field, _ in change.ListFields():
        config.ClearField(field.name)  # type: ignore[arg-type]
    config.MergeFrom(change)


def _checks_of_flags(flags: Namespace) -> Checks:
    given = {name: getattr(flags, name) for name in cases.Expect.__struct_fields__}
    try:
        return checks_of(decode(given, cases.Expect), Path())
    except BadValue as error:
        raise SetupError(f"--{error.key.replace('_', '-')}: {error.problem}") from None


def _of_file(path: Path, names: Collection[str]) -> list[Trial]:
    def checks(expect: cases.Expect, place: str = "") -> Checks:
        try:
            return checks_of(expect, path.parent)
        except BadValue as error:
            raise SetupError(f"{path}: {place}expect.{error}") from None

    found, expect = cases.read_cases(path)
    if unknown := set(names) - {case.name for case in found}:
        raise SetupError(f"{path}: no case is named {quoted(min(unknown))}")
    if not found:
        raise SetupError(f"{path}: it has no [[cases]], so nothing was checked")
    shared = checks(expect)
    return [
        Trial(
            Comparison(case.name, case.message, cases.old_outcome(case)),
            cases.replay_request(case),
            shared + checks(case.expect, f"case {quoted(case.name)}: "),
        )
        for case in found
        if not names or case.name in names
    ]


def _of_store(turn: LoggedTurn) -> Trial:
    old = turn.outcome
    return Trial(
        Comparison(old.turn_id, turn.message, old, skipped=turn.obstacle),
        v1.ReplayTurnRequest(session_id=old.session_id, turn_id=old.turn_id),
    )


def _of_export(turn: LoggedTurn) -> Trial:
    old, obstacle = turn.outcome, saving.obstacle_to_saving(turn)
    trial = Trial(Comparison(old.turn_id, turn.message, old, skipped=obstacle))
    if not obstacle:
        trial.request = cases.replay_request(decode(saving.case_table(turn), cases.Case))
    return trial


def _report(turns: Sequence[Comparison], flags: Namespace) -> None:
    """Files come first, so that a closed stdout loses nothing that was paid for."""
    if flags.output:
        save(flags.output, map(str.encode, reports.json_lines(turns)))
    if flags.junit:
        source = flags.cases or flags.export or "turnkeep replay"
        save(flags.junit, [reports.junit(turns, str(source))])
    if flags.json:
        sys.stdout.writelines(reports.json_lines(turns))
    else:
        reports.show(turns, Page(sys.stdout), quiet=flags.quiet)
    sys.stdout.flush()
    Page(sys.stderr).line(f"{reports.summary(turns)}.")
    verdicts = {turn.verdict for turn in turns}
    if "regressed" in verdicts:
        sys.exit(REGRESSED)
    if first := next((turn for turn in turns if turn.verdict == "error"), None):
        cause = first.error or next(f.detail for f in first.findings if f.passed is None)
        raise SetupError(f"could not check {quoted(first.name)}: {cause}")
    if "passed" not in verdicts:
        raise SetupError("every turn was skipped, so nothing was checked")
