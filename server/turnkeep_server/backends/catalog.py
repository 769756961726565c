"""The configured agent CLIs, and their probes."""

import asyncio
import importlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from turnkeep_server.backends.backend import (
    Answer,
    Backend,
    BackendError,
    Detection,
    Failure,
    Question,
    Receiver,
    Supports,
)
from turnkeep_server.backends.transcripts import TRANSCRIPTS
from turnkeep_server.backends.workspaces import Workspaces
from turnkeep_server.base.errors import SetupError, invalid, quoted
from turnkeep_server.config.schema import BackendConfig, Config
from turnkeep_server.sandbox.sandbox import Sandbox

PROBE_SECONDS = 20.0
FRESH_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class _Kind:
    display_name: str
    module: str  # In `adapters`. It is imported only if enabled: ACP costs a second and 30 MiB.
    class_name: str


_KINDS = {
    "claude-code": _Kind("Claude Code", "claude_code", "ClaudeCode"),
    "codex": _Kind("Codex", "codex", "Codex"),
    "gemini": _Kind("Gemini CLI", "gemini", "Gemini"),
    "acp": _Kind("", "acp", "AcpAgent"),
}
_ALWAYS_LISTED = ("claude-code", "codex", "gemini")


@dataclass(frozen=True, slots=True)
class Listing:
    name: str
    kind: str
    display_name: str
    enabled: bool
    detection: Detection
    supports: Supports | None  # None unless enabled.
    sandbox: str = ""  # Empty unless it is available.
    sandbox_detail: str = ""


class Backends:
    """Made at start-up, since it imports what is enabled. A bad section is a `SetupError`."""

    def __init__(self, config: Config, environ: Mapping[str, str], sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.workspaces = Workspaces(config, environ, sandbox)
        self._kinds = {name: name for name in _ALWAYS_LISTED}
        self._enabled: dict[str, _Probed] = {}
        for name, section in config.backends.items():
            self._kinds[name] = _kind_of(name, section)
            if section.enabled:
                kind = _KINDS[self._kinds[name]]
                module = importlib.import_module(f"{__package__}.adapters.{kind.module}")
                backend = getattr(module, kind.class_name)(name, section, environ, sandbox)
                self._enabled[name] = _Probed(name, backend)

    def get(self, name: str) -> Backend:
        """Raises `Refusal` if unknown, and `BackendError` if disabled."""
        return self._probed(name)

    async def require(self, name: str) -> Backend:
        """As `get`, but refuses an unusable one too. It probes only until one probe has passed."""
        backend = self._probed(name)
        await backend.require()
        return backend

    async def list(self) -> list[Listing]:
        return await asyncio.gather(*map(self._listing, self._kinds))

    def transcript(self, name: str) -> str:
        """Where the CLI keeps it, as a glob within `state`. Empty if `name` is."""
        return TRANSCRIPTS[self._kinds.get(name, "acp")] if name else ""

    async def forget(self, session_id: str) -> None:
        """Deletes a session's clone, state and transcript. Call it once its consult has ended."""
        await self.workspaces.delete(session_id)

    async def close(self) -> None:
        await asyncio.gather(*(backend.close() for backend in self._enabled.values()))

    def _probed(self, name: str) -> "_Probed":
        if name not in self._kinds:
            raise invalid("config.backend", f"there is no backend {quoted(name)}; see ListBackends")
        if name not in self._enabled:
            raise BackendError(Failure.DISABLED, _disabled(name))
        return self._enabled[name]

    async def _listing(self, name: str) -> Listing:
        kind = self._kinds[name]
        display_name = _KINDS[kind].display_name or name
        if backend := self._enabled.get(name):
            found, status = await backend.detect(), await self.sandbox.status()
            left_open = " ".join(filter(None, [status.detail, found.exposes]))
            confinement = (status.kind, left_open) if found.available else ("", "")
            return Listing(name, kind, display_name, True, found, backend.supports, *confinement)
        detection = Detection(False, detail=_disabled(name), failure=Failure.DISABLED)
        return Listing(name, kind, display_name, False, detection, None)


class _Probed:
    """A backend, with the result of its latest probe."""

    def __init__(self, name: str, backend: Backend) -> None:
        self._name = name
        self._backend = backend
        self.reports_cost = backend.reports_cost
        self._probe: asyncio.Task[Detection] | None = None
        self._stale_at = 0.0
        self._passed = False

    @property
    def supports(self) -> Supports:
        return self._backend.supports

    @property
    def resumes(self) -> bool:
        return self._backend.resumes

    async def detect(self) -> Detection:
        if self._probe is None or (self._probe.done() and time.monotonic() >= self._stale_at):
            self._probe = asyncio.create_task(self._detect())
        return await asyncio.shield(self._probe)

    async def require(self) -> None:
        if not self._passed and not (found := await self.detect()).available:
            raise BackendError(found.failure or Failure.FAILED, found.detail, detail=found.output)

    async def consult(self, question: Question, receiver: Receiver) -> Answer:
        await self.require()  # An old version may lack what keeps a question from being run.
        return await self._backend.consult(question, receiver)

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])

    async def _detect(self) -> Detection:
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                found = await self._backend.detect()
        except TimeoutError:
            problem = f"it did not answer in {PROBE_SECONDS:g} s; run it by hand to see why"
            found = Detection(False, "", f"backend {self._name}: {problem}", Failure.CRASHED)
        if found.output:
            log = structlog.get_logger()
            log.warning("an agent CLI is unusable", backend=self._name, why=found.whole_detail)
        self._passed = found.available
        self._stale_at = time.monotonic() + FRESH_SECONDS
        return found


def _kind_of(name: str, section: BackendConfig) -> str:
    kind = section.kind or name
    if kind not in _KINDS:
        raise SetupError(f"backends.{name}.kind: set it to one of {', '.join(_KINDS)}")
    if kind == "acp" and not section.command:
        raise SetupError(f"backends.{name}.command: an acp agent needs the command that starts it")
    if kind == "acp" and section.config_dir:
        raise SetupError(f"backends.{name}.config_dir: point an acp agent at its files with `env`")
    return kind


def _disabled(name: str) -> str:
    return f"backend {name} is not enabled; the operator enables it with [backends.{name}]"
