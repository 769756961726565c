"""The one place where the server starts a process.

It uses `Popen`, which calls vfork. The event loop's own calls would fork, and so set off gRPC's
fork handlers.
"""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

GRACE_SECONDS = 1.0

Child = subprocess.Popen[bytes]


@dataclass(frozen=True, slots=True)
class Program:
    """Someone else's program, with everything that decides how it runs and what it sees."""

    command: Sequence[str]  # A name with no slash is looked up in the `PATH` of `environ`.
    cwd: Path | str | None
    environ: Mapping[str, str] = field(repr=False)  # It gets no other variables.
    grace_seconds: float = GRACE_SECONDS  # Between SIGTERM and SIGKILL.


def start_guardian(program: Program, lifeline: int) -> Child:
    """Starts the program under a guardian, with a pipe for each standard stream."""
    guardian = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guardian.py"))]
    settings = [str(lifeline), str(program.grace_seconds), program.environ.get("LC_CTYPE", "")]
    return _start(
        [*guardian, *settings, *program.command],
        cwd=program.cwd,
        env=program.environ,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=[lifeline],
    )


def start_module(
    module: str, *arguments: str, socket: int | None = None, shows_stderr: bool = False
) -> Child:
    """Starts one of our own modules, which talks over `socket`, or else over stdin and stdout.

    It has no guardian, which would cost memory and time, so it must itself end when the server
    does. With `shows_stderr`, it writes to the server's own standard error.
    """
    channel = subprocess.PIPE if socket is None else subprocess.DEVNULL
    return _start(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=channel,
        stdout=channel,
        stderr=None if shows_stderr else subprocess.DEVNULL,
        pass_fds=[] if socket is None else [socket],
    )


def _start(command: Sequence[str], **options: Any) -> Child:
    # A session of its own keeps Ctrl-C from the child, which a draining server may still need.
    return subprocess.Popen(command, start_new_session=True, **options)
