"""`turnkeep sessions` and `turnkeep turns`: from their flags to a request, and on to a table."""

import sys
from argparse import Namespace
from collections.abc import Iterable

from turnkeep import v1
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import Page, brief, print_json

STILL_INDEXING = "the server is still indexing an older release's turns, so some may be missing"
_KEY_CHARACTERS = 40


def list_sessions(sessions: Sessions, flags: Namespace) -> None:
    request = v1.ListSessionsRequest(
        labels=labels_of(flags),
        owner=flags.owner,
        user_id=flags.user,
        states=_states(flags),
        has_pending_approvals=flags.needs_approval,
        parent_session_id=flags.parent and sessions.find(flags.parent).session_id,
        replays=flags.replays,
        state_before=flags.before,
        query=flags.search,
        agent_id=flags.agent,
        start_time=flags.since,
        end_time=flags.until,
        page_token=flags.page_token,
    )
    found = sessions.matching(request, None if flags.all else flags.limit)
    if flags.json:
        print_json(found)
    else:
        headings = ("SESSION", "KEY", "OWNER", "STATE", "SINCE", "TOKENS", "COST")
        Page(sys.stdout).table(headings, map(_session_row, found))
    _offer_more(request.page_token, flags, "before", "since", "until")
    if sessions.may_lack_sessions:
        raise SetupError("the server is still indexing sessions, so some may be missing")


def list_turns(sessions: Sessions, flags: Namespace) -> None:
    request = turn_filters(sessions, flags)
    request.page_token = flags.page_token
    print_turns(sessions.turns(request, None if flags.all else flags.limit), as_json=flags.json)
    _offer_more(request.page_token, flags, "since", "before")
    if sessions.may_lack_turns:
        raise SetupError(STILL_INDEXING)


def labels_of(flags: Namespace) -> dict[str, str]:
    labels = dict(flags.label)
    if len(labels) < len(set(flags.label)):
        raise SetupError("--label: a session has only one value for each key")
    return labels


def turn_filters(sessions: Sessions, flags: Namespace) -> v1.ListTurnsRequest:
    if flags.since and flags.before and flags.before < flags.since:
        raise SetupError("--since must be earlier than --before")
    return v1.ListTurnsRequest(
        session_id="" if flags.session is None else sessions.find(flags.session).session_id,
        labels=labels_of(flags),
        owner=flags.owner,
        user_id=flags.user,
        states=_states(flags),
        error_reasons=flags.reason,
        start_time=flags.since,
        end_time=flags.before,
    )


def print_turns(turns: Iterable[v1.TurnSummary], *, as_json: bool) -> None:
    if as_json:
        print_json(turns)
    else:
        headings = ("TURN", "SESSION", "KEY", "STATE", "REASON", "SENT", "TOKENS", "COST")
        Page(sys.stdout).table(headings, map(_turn_row, turns))


def _states(flags: Namespace) -> list[v1.AgentState.ValueType]:
    return [v1.AgentState.Value(f"AGENT_STATE_{name.upper()}") for name in flags.state]


def _offer_more(page_token: str, flags: Namespace, *times: str) -> None:
    if page_token:
        # An age would be another time by then, and a token suits only the same filters.
        fixed = "".join(
            f"--{name} {time.isoformat()} " for name in times if (time := getattr(flags, name))
        )
        Page(sys.stderr).line(f"There are more: add --all, or {fixed}--page-token {page_token}")


def _session_row(session: v1.Session) -> tuple[str, ...]:
    return (
        session.session_id,
        brief(session.session_key, _KEY_CHARACTERS),
        session.owner,
        wording.session_state(session),
        wording.moment(session.state_time),
        *_usage_cells(session.usage),
    )


def _turn_row(turn: v1.TurnSummary) -> tuple[str, ...]:
    return (
        turn.turn_id,
        turn.session_id,
        brief(turn.session_key, _KEY_CHARACTERS),
        _turn_state(turn),
        wording.reason_name(turn.error.reason),
        wording.moment(turn.create_time),
        *_usage_cells(turn.usage),
    )


def _turn_state(turn: v1.TurnSummary) -> str:
    notes = ["retried"] if turn.retried_by_turn_id else []
    if turn.origin > v1.MESSAGE_ORIGIN_CALLER:
        notes.append(wording.origin(turn.origin))
    if turn.state == v1.AGENT_STATE_QUEUED and turn.HasField("due_time"):
        notes.append(f"due {wording.moment(turn.due_time)}")
    return wording.state_name(turn.state) + (f" ({', '.join(notes)})" if notes else "")


def _usage_cells(usage: v1.Usage) -> tuple[str, str]:
    return f"{usage.input_tokens + usage.output_tokens:,}", wording.cost(usage)
