"""The command line of `turnkeep schedules`."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from datetime import timedelta
from pathlib import Path

from turnkeep_server.cli.operator.flags import (
    UNITS,
    describe_connection,
    describe_priority,
    parse_count,
    parse_label,
    run_operation,
)


def describe_schedules(parser: ArgumentParser) -> None:
    parser.set_defaults(command=run_operation, operation="schedules", action="list", id="")
    _describe_shared(parser)
    _describe_listing(parser)
    actions = parser.add_subparsers(metavar="ACTION", help="default: list")

    def add(name: str, purpose: str) -> ArgumentParser:
        action = actions.add_parser(name, help=purpose, allow_abbrev=False)
        action.set_defaults(action=name)
        _describe_shared(action)
        if name == "list":
            _describe_listing(action)
        else:
            action.add_argument("id", metavar="SCHEDULE", help="its id")
        if name in ("delete", "pause", "resume"):
            action.add_argument("--owner", metavar="NAME", help="for an admin; default: yours")
        # Otherwise these defaults would undo a flag that was given before the action.
        for each in action._actions:
            if each.option_strings and each.option_strings[0] in parser._option_string_actions:
                each.default = SUPPRESS
        return action

    add("list", "list schedules, oldest first")
    _describe_put(add("put", "make a schedule, or replace it whole"))
    add("delete", "delete a schedule, and keep its sessions")
    add("trigger", "start its turn now")
    add("pause", "let no time come")
    add("resume", "let its times come again, from now")


def _describe_shared(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON lines")
    describe_connection(parser, "127.0.0.1:50051")


def _describe_listing(parser: ArgumentParser) -> None:
    parser.add_argument("--owner", metavar="NAME", help="default: yours or, for an admin, all")
    flag = parser.add_mutually_exclusive_group().add_argument
    flag("--limit", metavar="N", type=parse_count, default=50, help="default: 50")
    flag("--all", action="store_true", help="however many there are")


def _describe_put(parser: ArgumentParser) -> None:
    parser.add_argument("task", nargs="?", help="what to ask each time")
    flag = parser.add_mutually_exclusive_group(required=True).add_argument
    flag("--cron", metavar="EXPRESSION", help="such as '0 9 * * MON-FRI', or @daily")
    flag("--every", metavar="INTERVAL", type=_interval, help="such as 90s, 15m, 6h or 7d")
    flag = parser.add_argument
    flag("--time-zone", metavar="ZONE", help="for --cron, such as Europe/Paris; default: UTC")
    flag("--overlap", choices=("skip", "allow"), help="while the last turn runs; default: skip")
    flag("--catch-up", choices=("latest", "all", "none"), help="after downtime; default: latest")
    flag("--paused", action="store_true", help="let no time come until it is resumed")

    flag = parser.add_argument_group("each turn").add_argument
    flag("--agent", metavar="ID", help="a named agent; default: the server's")
    flag("--model", metavar="PROVIDER:NAME", help="default: the server's")
    flag("--system", metavar="TEXT", help="the system prompt")
    flag("--session", metavar="KEY", help="continue the session of this name; default: a new one")
    flag("--label", metavar="KEY=VALUE", action="append", default=[], type=parse_label)
    flag("--request", metavar="FILE", type=Path, help="a StartRequest as JSON; the flags add to it")
    describe_priority(parser, "low")


def _interval(text: str) -> timedelta:
    if given := re.fullmatch(r"(\d{1,8}(?:\.\d+)?)([smhd])", text):
        return timedelta(**{UNITS[given[2]]: float(given[1])})
    raise ArgumentTypeError("must be a number and a unit, such as 90s, 15m, 6h or 7d")
