"""The server's own identity in a cloud: gets its credentials, and renews them before they expire.

The makers' libraries block, and are large, so they are imported and called only on a thread.
"""

import asyncio
import importlib.util
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

import structlog
from yarl import URL

from turnkeep import v1
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.base.threads import in_thread
from turnkeep_server.models.model import ModelError

log = structlog.get_logger()

WAIT_SECONDS = 15
_RENEW_BEFORE_SECONDS = 300
_CLOCK_SKEW_SECONDS = 30
_SECONDS_BETWEEN_TRIES = 1
_SECONDS_BETWEEN_REPLACEMENTS = 10  # Most refusals are for want of a permission, and come again.
_DETAIL_CHARACTERS = 2000


@dataclass(slots=True)
class Request:
    method: str
    url: URL
    headers: dict[str, str]
    body: bytes = b""


@dataclass(frozen=True, slots=True)
class Grant:
    """Credentials that last for a while."""

    seconds: float
    secrets: tuple[str, ...] = field(repr=False)
    authorize: Callable[[Request], None] = field(repr=False)  # It must not block.


class Source(Protocol):
    """One maker's library. It is used by one thread at a time."""

    name: str
    module: str
    extra: str  # The one of ours that installs it.

    def __init__(self, region: str) -> None: ...

    def fetch(self) -> Grant: ...

    def forget(self) -> None:
        """Drops what the library has kept, so that the next `fetch` gets new credentials."""

    def may_pass(self, error: Exception) -> bool:
        """Whether `fetch` failed from an outage, rather than for want of good credentials."""


def is_installed(source: type[Source]) -> bool:
    try:
        return importlib.util.find_spec(source.module) is not None
    except ModuleNotFoundError:  # Nor is its parent.
        return False


class Identity:
    def __init__(self, source: Source, secrets: Iterable[str]) -> None:
        """`secrets` are those that the library may find in the environment, and quote."""
        self.name = source.name
        self._source = source
        self._secrets = tuple(secrets)
        self.redact = Redactor(self._secrets)
        self._grant: Grant | None = None
        self._earlier_secrets: tuple[str, ...] = ()  # Calls that are under way may still use them.
        self._renew_at = self._expires_at = self._may_replace_at = 0.0
        self._renewal: asyncio.Task[None] | None = None
        self._failure: tuple[bool, str] | None = None  # Whether it may pass, and what was said.

    async def authorize(self, request: Request) -> None:
        """Raises `ModelError` if there are no credentials. It waits only if none are still good."""
        now = time.time()
        if now >= self._renew_at and (self._renewal is None or self._renewal.done()):
            self._renewal = asyncio.create_task(self._renew())
        if now >= self._expires_at:
            await self._renewed()
        assert self._grant is not None
        self._grant.authorize(request)

    async def replace_refused(self) -> None:
        """Gets new credentials, since those that a provider refused may have been revoked."""
        assert self._renewal is not None
        if self._renewal.done() and (now := time.time()) >= self._may_replace_at:
            self._may_replace_at = now + _SECONDS_BETWEEN_REPLACEMENTS
            self._source.forget()
            self._renewal = asyncio.create_task(self._renew())
        await self._renewed()

    async def _renewed(self) -> None:
        assert self._renewal is not None
        if not (await asyncio.wait([self._renewal], timeout=WAIT_SECONDS))[0]:
            # Outside its cloud, a library may wait long for an absent metadata server.
            raise self._error(self._grant is not None, f"no answer in {WAIT_SECONDS} s")
        if self._failure is not None:
            raise self._error(*self._failure)

    def close(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()

    async def _renew(self) -> None:
        try:
            grant = await in_thread(self._source.fetch)
        except Exception as error:
            said = self.redact(f"{type(error).__name__}: {error}")[:_DETAIL_CHARACTERS]
            may_pass = not isinstance(error, ImportError) and self._source.may_pass(error)
            self._failure = may_pass, " ".join(said.split())
            self._renew_at = time.time() + _SECONDS_BETWEEN_TRIES
            if time.time() < self._expires_at:
                log.warning("credentials were not renewed", cloud=self.name, why=self._failure[1])
            return
        if self._grant is not None and self._grant.secrets != grant.secrets:
            self._earlier_secrets = self._grant.secrets
        self.redact = Redactor([*self._secrets, *self._earlier_secrets, *grant.secrets])
        self._grant, self._failure = grant, None
        now, seconds = time.time(), grant.seconds
        self._renew_at = now + max(seconds - _RENEW_BEFORE_SECONDS, seconds / 4)
        self._expires_at = now + max(seconds - _CLOCK_SKEW_SECONDS, seconds / 2)

    def _error(self, may_pass: bool, detail: str) -> ModelError:
        if may_pass:
            message = f"could not get {self.name} credentials for now"
            reason = v1.ERROR_REASON_PROVIDER_UNAVAILABLE
            return ModelError(reason, message, retryable=True, detail=detail)
        message = f"has no usable {self.name} credentials"
        return ModelError(v1.ERROR_REASON_PROVIDER_AUTHENTICATION, message, detail=detail)
