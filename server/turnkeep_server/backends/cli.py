"""What every kind of CLI shares: finding it, its sandbox and environment, and its checks."""

import abc
import asyncio
import base64
import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from turnkeep_server.backends.approvals.approvals import Approvals
from turnkeep_server.backends.approvals.automatic import AutoApprove
from turnkeep_server.backends.backend import (
    Answer,
    BackendError,
    Detection,
    Failure,
    Question,
    Receiver,
    Supports,
)
from turnkeep_server.backends.home import Home
from turnkeep_server.backends.keys import PROVIDERS, Provider, StandIns, hosts_of
from turnkeep_server.backends.link import Dialogue, Json, Link
from turnkeep_server.backends.logins import Renewal, SharedLogin, secrets_of
from turnkeep_server.backends.relay import ReceiverFailed, Relay
from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.base.processes.guarded import (
    Output,
    TooMuchOutput,
    run,
    running,
)
from turnkeep_server.base.processes.launcher import GRACE_SECONDS, Program
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.schema import BackendConfig
from turnkeep_server.sandbox.grants import Grants
from turnkeep_server.sandbox.paths import WorkPaths
from turnkeep_server.sandbox.sandbox import NoSandbox, Sandbox, scratch
from turnkeep_server.sandbox.view import install_of

_SHORTEST_SECRET = 8
_MESSAGE_CHARACTERS = 1500
_WORD = re.compile(r"[A-Za-z0-9][!-~]{0,255}")
_CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR", "CODEX_CA_CERTIFICATE")


@dataclass(frozen=True, slots=True)
class Launch:
    arguments: Sequence[str] = ()
    environ: Mapping[str, str] = field(default_factory=dict)  # The operator's cannot override it.


