"""The command line of `turnkeep replay`. `serve` loads this too, so it imports little."""

from argparse import ArgumentParser, Namespace
from datetime import timedelta
from pathlib import Path

from turnkeep_server.cli.operator.flags import (
    describe_connection,
    describe_priority,
    describe_states,
    describe_turn_filters,
    parse_count,
    parse_span,
)


def describe_replay(parser: ArgumentParser) -> None:
    parser.set_defaults(command=_replay, priority="low")
    parser.description = (
        "Runs past turns or saved cases again, with each tool answered from the recording, and "
        "shows old beside new. The exit status is 3 for a regression, and 1 if it could not tell."
    )
    describe_turn_filters(parser)
    describe_states(parser, ["completed", "failed", "interrupted"])
    flag = parser.add_argument
    flag("--agent", metavar="ID", help="the turns that this agent answered")
    flag("--turn", metavar="ID", action="append", default=[], help="only this; may be repeated")
    flag = parser.add_mutually_exclusive_group().add_argument
    flag("--limit", metavar="N", type=parse_count, help="the newest N; default: 50")
    flag("--all", action="store_true", help="however many there are")
    flag = parser.add_mutually_exclusive_group().add_argument
    flag("--cases", metavar="FILE", type=Path, help="saved cases, in place of the server's turns")
    flag("--export", metavar="FILE", type=Path, help="the turns of an export")
    flag = parser.add_argument
    flag("--case", metavar="NAME", action="append", default=[], help="only this; may be repeated")
    flag("--save", metavar="FILE", type=Path, help="add the turns to this file of cases; run none")

    flag = parser.add_argument_group(
        "what to change", "By default, the agent as it is now."
    ).add_argument
    flag("--as-agent", metavar="ID", help="another agent, or ID@N for a version")
    flag("--agent-file", metavar="FILE", type=Path, help="a file as for `agents put`")
    flag("--model", metavar="PROVIDER:NAME")
    flag("--system", metavar="TEXT", help="the system prompt")

    flag = parser.add_argument_group("checks", "They add to those of a file of cases.").add_argument
    flag("--tools", choices=("same", "ordered", "names", "any"), help="default: same")
    for name, metavar, purpose in (
        ("--pattern", "REGEX", "the answer has a match"),
        ("--not-pattern", "REGEX", "the answer has no match"),
        ("--python", "MODULE:FUNCTION", "the function accepts the old and new turn"),
        ("--judge", "TEXT", "a model finds this true of the new turn"),
    ):
        flag(name, metavar=metavar, action="append", default=[], help=f"{purpose}; may be repeated")
    flag("--schema", metavar="FILE", help="the answer is JSON that this JSON Schema accepts")
    flag("--judge-model", metavar="PROVIDER:NAME", help="default: the server's")

    flag = parser.add_argument_group("results").add_argument
    flag("--json", action="store_true", help="print JSON lines")
    flag("--output", metavar="FILE", type=Path, help="write JSON lines there")
    flag("--junit", metavar="FILE", type=Path, help="write JUnit XML there")
    flag("--quiet", action="store_true", help="leave out the turns that pass")

    flag = parser.add_argument
    flag("--parallel", metavar="N", type=parse_count, default=4, help="at once; default: 4")
    wait = timedelta(minutes=10)
    flag("--timeout", metavar="TIME", type=parse_span, default=wait, help="for each; default: 10m")
    describe_priority(parser, "low")
    describe_connection(parser, "127.0.0.1:50051")


def _replay(flags: Namespace) -> None:
    from turnkeep_server.cli.replay.command import replay

    replay(flags)
