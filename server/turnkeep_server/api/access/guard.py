"""What every call passes on its way in: its token, its scope, and its owner's limits."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from turnkeep import v1
from turnkeep_server.api.access.allowance import Allowances
from turnkeep_server.api.access.disclosure import Disclosure
from turnkeep_server.api.access.identity import ANYONE, Identity
from turnkeep_server.api.access.lanes import Lines, Share
from turnkeep_server.api.access.pacing import Pacing
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.access.rules import Rule
from turnkeep_server.api.access.tokens import Tokens
from turnkeep_server.api.call import Call, Metadata
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.owner import current_owner
from turnkeep_server.config.schema import LimitsConfig

REFLECTION_STREAMS = 8  # Each is always ready to receive a request of any size.


class Guard:
    def __init__(
        self,
        tokens: Tokens | None,
        allowances: Allowances,
        limits_of: Callable[[str], LimitsConfig],
    ) -> None:
        self._tokens = tokens
        self._allowances = allowances
        self._limits_of = limits_of
        self._pacing = Pacing()
        self._disclosure = Disclosure()
        self._lines: Lines = {}

    async def let_in(self, name: str, rule: Rule, call: Call) -> Rpc:
        """Makes every check that needs no request, so that a refused one is never received."""
        identity = await self.identify(call.metadata)
        owner = identity.owner
        _require_scope(name, rule, identity)
        if rate := self._limits_of(owner).requests_per_second:
            self._pacing.count_call(owner, rate, name if rule.urgent else "")
        current_owner.set(owner)
        share = Share(self._lines, owner, rule.lane)
        return Rpc(call, share, identity, owner, self._allowances.of(owner))

    def while_open(self, rule: Rule, rpc: Rpc) -> AbstractContextManager[None]:
        """Counts a call that stays open toward its owner's `max_open_streams`."""
        owner = rpc.identity.owner
        most = rule.pool and self._limits_of(owner).max_open_streams
        return self._pacing.stream(owner, rule.pool, most) if most else nullcontext()

    def reflecting(self, identity: Identity) -> AbstractContextManager[None]:
        return self._pacing.stream(identity.owner, "reflection streams", REFLECTION_STREAMS)

    async def identify(self, metadata: Callable[[], Metadata | None]) -> Identity:
        return ANYONE if self._tokens is None else await self._tokens.identify(metadata())

    def as_told(self, refusal: Refusal, rpc: Rpc | None, method: str) -> Refusal:
        """`rpc` is None for a caller who was not let in. A status never shows `detail` itself."""
        return refusal if rpc is None else self._disclosure.as_told(refusal, rpc, method)


def _require_scope(name: str, rule: Rule, identity: Identity) -> None:
    if identity.scopes.isdisjoint(rule.scopes):
        held = ", ".join(sorted(identity.scopes)) or "none"
        text = f"{name} needs the scope {' or '.join(rule.scopes)}, and this token has: {held}"
        raise Refusal(v1.ERROR_REASON_SCOPE_MISSING, text)
