"""The `turnkeep` command. Each subcommand imports only what it needs, once it is chosen.

It uses argparse because typer loads pydantic, which would add 10 MiB to every server.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from turnkeep_server.config.load import OVERRIDES, load_config
from turnkeep_server.core.errors import SetupError
from turnkeep_server.telemetry.logs import configure_logging

LOG_LEVELS = ("debug", "info", "warning", "error")


def main() -> None:
    # gRPC's C core would write lines of its own, in its own format, beside each of our messages.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    parser = _parser()
    flags = parser.parse_args()
    try:
        if flags.version:
            from importlib.metadata import version

            print(f"turnkeep {version('turnkeep')}")
        elif "command" in flags:
            flags.command(flags)
        else:
            parser.print_help(sys.stderr)
            sys.exit(2)
    except SetupError as error:
        sys.exit(f"turnkeep: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> ArgumentParser:
    # No abbreviations: one that works today would break when a flag is added.
    parser = ArgumentParser(
        "turnkeep",
        description="Runs AI agents over gRPC, and ends every accepted turn exactly once.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(metavar="COMMAND")
    _describe_serve(commands.add_parser("serve", help="start the server", allow_abbrev=False))
    _describe_run(commands.add_parser("run", help="run one turn", allow_abbrev=False))
    return parser


def _describe_serve(parser: ArgumentParser) -> None:
    parser.set_defaults(command=_serve)
    parser.description = (
        "Starts the server. Each flag is also a variable, such as TURNKEEP_LISTEN. A flag beats a "
        "variable, which beats the file. SIGTERM or Ctrl-C drains the server, and a second one "
        "stops it at once."
    )
    flag = parser.add_argument
    flag("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:50051; port 0 picks one")
    flag("--store", metavar="URL", help="default: sqlite:///turnkeep.db")
    flag("--config", metavar="FILE", type=Path, help="default: ./turnkeep.toml, if it exists")
    flag("--model", metavar="PROVIDER:NAME", help="the default model; unset, the embedded one")
    flag("--lease-seconds", metavar="N", help="how long a silent server keeps its turns")
    flag(
        "--allow-unauthenticated",
        action="store_true",
        default=None,
        help="listen beyond loopback with no auth",
    )
    flag("--log-level", type=str.lower, choices=LOG_LEVELS, help="default: info")


def _serve(flags: Namespace) -> None:
    config = load_config(os.environ, flags.config, **{n: getattr(flags, n) for n in OVERRIDES})
    level = flags.log_level or os.environ.get("TURNKEEP_LOG_LEVEL", "").strip().lower() or "info"
    if level not in LOG_LEVELS:
        raise SetupError(f"TURNKEEP_LOG_LEVEL: must be one of {', '.join(LOG_LEVELS)}")
    configure_logging(level)
    from turnkeep_server.cli.serve import serve

    serve(config)


def _describe_run(parser: ArgumentParser) -> None:
    parser.set_defaults(command=_run)
    parser.description = (
        "Runs one turn. The answer streams to stdout; reasoning, tool calls and usage go to "
        "stderr. Ctrl-C interrupts the turn. The exit status is 0 only if the turn completed."
    )
    flag = parser.add_argument
    flag("task", help="what to ask; a single - reads it from stdin")
    flag("--model", metavar="PROVIDER:NAME", help="default: the server's")
    flag("--system", metavar="TEXT", help="the system prompt")
    flag("--session", metavar="KEY", help="continue the session of this name, or begin it")
    flag("--json", action="store_true", help="print the turn's result as JSON, not its text")

    flag = parser.add_argument_group("may be repeated").add_argument
    flag("--attach", metavar="FILE", action="append", help="an image, PDF or text file")
    flag("--tool", metavar="MODULE:FUNCTION", action="append", help="offer a Python function")
    flag("--require-approval", metavar="GLOB", action="append", help="ask before these tools run")

    flag = parser.add_argument_group("a private server, which is the default").add_argument
    flag("--config", metavar="FILE", type=Path, help="default: ./turnkeep.toml, if it exists")
    flag("--store", metavar="URL", help="default: a temporary one")

    flag = parser.add_argument_group("a running server").add_argument
    flag("--server", metavar="HOST:PORT", help="TURNKEEP_TOKEN is sent as the bearer token")
    flag("--tls", action="store_true", help="connect over TLS")


def _run(flags: Namespace) -> None:
    if flags.server and (flags.config or flags.store):
        raise SetupError("--config and --store set up a private server, so not with --server")
    if flags.tls and not flags.server:
        raise SetupError("--tls needs --server")
    if flags.session and not (flags.server or flags.store):
        raise SetupError("--session needs --server, or a store such as --store sqlite:///chat.db")
    configure_logging("error")
    from turnkeep_server.cli.run import PrivateServer, RemoteServer, run

    status = run(
        RemoteServer(flags.server, flags.tls)
        if flags.server
        else PrivateServer(flags.config, flags.store, flags.model),
        flags.task,
        {
            "model": flags.model,
            "session_key": flags.session,
            "system_prompt": flags.system,
            "attachments": flags.attach,
            "require_approval": flags.require_approval,
        },
        flags.tool or [],
        as_json=flags.json,
    )
    if status:
        sys.stderr.flush()
        os._exit(status)  # An ordinary exit would wait for the thread of an interrupted tool.
