"""The `turnkeep` command. Each subcommand imports only what it needs, once it is chosen.

It uses argparse because typer loads pydantic, which would add 10 MiB to every server.
"""

import io
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.operator.flags import (
    describe_connection,
    describe_operations,
    describe_priority,
    time_ahead,
)
from turnkeep_server.cli.operator.schedule_flags import describe_schedules
from turnkeep_server.cli.replay.flags import describe_replay
from turnkeep_server.config.load import OVERRIDES, load_config
from turnkeep_server.telemetry.logs import configure_logging

LOG_LEVELS = ("debug", "info", "warning", "error")


def main() -> None:
    # gRPC's C core would write lines of its own, in its own format, beside each of our messages.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    parser = _parser()
    flags = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if flags.version:
            from importlib.metadata import version

            print(f"turnkeep {version('turnkeep')}")
        elif "command" in flags:
            flags.command(flags)
            sys.stdout.flush()
        else:
            parser.print_help(sys.stderr)
            sys.exit(2)
    except SetupError as error:
        from turnkeep_server.cli.output.text import Page

        Page(sys.stderr).line(f"turnkeep: {error}")
        sys.exit(1)
    except UnicodeEncodeError:
        sys.exit("turnkeep: the command line must be UTF-8 text")
    except BrokenPipeError:
        # What is still buffered would fail again when Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _parser() -> ArgumentParser:
    # No abbreviations: one that works today would break when a flag is added.
    parser = ArgumentParser(
        "turnkeep",
        description="Runs AI agents over gRPC, and ends every accepted turn exactly once.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(metavar="COMMAND")

    def add(name: str, purpose: str) -> ArgumentParser:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        return commands.add_parser(name, help=purpose, description=description, allow_abbrev=False)

    _describe_serve(add("serve", "start the server"))
    _describe_run(add("run", "run one turn"))
    _describe_chat(add("chat", "hold a conversation"))
    describe_operations(add)
    describe_schedules(add("schedules", "list, make or change the schedules that start turns"))
    describe_replay(add("replay", "try a change to an agent on past turns or saved cases"))
    _describe_check(add("check", "try a configuration, and all that it names"))
    _describe_copy_store(add("copy-store", "copy a SQLite store into PostgreSQL"))
    return parser


def _describe_serve(parser: ArgumentParser) -> None:
    parser.set_defaults(command=_serve)
    parser.description = (
        "Starts the server. Each flag is also a variable, such as TURNKEEP_LISTEN. A flag beats a "
        "variable, which beats the file. SIGTERM or Ctrl-C drains the server, and a second one "
        "stops it at once. SIGHUP reloads the file."
    )
    flag = parser.add_argument
    flag("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:50051; port 0 picks one")
    flag("--http", metavar="HOST:PORT", help="also serve HTTP there: browsers, curl and SDKs")
    flag("--store", metavar="URL", help="default: sqlite:///turnkeep.db")
    flag("--config", metavar="FILE", type=Path, help="default: ./turnkeep.toml, if it exists")
    flag("--model", metavar="PROVIDER:NAME", help="the default model; unset, the embedded one")
    flag("--processes", metavar="N", help="replicas behind one address, on PostgreSQL; default: 1")
    flag("--lease-seconds", metavar="N", help="how long a silent server keeps its turns")
    flag(
        "--allow-unauthenticated",
        action="store_true",
        default=None,
        help="listen beyond loopback with no auth",
    )
    flag("--log-level", type=str.lower, choices=LOG_LEVELS, help="default: info")


def _serve(flags: Namespace) -> None:
    load = partial(
        load_config, os.environ, flags.config, **{n: getattr(flags, n) for n in OVERRIDES}
    )
    config = load()
    level = flags.log_level or os.environ.get("TURNKEEP_LOG_LEVEL", "").strip().lower() or "info"
    if level not in LOG_LEVELS:
        raise SetupError(f"TURNKEEP_LOG_LEVEL: must be one of {', '.join(LOG_LEVELS)}")
    configure_logging(level)
    if config.server.processes > 1:
        from turnkeep_server.cli.processes.supervisor import supervise

        supervise(config, load, level)
    else:
        from turnkeep_server.cli.serve import serve

        serve(config, load)


def _describe_run(parser: ArgumentParser) -> None:
    parser.description = (
        "Runs one turn. The answer goes to stdout; reasoning, tool calls and usage go to stderr. "
        "Ctrl-C interrupts the turn. The exit status is 0 only if there is a whole answer."
    )
    flag = parser.add_argument
    flag("task", help="what to ask; a single - reads it from stdin")
    flag("--json", action="store_true", help="print the turn's result as JSON, not its text")
    flag("--at", metavar="TIME", type=time_ahead, help="only store it, for then or after, say, 2h")
    _describe_turns(parser)


def _describe_chat(parser: ArgumentParser) -> None:
    parser.set_defaults(task=None, json=False, at=None)
    parser.description = (
        "Holds a conversation: each line is a turn. Ctrl-C interrupts a turn, and Ctrl-D leaves."
    )
    _describe_turns(parser)


def _describe_turns(parser: ArgumentParser) -> None:
    parser.set_defaults(command=_converse)
    flag = parser.add_argument
    flag("--agent", metavar="ID", help="a named agent; default: the server's")
    flag("--model", metavar="PROVIDER:NAME", help="default: the server's")
    flag("--system", metavar="TEXT", help="the system prompt")
    flag("--session", metavar="KEY", help="continue the session of this name, or begin it")
    flag("--user", metavar="ID", help="the end user whose session it is")
    describe_priority(parser, "normal, or low with --at")

    flag = parser.add_argument_group("a coding agent").add_argument
    flag("--backend", metavar="NAME", help="such as codex; --model is then its own name for one")
    flag("--workspace", metavar="NAME", help="the files that it, or --model, works on")
    flag("--ref", metavar="REF", help="the branch, tag or commit to start from")
    flag("--save-patch", metavar="FILE", type=Path, help="default: ./turnkeep-TURN.patch")

    flag = parser.add_argument_group("may be repeated").add_argument
    flag("--attach", metavar="FILE", action="append", help="an image, PDF or text file")
    flag("--tool", metavar="TOOL", action="append", help="MODULE:FUNCTION, or a built-in: shell")
    flag("--require-approval", metavar="GLOB", action="append", help="ask before these tools run")

    flag = parser.add_argument_group("a private server, which is the default").add_argument
    flag("--config", metavar="FILE", type=Path, help="default: ./turnkeep.toml, if it exists")
    flag("--store", metavar="URL", help="default: a temporary one")
    describe_connection(parser, "a private one")


def _converse(flags: Namespace) -> None:
    configure_logging("error")
    from turnkeep_server.cli.conversation.run import converse

    if status := converse(flags):
        sys.stderr.flush()
        os._exit(status)  # An ordinary exit would wait for the thread of an interrupted tool.


def _describe_check(parser: ArgumentParser) -> None:
    parser.set_defaults(command=_check)
    flag = parser.add_argument
    flag("--config", metavar="FILE", type=Path, help="default: ./turnkeep.toml, if it exists")
    flag("--store", metavar="URL", help="as for serve")
    flag("--model", metavar="PROVIDER:NAME", help="as for serve")
    flag("--json", action="store_true", help="print JSON lines")


def _check(flags: Namespace) -> None:
    configure_logging("error")
    from turnkeep_server.cli.check import check

    if not check(flags):
        sys.exit(1)


def _describe_copy_store(parser: ArgumentParser) -> None:
    parser.set_defaults(command=_copy_store)
    parser.description = (
        "Copies a SQLite store into an empty PostgreSQL one, and checks the copy. Stop the server "
        "first. The target ends up with everything, or stays empty."
    )
    parser.add_argument("source", metavar="SOURCE", help="such as sqlite:///turnkeep.db")
    flag = parser.add_mutually_exclusive_group(required=True).add_argument
    flag("target", metavar="TARGET", nargs="?", help="such as postgresql://user@host/database")
    flag("--target-env", metavar="VARIABLE", help="the name of a variable that holds TARGET")


def _copy_store(flags: Namespace) -> None:
    import asyncio

    from turnkeep_server.store.transfer import copy_store

    target = flags.target or os.environ.get(flags.target_env or "", "")
    if not target:  # It is not quoted: it may be the URL itself.
        raise SetupError("--target-env: give the name of a variable that is set, with no $")
    report = asyncio.run(copy_store(flags.source, target))
    print(f"Copied and checked: sessions {report.sessions:,}, events {report.records:,}.")
