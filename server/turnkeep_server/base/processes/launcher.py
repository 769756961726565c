"""The one place where the server starts a process.

It uses `Popen`, which calls vfork. The event loop's own calls would fork, and so set off gRPC's
fork handlers.
"""

import contextlib
import marshal
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

GRACE_SECONDS = 1.0

Child = subprocess.Popen[bytes]


@dataclass(frozen=True, slots=True)
class LandlockRules:
    handled: tuple[int, int, int]  # The kernel's masks of what is denied: files, network, scopes.
    paths: list[tuple[str, int]]  # With what is allowed beneath each.
    seccomp: bytes


@dataclass(frozen=True, slots=True)
class Confinement:
    """What the package `sandbox` has decided, for the guardian to apply."""

    memory_bytes: int
    processes: int
    file_bytes: int
    bubblewrap: list[str] | None = None  # Its command, without the program's.
    landlock: LandlockRules | None = None
    port: int = 0  # The proxy's.
    door: int | None = None  # A socket, to be sent one that listens on `port` inside bubblewrap.


@dataclass(frozen=True, slots=True)
class Program:
    """Someone else's program, with everything that decides how it runs and what it sees."""

    command: Sequence[str]  # A name with no slash is looked up in the `PATH` of `environ`.
    cwd: Path | str | None
    environ: Mapping[str, str] = field(repr=False)  # It gets no other variables.
    grace_seconds: float = GRACE_SECONDS  # Between SIGTERM and SIGKILL.
    confinement: Confinement | None = None


def start_guardian(program: Program, lifeline: int) -> Child:
    """Starts the program under a guardian, with a pipe for each standard stream."""
    # As an import, since a script would be compiled at each start.
    folder = os.path.dirname(__file__)
    code = f"import sys; sys.path.append({folder!a}); import guardian; guardian.main()"
    guardian = [sys.executable, "-I", "-S", "-c", code]
    settings = [str(lifeline), str(program.grace_seconds), program.environ.get("LC_CTYPE", "")]
    passed, plan = [lifeline], ""
    with contextlib.ExitStack() as stack:
        if confinement := program.confinement:
            file = stack.enter_context(open(os.memfd_create("confinement"), "wb"))
            marshal.dump(asdict(confinement), file)
            file.seek(0)
            plan = str(file.fileno())
            passed += [each for each in (file.fileno(), confinement.door) if each is not None]
        return _start(
            [*guardian, *settings, plan, *program.command],
            cwd=program.cwd,
            env=program.environ,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=passed,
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


def start_server(module: str, socket: int) -> Child:
    """Starts one of a supervisor's servers, which writes to the supervisor's own streams."""
    command = [sys.executable, "-P", "-m", module, str(socket)]
    return _start(command, stdin=subprocess.DEVNULL, pass_fds=[socket])


def _start(command: Sequence[str], **options: Any) -> Child:
    # A session of its own keeps Ctrl-C from the child, which a draining server may still need.
    return subprocess.Popen(command, start_new_session=True, **options)
