"""The `turnkeep` command. Each subcommand imports only what it needs, once it is chosen."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from turnkeep_server.config.load import load_config
from turnkeep_server.core.errors import SetupError
from turnkeep_server.telemetry.logs import configure_logging

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Default: ./turnkeep.toml, if it exists."),
]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"turnkeep {version('turnkeep')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Runs AI agents over gRPC, and ends every accepted turn exactly once."""


@app.command()
def serve(
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Default: 127.0.0.1:50051. Port 0 picks one."),
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="Default: sqlite:///turnkeep.db.")
    ] = None,
    config: ConfigFile = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER:NAME", help="The default model. Default: the embedded one."),
    ] = None,
    lease_seconds: Annotated[
        float | None,
        typer.Option(metavar="N", help="How long a silent server keeps its turns. Default: 10."),
    ] = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option("--allow-unauthenticated", help="Listen beyond loopback with no auth."),
    ] = False,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        typer.Option(envvar="TURNKEEP_LOG_LEVEL", case_sensitive=False),
    ] = "info",
) -> None:
    """Start the server.

    Each flag is also a variable, such as TURNKEEP_LISTEN. A flag beats a variable, which beats the
    file. SIGTERM or Ctrl-C drains the server, and a second one stops it at once.
    """
    settings = load_config(
        os.environ,
        config,
        listen=listen,
        store=store,
        model=model,
        lease_seconds=lease_seconds,
        allow_unauthenticated=allow_unauthenticated or None,
    )
    configure_logging(log_level)
    from turnkeep_server.cli.serve import serve

    serve(settings)


@app.command()
def run(
    task: Annotated[str, typer.Argument(help="What to ask. A single - reads it from stdin.")],
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:NAME", help="Default: the server's.")
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Default: a private server, for this run only."),
    ] = None,
    tls: Annotated[bool, typer.Option("--tls", help="Reach --server over TLS.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the turn's result as JSON, instead of its text.")
    ] = False,
    config: ConfigFile = None,
    store: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The private server's store. Default: a temporary one."),
    ] = None,
    session: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Continue the session of this name, or begin it."),
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An image, PDF or text file. May be repeated."),
    ] = None,
    tool: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:FUNCTION", help="A Python function. May be repeated."),
    ] = None,
    require_approval: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Ask before these tools run. May be repeated."),
    ] = None,
) -> None:
    """Run one turn and stream its answer.

    The answer goes to stdout; reasoning, tool calls and usage go to stderr. Ctrl-C interrupts the
    turn. The exit status is 0 only if the turn completed. TURNKEEP_TOKEN is sent to --server.
    """
    if server and (config or store):
        raise SetupError("--config and --store set up a private server, so not with --server")
    if tls and not server:
        raise SetupError("--tls needs --server")
    if session and not (server or store):
        raise SetupError("--session needs --server, or a store such as --store sqlite:///chat.db")
    configure_logging("error")
    from turnkeep_server.cli.run import PrivateServer, RemoteServer, run

    status = run(
        RemoteServer(server, tls) if server else PrivateServer(config, store, model),
        task,
        {
            "model": model,
            "session_key": session,
            "system_prompt": system,
            "attachments": attach,
            "require_approval": require_approval or None,
        },
        tool or [],
        as_json=as_json,
    )
    if status:
        sys.stderr.flush()
        os._exit(status)  # An ordinary exit would wait for the thread of an interrupted tool.


def main() -> None:
    # gRPC's C core would write lines of its own, in its own format, beside each of our messages.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        app(prog_name="turnkeep")
    except SetupError as error:
        sys.exit(f"turnkeep: {error}")
