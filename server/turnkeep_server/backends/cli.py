"""What every kind of CLI shares: finding it, its private home and environment, and its checks."""

import abc
import asyncio
import base64
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from turnkeep_server.backends.backend import (
    Answer,
    BackendError,
    Detection,
    Failure,
    Question,
    Receiver,
    Supports,
)
from turnkeep_server.backends.link import Dialogue, Link
from turnkeep_server.backends.relay import ReceiverFailed, Relay
from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.errors import quoted
from turnkeep_server.base.processes.guarded import (
    Output,
    TooMuchOutput,
    run,
    running,
)
from turnkeep_server.base.processes.launcher import GRACE_SECONDS, Program
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.schema import BackendConfig

_SHORTEST_SECRET = 8
_MESSAGE_CHARACTERS = 1500
_WORD = re.compile(r"[A-Za-z0-9][!-~]{0,255}")


@dataclass(frozen=True, slots=True)
class Launch:
    arguments: Sequence[str] = ()
    environ: Mapping[str, str] = field(default_factory=dict)  # The operator's cannot override it.


class Cli(abc.ABC):
    program: ClassVar[str] = ""
    package: ClassVar[str] = ""  # On npm.
    oldest: ClassVar[tuple[int, ...]] = ()
    login_advice: ClassVar[str]
    grace_seconds: ClassVar[float] = GRACE_SECONDS
    supports = Supports()
    reports_cost = False

    def __init__(self, name: str, config: BackendConfig, environ: Mapping[str, str]) -> None:
        self.name = name
        self.config_dir = Path(config.config_dir) if config.config_dir else None
        self._config = config
        passed = {key: environ[key].strip() for key in config.pass_env if environ.get(key)}
        self.environ = {"PATH": environ.get("PATH", os.defpath), **config.env, **passed}
        self._redactor = Redactor(filter(_may_be_secret, passed.values()), marker="[secret]")

    @abc.abstractmethod
    def prepare(self, question: Question, home: Path) -> Launch:
        """Writes what the CLI needs into the session's home. It runs on a thread."""

    @abc.abstractmethod
    def dialogue(self, question: Question, link: Link) -> Dialogue: ...

    async def has_login(self, question: Question) -> bool:
        return True

    async def version(self, question: Question) -> str:
        output = await self.call(question, "--version")
        found = re.search(r"\d+\.\d+\.\d+", output.stdout.decode(errors="replace"))
        if output.status or not found:
            problem = "`--version` failed; reinstall it. It said"
            said = self._redactor(output.stderr)[-500:] or "nothing"
            raise BackendError(Failure.NOT_INSTALLED, problem, said=said)
        return found[0]

    async def detect(self) -> Detection:
        version = ""
        try:
            self._command()
            if self.config_dir and not self.config_dir.is_dir():
                raise BackendError(Failure.AUTHENTICATION, "its config_dir is not a folder")
            async with _scratch() as folder:
                question = Question("", cwd=folder, state=folder)
                version = await self.version(question)
                if self.oldest and tuple(map(int, version.split("."))) < self.oldest:
                    oldest = ".".join(map(str, self.oldest))
                    problem = f"version {version} is older than {oldest}; {self._install_advice}"
                    raise BackendError(Failure.TOO_OLD, problem)
                if not await self.has_login(question):
                    raise BackendError(Failure.AUTHENTICATION, "it has no key or login")
        except (BackendError, OSError, TooMuchOutput) as error:
            failure = self._explain(error)
            return Detection(False, version, str(failure), failure.kind, failure.detail)
        return Detection(True, version)

    async def consult(self, question: Question, receiver: Receiver) -> Answer:
        try:
            self.check(question)
            async with self.linked(question, receiver) as link:
                return await link.conduct(self.dialogue(question, link))
        except (BackendError, OSError) as error:
            raise self._explain(error) from None
        except ReceiverFailed as failed:
            raise failed.error from None

    def check(self, question: Question) -> None:
        for what, value, supported in (
            ("model", question.model, self.supports.model),
            ("reasoning_effort", question.reasoning_effort, self.supports.reasoning_effort),
        ):
            if value and not supported:
                raise BackendError(Failure.UNSUPPORTED, f"it takes no {what}; leave that unset")
            if value and not _WORD.fullmatch(value):
                raise BackendError(Failure.UNSUPPORTED, f"{quoted(value)} is not a {what}")
        for media in question.attachments:
            if not (media.is_text or media.media_type.startswith("image/")):
                problem = f"it takes images and text, not {quoted(media.media_type)}"
                raise BackendError(Failure.UNSUPPORTED, problem)

    @contextlib.asynccontextmanager
    async def linked(self, question: Question, receiver: Receiver) -> AsyncIterator[Link]:
        command = self._command()
        arguments, environ = await self._set_up(question)
        edits = self.supports.edited_approvals
        relay = Relay(receiver, self._redactor, self._config.auto_approve, edits=edits)
        program = Program([*command, *arguments], question.cwd, environ, self.grace_seconds)
        async with running(program) as process:
            yield Link(process, relay, self._redactor)

    async def call(self, question: Question, *arguments: str) -> Output:
        _, environ = await self._set_up(question)
        return await run(Program([*self._command(), *arguments], question.cwd, environ))

    def borrow(self, folder: Path, *, copy: Sequence[str], link: Sequence[str] = ()) -> None:
        """Brings files from `config_dir`. A login is linked, so that all see it refreshed."""
        folder.mkdir(exist_ok=True)
        for name in (*copy, *link):
            (folder / name).unlink(missing_ok=True)
            if self.config_dir and (source := self.config_dir / name).exists():
                if name in link:
                    (folder / name).symlink_to(source)
                else:
                    shutil.copyfile(source, folder / name)

    async def _set_up(self, question: Question) -> tuple[Sequence[str], dict[str, str]]:
        home, temporary = question.state / "home", question.state / "tmp"

        def write() -> Launch:
            for folder in (home, temporary):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return self.prepare(question, home)

        launch = await despite_cancellation(asyncio.to_thread(write))
        private = {"HOME": str(home), "TMPDIR": str(temporary), "LANG": "C.UTF-8"}
        # An empty folder must not pass for part of a repository that holds the data folder.
        private["GIT_CEILING_DIRECTORIES"] = str(question.state.parent)
        return launch.arguments, {**private, **self.environ, **question.environ, **launch.environ}

    def _command(self) -> list[str]:
        program, *arguments = self._config.command or (self.program,)
        if not (found := shutil.which(program, path=self.environ["PATH"])):
            problem = f"{Path(program).name} was not found; {self._install_advice}"
            raise BackendError(Failure.NOT_INSTALLED, problem)
        return [os.path.abspath(found), *arguments]

    @property
    def _install_advice(self) -> str:
        install = f"run `npm install -g {self.package}`" if self.package else "install it"
        return f"{install}, or set `command` under [backends.{self.name}]"

    def _explain(self, error: Exception) -> BackendError:
        if not isinstance(error, BackendError):
            cause = error.strerror if isinstance(error, OSError) else "it printed too much"
            error = BackendError(Failure.CRASHED, f"cannot start it: {cause}")
        ours, said = (
            self._redactor(text)[:_MESSAGE_CHARACTERS] for text in (error.problem, error.said)
        )
        redacted = BackendError(error.kind, ours, said=said)
        problem = str(redacted)
        if error.kind is Failure.AUTHENTICATION:
            problem = f"{problem.rstrip('.')}. Under [backends.{self.name}], {self.login_advice}"
        return BackendError(error.kind, f"backend {self.name}: {problem}", detail=redacted.detail)


def session_lost(cause: str) -> BackendError:
    problem = "the CLI cannot resume its session on this server, so start a new session"
    return BackendError(Failure.SESSION_LOST, problem, said=cause)


def texts(question: Question) -> list[str]:
    """The question, and then each text attachment under its name."""
    attached = [
        f"Attachment {quoted(media.name)}:\n{media.data.decode('utf-8-sig', 'replace')}"
        for media in question.attachments
        if media.is_text
    ]
    return [text for text in (question.text, *attached) if text.strip()]


def images(question: Question) -> list[tuple[str, str]]:
    """Each image's media type, and its data in base64."""
    found = [media for media in question.attachments if media.media_type.startswith("image/")]
    return [(media.media_type, base64.b64encode(media.data).decode()) for media in found]


def _may_be_secret(value: str) -> bool:
    is_path = value.startswith("/") and os.path.exists(value.partition(os.pathsep)[0])
    return len(value) >= _SHORTEST_SECRET and not is_path


@contextlib.asynccontextmanager
async def _scratch() -> AsyncIterator[Path]:
    folder = tempfile.mkdtemp(prefix="turnkeep-probe-")
    try:
        yield Path(folder)
    finally:
        await despite_cancellation(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))
