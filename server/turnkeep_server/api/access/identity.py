"""Who is calling."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.config.schema import Scope
from turnkeep_server.core.rules.commands.end_users import EndUser

_INCLUDED: dict[str, tuple[Scope, ...]] = {
    "read": ("read",),
    "run": ("run", "read"),
    "approve": ("approve", "read"),
    "work": ("work",),
    "manage": ("manage", "read"),
    "admin": ("admin", "read"),
}


@dataclass(frozen=True, slots=True)
class Identity:
    owner: str
    principal: str
    scopes: frozenset[Scope | Literal["chat"]]
    expiry: float | None = None  # Unix time.
    user: EndUser | None = None  # With the scope `chat`, which goes with no other.
    digest: bytes = b""  # Of a static token, which a reload may withdraw.


def as_user(owner: str, user: EndUser, expiry: float) -> Identity:
    return Identity(owner, user.id, frozenset(["chat"]), expiry, user)


def scopes_from(names: Iterable[str]) -> frozenset[Scope]:
    """Leaves out names that are not ours, since a JWT may hold other services' scopes too."""
    return frozenset(scope for name in names for scope in _INCLUDED.get(name, ()))


# Every caller, with auth off.
ANYONE = Identity("default", "", scopes_from(["run", "approve", "work", "manage"]))


def bad_token(why: str) -> Refusal:
    return Refusal(v1.ERROR_REASON_TOKEN_INVALID, f"the bearer token is refused: {why}")


def expired_token() -> Refusal:
    text = "the bearer token has expired; turns go on, so get a new one, and rejoin by cursor"
    return Refusal(v1.ERROR_REASON_TOKEN_EXPIRED, text)