class Cli(abc.ABC):
    program: ClassVar[str] = ""
    package: ClassVar[str] = ""  # On npm.
    oldest: ClassVar[tuple[int, ...]] = ()
    login_advice: ClassVar[str]
    own_folder: ClassVar[str] = ""  # In `state`: the session's stand-in for `config_dir`.
    login_files: ClassVar[tuple[str, ...]] = ()  # In `config_dir`.
    login_hosts: ClassVar[tuple[str, ...]] = ()
    finds_login_unconfined: ClassVar[bool] = False  # It is then pointed at the original.
    cloud_switches: ClassVar[
        tuple[str, ...]
    ] = ()  # Variables that turn it to Bedrock and the like.
    grace_seconds: ClassVar[float] = GRACE_SECONDS
    supports = Supports()
    reports_cost = False
    resumes = True

    def __init__(
        self, name: str, config: BackendConfig, environ: Mapping[str, str], sandbox: Sandbox
    ) -> None:
        self.name = name
        self.config_dir = Path(config.config_dir) if config.config_dir else None
        self._config = config
        self._sandbox = sandbox
        try:
            self._auto_approve = AutoApprove(config.auto_approve)
        except ValueError as error:
            raise SetupError(f"backends.{name}.auto_approve: {error}") from None
        passed = {key: environ[key].strip() for key in config.pass_env if environ.get(key)}
        self.environ = {"PATH": environ.get("PATH", os.defpath), **config.env, **passed}
        self._redactor = Redactor(filter(_may_be_secret, passed.values()), marker="[secret]")
        files = [Path(config.config_dir or "", name) for name in self.login_files]
        self._login = SharedLogin(files, self.own_folder, self.renewal, self._without_agent)

    @abc.abstractmethod
    def prepare(self, question: Question, home: Home) -> Launch:
        """Writes what the CLI needs into the session's home. It runs on a thread."""

    @abc.abstractmethod
    def dialogue(self, question: Question, link: Link) -> Dialogue: ...

    def variables(self) -> Mapping[str, str]:
        """The operator's, with the real keys."""
        return self.environ

    def provider(self) -> Provider | None:
        """The one that it calls, if that is known."""
        return None

    def login_urls(self) -> Sequence[str]:
        """Those that its settings put in the place of `login_hosts`."""
        return ()

    def renewal(self, login: Json) -> Renewal | None:
        """None unless the login has a refresh token that works only once."""
        return None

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
            async with scratch() as folders:
                question = Question("", cwd=folders.work, state=folders.state)
                version = await self.version(question)
                if self.oldest and tuple(map(int, version.split("."))) < self.oldest:
                    oldest = ".".join(map(str, self.oldest))
                    problem = f"version {version} is older than {oldest}; {self._install_advice}"
                    raise BackendError(Failure.TOO_OLD, problem)
                if not await self.has_login(question):
                    raise BackendError(Failure.AUTHENTICATION, "it has no key or login")
                exposes = await self._exposes(question)
        except (BackendError, OSError, TooMuchOutput) as error:
            failure = self._explain(error)
            return Detection(False, version, str(failure), failure.kind, failure.detail)
        return Detection(True, version, exposes=exposes)

    async def consult(self, question: Question, receiver: Receiver) -> Answer:
        try:
            self.check(question)
            async with self.linked(question, receiver) as link:
                return await link.conduct(self.dialogue(question, link))
        except (BackendError, OSError) as error:
            if isinstance(error, BackendError) and error.kind is Failure.AUTHENTICATION:
                self._login.doubt()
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
        async with self._confined(question, login="renewed") as (program, home):
            logins = await asyncio.to_thread(secrets_of, filter(None, [self.config_dir]))
            redactor = self._redactor.plus(logins)
            async with running(program) as process:
                paths = WorkPaths(home.work, question.cwd)
                approvals = Approvals(self._auto_approve, paths, self.supports.edited_approvals)
                yield Link(process, Relay(receiver, redactor, approvals), redactor, home)

    async def call(self, question: Question, *arguments: str) -> Output:
        async with self._confined(question, arguments, login="as it is") as (program, _):
            return await run(program)

    @contextlib.asynccontextmanager
    async def _without_agent(
        self, question: Question, arguments: Sequence[str]
    ) -> AsyncIterator[Program]:
        async with self._confined(question, arguments, login="none") as (program, _):
            yield program

    def operators_file(self, name: str) -> str:
        """The text of a file in `config_dir`, or nothing."""
        if self.config_dir and (path := self.config_dir / name).exists():
            return path.read_text("utf-8-sig", "replace")
        return ""

    @contextlib.asynccontextmanager
    async def _confined(
        self,
        question: Question,
        arguments: Sequence[str] = (),
        *,
        login: Literal["renewed", "as it is", "none"],
    ) -> AsyncIterator[tuple[Program, Home]]:
        """The CLI in its sandbox, with these arguments or else those that start a dialogue."""
        command = self._command()
        is_confined = (await self._sandbox.status()).confines
        environ, stand_ins, logins, grants = await asyncio.to_thread(
            self._needs, question, command, is_confined
        )
        files = UntrustedFolder(question.state)
        loan: AbstractAsyncContextManager[None] = contextlib.nullcontext()
        if logins and login != "none" and (is_confined or not self.finds_login_unconfined):
            loan = self._login.lent(files, renews=login == "renewed")
        try:
            async with self._sandbox.confined(grants) as box, loan:
                home = Home(
                    box.work,
                    box.state,
                    files,
                    stand_ins.applied_to(environ, box.models_url),
                    box.models_url if stand_ins.routes else "",
                    is_confined,
                )
                launch = await despite_cancellation(asyncio.to_thread(self.prepare, question, home))
                environ = {**home.environ, **question.environ, **launch.environ}
                command += arguments or launch.arguments
                yield box.program(command, environ, self.grace_seconds), home
        except NoSandbox as error:
            raise BackendError(Failure.NO_SANDBOX, str(error)) from None

    def _needs(
        self, question: Question, command: Sequence[str], is_confined: bool
    ) -> tuple[Mapping[str, str], StandIns, list[Path], Grants]:
        """With a key, it is given neither its login nor a way to its provider but the proxy's."""
        environ, own = self.variables(), self.provider()
        providers = [*filter(None, [own]), *PROVIDERS]
        hides_keys = is_confined and not self._config.expose_keys
        stand_ins = StandIns.of(providers if hides_keys else (), environ)
        urls = [each.url(environ) for each in providers if each.has_key(environ) and not hides_keys]
        logins: list[Path] = []
        if own and not (hides_keys and own.has_key(environ)):
            urls.append(own.url(environ))
            if folder := self.config_dir:
                logins = [folder / name for name in self.login_files if (folder / name).exists()]
        if is_confined and not self._config.sandbox.hosts:
            for name in self.cloud_switches:
                if environ.get(name, "").lower() not in ("", "0", "false"):
                    problem = f"with {name}, name the cloud's hosts in its `sandbox.hosts`"
                    raise BackendError(Failure.NO_SANDBOX, problem)
        try:
            hosts = hosts_of([*urls, *(self.login_urls() if logins else ())])
            hosts_of(route.url for route in stand_ins.routes)  # Only to check them.
        except ValueError:
            raise BackendError(Failure.FAILED, "its provider's base URL is malformed") from None
        certificates = [environ[name] for name in _CERTIFICATES if environ.get(name)]
        grants = Grants(
            question.cwd,
            question.state,
            read=(*install_of(command, environ["PATH"]), *certificates),
            hosts=hosts + (self.login_hosts if logins else ()),
            models=tuple(stand_ins.routes),
            onward={k: v for k, v in environ.items() if k.lower().endswith("_proxy")},
        )
        return environ, stand_ins, logins, grants.plus(self._config.sandbox, question.grants)

    async def _exposes(self, question: Question) -> str:
        if not (await self._sandbox.status()).confines:
            return ""
        environ, stand_ins, logins, _ = await asyncio.to_thread(
            self._needs, question, self._command(), True
        )
        inside = stand_ins.applied_to(environ, "")
        names = [each for each in self._config.pass_env if each in environ]
        passed = [each for each in names if inside.get(each) == environ[each]]
        said = ["The agent can read and use its shared login."] if logins else []
        return " ".join(said + [f"The agent can read {', '.join(passed)}."] * bool(passed))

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
    return [text for text in (question.notice, question.text, *attached) if text.strip()]


def images(question: Question) -> list[tuple[str, str]]:
    """Each image's media type, and its data in base64."""
    found = [media for media in question.attachments if media.media_type.startswith("image/")]
    return [(media.media_type, base64.b64encode(media.data).decode()) for media in found]


def _may_be_secret(value: str) -> bool:
    is_path = value.startswith("/") and os.path.exists(value.partition(os.pathsep)[0])
    return len(value) >= _SHORTEST_SECRET and not is_path
