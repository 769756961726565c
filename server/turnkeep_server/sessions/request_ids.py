"""`request_id`: a call takes effect once, and its repeats are told what came of the first."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.rules.commands.end_users import EndUser
from turnkeep_server.engine.retries import before_retry
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.store import Conflict, Store

T = TypeVar("T")


class Caller(NamedTuple):
    owner: str
    principal: str = ""
    request_id: str = ""
    user: EndUser | None = None  # If the caller is one.

    @property
    def user_id(self) -> str:
        return self.user.id if self.user else ""


class ConfigMoved(Refusal):
    """The config that a request was merged into, and checked with, is no longer the session's."""

    def __init__(self) -> None:
        super().__init__(v1.ERROR_REASON_SESSION_BUSY, "the session's config has just changed")


def fingerprint(*parts: str | bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.digest()[:16]


def encoded(config: v1.AgentConfig | None) -> bytes:
    """For a fingerprint, in which an empty config differs from none."""
    return b"" if config is None else b"+" + config.SerializeToString(deterministic=True)


async def once(
    store: Store,
    caller: Caller,
    first: Callable[[], Awaitable[T]],
    repeat: Callable[[Receipt], Awaitable[T]],
) -> T:
    """Calls `first`, or `repeat` if the request id has a receipt.

    `first` commits the receipt with its change, and raises `Conflict` if it lost a race.
    """

    async def earlier() -> Receipt | None:
        receipt = (
            await store.receipt(caller.owner, caller.request_id) if caller.request_id else None
        )
        if receipt is not None and receipt.released:
            text = f"{quoted(caller.request_id)} was used on a session that has been released"
            raise Refusal(v1.ERROR_REASON_REQUEST_RELEASED, text, field="request_id")
        return receipt

    conflicts = 0
    while (receipt := await earlier()) is None:
        try:
            return await first()
        except (Conflict, ConfigMoved):
            await before_retry(conflicts := conflicts + 1)
        except Refusal:
            # Its twin may have come first, and be the very reason that the session is busy.
            if await earlier() is None:
                raise
    return await repeat(receipt)


def require_same(receipt: Receipt, is_same: bool) -> None:
    if not is_same:
        first = f"turn {receipt.turn_id} of " if receipt.turn_id else ""
        text = (
            f"{quoted(receipt.request_id)} was used with other content, for {first}session "
            f"{receipt.session_id}; send a new request with a new id"
        )
        raise Refusal(v1.ERROR_REASON_REQUEST_ID_REUSED, text, field="request_id")
