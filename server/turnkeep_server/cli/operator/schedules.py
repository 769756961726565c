"""`turnkeep schedules`: lists, makes and changes schedules."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf import json_format

from turnkeep import v1
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import Page, json_line

_HEADINGS = ("SCHEDULE", "OWNER", "WHEN", "NEXT", "LAST", "OUTCOME", "SESSION", "WHY")
_WHY = {
    v1.SCHEDULE_OUTCOME_SKIPPED: "the last turn had not ended",
    v1.SCHEDULE_OUTCOME_MISSED: "it was more than a minute late",
}
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


def schedules(sessions: Sessions, flags: Namespace) -> None:
    stub, call = sessions.client.schedule_stub, sessions.call
    named = {"schedule_id": flags.id, "owner": flags.owner}
    if flags.owner and flags.action in ("put", "trigger"):
        raise SetupError(f"--owner: {flags.action} acts only on your own schedules")
    match flags.action:
        case "list":
            found = _matching(sessions, flags)
            _show(itertools.islice(found, None if flags.all else flags.limit), flags)
            if next(found, None):
                Page(sys.stderr).line("There are more: add --all")
        case "put":
            put = v1.PutScheduleRequest(schedule=_wanted(flags))
            _show([call(stub.PutSchedule, put).schedule], flags)
        case "pause":
            _show([call(stub.PauseSchedule, v1.PauseScheduleRequest(**named)).schedule], flags)
        case "resume":
            _show([call(stub.ResumeSchedule, v1.ResumeScheduleRequest(**named)).schedule], flags)
        case "trigger":
            turn = call(stub.TriggerSchedule, v1.TriggerScheduleRequest(schedule_id=flags.id))
            _say(json_line(turn), f"started {turn.turn_id} in {turn.session_id}", flags)
        case "delete":
            response = call(stub.DeleteSchedule, v1.DeleteScheduleRequest(**named))
            if not response.deleted:
                raise SetupError(f"no schedule has the id {quoted(flags.id)}")
            _say(json_line(response), "deleted", flags)


def _matching(sessions: Sessions, flags: Namespace) -> Iterator[v1.Schedule]:
    size = 1000 if flags.all else min(flags.limit + 1, 1000)
    request = v1.ListSchedulesRequest(owner=flags.owner, page_size=size)
    while True:
        page = sessions.call(sessions.client.schedule_stub.ListSchedules, request)
        yield from page.schedules
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _wanted(flags: Namespace) -> v1.Schedule:
    request = _request_in(flags.request) if flags.request else v1.StartRequest()
    request.MergeFrom(v1.StartRequest(task=flags.task, session_key=flags.session))
    request.labels.update(flags.label)
    request.priority = wording.priority(flags.priority) or request.priority
    config = v1.AgentConfig(agent_id=flags.agent, model=flags.model, system_prompt=flags.system)
    if config.ListFields():
        request.config.MergeFrom(config)
        # As with `run`, the flags leave the rest of a session's config as it is.
        request.merge_config |= flags.request is None
    return v1.Schedule(
        schedule_id=flags.id,
        cron=flags.cron,
        time_zone=flags.time_zone,
        every=flags.every,
        request=request,
        overlap=v1.Overlap.Value(f"OVERLAP_{flags.overlap or 'unspecified'}".upper()),
        catch_up=v1.CatchUp.Value(f"CATCH_UP_{flags.catch_up or 'unspecified'}".upper()),
        paused=flags.paused,
    )


def _request_in(path: Path) -> v1.StartRequest:
    try:
        return json_format.Parse(path.read_text("utf-8-sig"), v1.StartRequest())
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except (json_format.ParseError, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0]
        raise SetupError(f"{path} is not a StartRequest as JSON: {cause}") from None


def _say(as_json: str, text: str, flags: Namespace) -> None:
    if flags.json:
        sys.stdout.write(as_json)
    else:
        Page(sys.stdout).line(f"{flags.id}: {text}")


def _show(found: Iterable[v1.Schedule], flags: Namespace) -> None:
    if flags.json:
        sys.stdout.writelines(map(json_line, found))
    else:
        Page(sys.stdout).table(_HEADINGS, map(_row, found))


def _row(schedule: v1.Schedule) -> tuple[str, ...]:
    outcome = schedule.last_outcome
    return (
        schedule.schedule_id,
        schedule.owner,
        f"{schedule.cron} {schedule.time_zone or 'UTC'}" if schedule.cron else _every(schedule),
        "paused" if schedule.paused else wording.moment(schedule.next_time),
        wording.moment(schedule.last_time),
        v1.ScheduleOutcome.Name(outcome).rpartition("_")[2].lower() if outcome else "",
        schedule.last_session_id,
        _WHY.get(outcome, schedule.last_error.message),
    )


def _every(schedule: v1.Schedule) -> str:
    seconds = schedule.every.ToTimedelta().total_seconds()
    unit, size = next((each for each in _UNITS if seconds % each[1] == 0), ("s", 1))
    return f"every {seconds / size:.14g}{unit}"
