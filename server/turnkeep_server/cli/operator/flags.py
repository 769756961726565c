"""The command lines of the operator's commands. `serve` loads this too, so it imports little."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from turnkeep import v1

AddCommand = Callable[[str, str], ArgumentParser]

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def describe_connection(parser: ArgumentParser, default: str) -> None:
    flag = parser.add_argument_group(
        "a running server",
        "Each is also a variable, such as TURNKEEP_SERVER. TURNKEEP_TOKEN is the bearer token.",
    ).add_argument
    flag("--server", metavar="HOST:PORT", help=f"default: {default}")
    flag("--tls", action="store_true", help="connect over TLS; each flag below implies it")
    flag("--ca-file", metavar="FILE", help="the authorities to trust, as PEM")
    flag("--client-cert", metavar="FILE", help="for mutual TLS")
    flag("--client-key", metavar="FILE", help="for mutual TLS")


def describe_operations(add_command: AddCommand) -> None:
    def add(name: str, purpose: str, *, on_session: bool = True) -> ArgumentParser:
        parser = add_command(name, purpose)
        parser.set_defaults(command=run_operation, operation=name)
        if on_session:
            parser.add_argument("session", metavar="SESSION", help="its id or key")
        if name != "export":
            parser.add_argument("--json", action="store_true", help="print JSON lines")
        describe_connection(parser, "127.0.0.1:50051")
        return parser

    _describe_sessions(add("sessions", "list sessions, newest first", on_session=False))
    _describe_turns(add("turns", "list turns, newest first", on_session=False))
    _describe_usage(add("usage", "add up tokens and cost", on_session=False))
    flag = add("show", "show a session and its transcript").add_argument
    flag("--request", metavar="MESSAGE", help="only what the model was sent for this reply")
    flag = add("follow", "show a transcript, and go on as it grows").add_argument
    flag("--until-idle", action="store_true", help="end once no turn is active or queued")
    flag = add("export", "write a session, its subagents and blobs as JSON lines").add_argument
    flag("--output", metavar="FILE", type=Path, help="default: stdout")
    flag = add("import", "make a session from an export", on_session=False).add_argument
    flag("file", metavar="FILE", type=Path, help="what `export` wrote")
    flag("--key", metavar="KEY", help="the new session's key; default: the exported one's")
    flag("--agent", metavar="ID", help="in place of the exported session's agent or config")

    approvals = add("approvals", "list the calls that wait for a decision", on_session=False)
    approvals.add_argument("session", metavar="SESSION", nargs="?", help="default: every session")
    _describe_filters(approvals)
    for name, purpose in (("approve", "let a call run"), ("deny", "refuse a call")):
        flag = add(name, purpose).add_argument
        flag("call", metavar="CALL", help="its id, as `approvals` shows it")
        flag("--reason", metavar="TEXT", default="", help="the model is told that of a denial")
        flag("--actor", metavar="NAME", help="who decided; default: your login name")
        if name == "approve":
            flag("--arguments", metavar="JSON", default="", help="in place of the model's")

    add("pause", "let the call in flight finish, and start nothing new")
    add("resume", "continue a paused turn")
    flag = add("interrupt", "end a turn, and keep the session usable").add_argument
    flag(
        "--turn",
        metavar="ID",
        default="",
        help="default: the active one; a delayed one is withdrawn",
    )
    flag("--reason", metavar="TEXT", default="", help="kept with the turn's result")
    _describe_retry(add("retry", "retry failed turns, from where they ended", on_session=False))
    add("stop", "end a session's turns, and take no more messages")
    add("release", "delete a session, for good")
    _describe_deliveries(add("deliveries", "list or retry undelivered webhooks", on_session=False))
    _describe_token(add("token", "mint a token for one end user", on_session=False))
    _describe_memories(add("memories", "list or delete an end user's memories", on_session=False))
    flag = add("erase", "delete all that is kept of an end user", on_session=False).add_argument
    flag("user", metavar="USER", help="the user's id")
    _describe_agents(add("agents", "list agents, or change your stored ones", on_session=False))
    add("backends", "probe the server's agent CLIs", on_session=False)


def describe_priority(parser: ArgumentParser, if_unset: str) -> None:
    parser.add_argument(
        "--priority",
        choices=("normal", "low"),
        help=f"a low turn gives way to the others; default: {if_unset}",
    )


def _describe_agents(parser: ArgumentParser) -> None:
    parser.description = (
        "Lists the agents. `put ID FILE` stores a version from a TOML file with the keys of an "
        "[agents] section. `versions ID` lists them, `show ID [N]` prints one as such a file, and "
        "`diff ID [OLD [NEW]]` compares two, each a number or a file. `rollback ID [N]` makes N "
        "current, or else the version before the current one. `delete ID` deletes them all."
    )
    actions = ("list", "put", "versions", "show", "diff", "rollback", "delete")
    flag = parser.add_argument
    flag("action", nargs="?", choices=actions, default="list", help="default: list")
    flag("agent", metavar="ID", nargs="?", help="a stored agent")
    flag("operands", metavar="FILE or N", nargs="*", help="as the action needs")
    flag("--base-version", metavar="N", type=int, help="put only if N is current; 0 if it is new")


def _describe_sessions(parser: ArgumentParser) -> None:
    _describe_filters(parser)
    describe_states(parser, _all_states())
    flag = parser.add_argument
    flag("--needs-approval", action="store_true", help="with a call that waits for a decision")
    flag("--before", metavar="WHEN", type=_time, help="in its state since before: 15m, or a time")
    flag("--parent", metavar="SESSION", help="the subagents of this session")
    flag("--replays", action="store_true", help="only replays, which are otherwise left out")
    flag("--search", metavar="TEXT", help="with all of these words in its messages or title")
    flag("--agent", metavar="ID", help="of this named agent")
    flag("--since", metavar="WHEN", type=_time, help="made since: 2h, or a time")
    flag("--until", metavar="WHEN", type=_time, help="made before: 15m, or a time")
    _describe_paging(parser)


def _describe_usage(parser: ArgumentParser) -> None:
    flag = parser.add_argument
    groups = "day, model, agent, user, owner or label:KEY; may be repeated"
    flag("--by", metavar="GROUP", action="append", default=[], help=groups)
    flag("--since", metavar="WHEN", type=_time, help="30d, or a time; default: the first call")
    flag("--until", metavar="WHEN", type=_time, help="1d, or a time; default: now")
    flag("--owner", metavar="NAME", help="default: yours or, for an admin, every owner")
    flag("--csv", action="store_true", help="print CSV, for a spreadsheet")


def _describe_turns(parser: ArgumentParser) -> None:
    describe_turn_filters(parser)
    describe_states(parser, _all_states())
    _describe_paging(parser)


def _describe_retry(parser: ArgumentParser) -> None:
    parser.description = (
        "Retries the failed turns that match, oldest first, and waits for the new turns. It leaves "
        "out turns that were retried already. The exit status is 0 only if every retry completes."
    )
    describe_turn_filters(parser)
    describe_states(parser, ["failed", "interrupted"])
    flag = parser.add_argument
    flag("--turn", metavar="ID", help="only this turn of SESSION, failed or interrupted")
    flag("--all", action="store_true", help="needed if nothing else narrows the choice")
    flag("--model", metavar="PROVIDER:NAME", help="for the retries, and their sessions from now on")
    describe_priority(parser, "low")
    flag("--dry-run", action="store_true", help="only list the turns")
    flag("--no-wait", action="store_true", help="end once the new turns are stored")


def describe_turn_filters(parser: ArgumentParser) -> None:
    flag = parser.add_argument
    flag("session", metavar="SESSION", nargs="?", help="default: every session")
    _describe_filters(parser)
    flag(
        "--reason",
        action="append",
        default=[],
        type=_reason,
        help="failed for this, such as provider_unavailable; may be repeated",
    )
    flag("--since", metavar="WHEN", type=_time, help="sent since: 2h, or a time")
    flag("--before", metavar="WHEN", type=_time, help="sent before: 15m, or a time")


def _all_states() -> list[str]:
    names = v1.AgentState.keys()
    return [name.removeprefix("AGENT_STATE_").lower() for name in names[1:]]


def describe_states(parser: ArgumentParser, states: list[str]) -> None:
    parser.add_argument(
        "--state",
        metavar="STATE",
        action="append",
        default=[],
        type=lambda text: text.lower().replace("-", "_"),
        choices=states,
        help=f"may be repeated: {', '.join(states)}",
    )


def _describe_paging(parser: ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--page-token", metavar="TOKEN", default="", help="go on where a listing ended")
    flag = parser.add_mutually_exclusive_group().add_argument
    flag("--limit", metavar="N", type=parse_count, default=50, help="default: 50")
    flag("--all", action="store_true", help="however many there are")


def _describe_memories(parser: ArgumentParser) -> None:
    parser.add_argument("user", metavar="USER", help="the user's id")
    flag = parser.add_mutually_exclusive_group().add_argument
    flag("--search", metavar="TEXT", help="the best matches; default: all, newest first")
    flag("--delete", metavar="MEMORY", help="delete the one with this id")


def _describe_deliveries(parser: ArgumentParser) -> None:
    flag = parser.add_argument
    flag("ids", metavar="DELIVERY", nargs="*", help="to retry; default: all that match")
    flag("--retry", action="store_true", help="send them again now")
    flag("--state", choices=("pending", "failed"), help="default: both")
    flag("--webhook", metavar="NAME")
    flag("--session-id", metavar="ID")
    flag("--owner", metavar="NAME", help="default: yours or, for an admin, every owner")
    flag = parser.add_mutually_exclusive_group().add_argument
    flag("--limit", metavar="N", type=parse_count, help="default: 50 or, with --retry, all")
    flag("--all", action="store_true", help="however many there are")


def _describe_token(parser: ArgumentParser) -> None:
    flag = parser.add_argument
    flag("user", metavar="USER", help="the end user's id")
    flag("--agent", metavar="ID", action="append", help="may be repeated; default: the server's")
    flag("--context", metavar="JSON", help="for the tools of its turns")
    flag("--client-tools", action="store_true", help="let it declare tools that it runs itself")
    flag("--ttl", metavar="TIME", type=parse_span, help="such as 15m; default: 1h")


def parse_span(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,6})([smhd])", text)):
        raise ArgumentTypeError("must be a length of time, such as 15m")
    return timedelta(**{UNITS[found[2]]: int(found[1])})


def _describe_filters(parser: ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--label", metavar="KEY=VALUE", action="append", default=[], type=parse_label)
    flag("--user", metavar="ID", help="of this end user")
    flag("--owner", metavar="NAME", help="default: yours or, for an admin, every owner")


def parse_label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError("must be KEY=VALUE")
    return key, value


def _reason(text: str) -> v1.ErrorReason.ValueType:
    name = text.upper().replace("-", "_").removeprefix("ERROR_REASON_")
    try:
        return v1.ErrorReason.Value(f"ERROR_REASON_{name}")
    except ValueError:
        raise ArgumentTypeError("must be a reason as `turnkeep turns` shows it") from None


def parse_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError("must be a whole number above 0")
    return int(text)


def time_ahead(text: str) -> datetime:
    return _time(text, sign=1)


def _time(text: str, sign: int = -1) -> datetime:
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text):
            return datetime.now(UTC) + sign * timedelta(**{UNITS[age[2]]: float(age[1])})
        time = datetime.fromisoformat(text)
        if time.tzinfo:
            return time.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    span = "an age" if sign < 0 else "a wait"
    raise ArgumentTypeError(
        f"must be {span} such as 15m, or a time with its zone: 2026-05-01T09:00Z"
    )


def run_operation(flags: Namespace) -> None:
    from turnkeep_server.cli.operator.operating import operate

    operate(flags)
