"""What every call passes on its way in: its token, its scope, and its owner's limits."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from turnkeep import v1
from turnkeep_server.api.access.allowance import Allowances
from turnkeep_server.api.access.chat.minting import UserTokens
from turnkeep_server.api.access.disclosure import Disclosure
from turnkeep_server.api.access.identity import ANYONE, Identity, bad_token, expired_token
from turnkeep_server.api.access.lanes import Lane, Lines, Share, for_users
from turnkeep_server.api.access.pacing import Pacing
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.access.rules import Rule
from turnkeep_server.api.access.tokens import Tokens
from turnkeep_server.api.call import Call, Metadata
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.owner import current_owner
from turnkeep_server.config.schema import LimitsConfig

T = TypeVar("T")

REFLECTION_STREAMS = 8  # Each is always ready to receive a request of any size.
_KINDS_OF_CALL = 4  # Streams, blob reads, other calls, and those whose answers are on their way.


class Guard:
    def __init__(
        self,
        tokens: Callable[[], Tokens | None],
        user_tokens: UserTokens,
        allowances: Callable[[], Allowances],
        limits_of: Callable[[str], LimitsConfig],
    ) -> None:
        self._tokens = tokens
        self._user_tokens = user_tokens
        self._allowances = allowances
        self._limits_of = limits_of
        self._pacing = Pacing()
        self._disclosure = Disclosure()
        self._lines: Lines = {}
        self._open: dict[asyncio.Timeout, Identity] = {}  # Calls that can be cut off.
        self._users_turns = WeakValueDictionary[tuple[str, Lane], asyncio.Lock]()
        self._unanswered: dict[asyncio.Task[Any], ExitStack] = {}

    async def let_in(self, name: str, rule: Rule, call: Call, *, opens_to_users: bool) -> Rpc:
        """Makes every check that needs no request, so that a refused one is never received."""
        identity = await self.identify(call.metadata)
        owner, urgent_rpc = identity.owner, name if rule.urgent else ""
        limits = self._limits_of(owner)
        if identity.user is None or not opens_to_users:
            _require_scope(name, rule, identity)
            share = Share(self._lines, owner, rule.lane)
        else:
            user, rate = _user_key(identity), limits.user_requests_per_second or 0
            self._pacing.count_call(user, rate, urgent_rpc, is_user=True)
            self._count_until_answered(user, limits.user_max_open_calls or 0)
            lane = for_users(rule.lane)
            turn = self._users_turns.setdefault((user, lane), asyncio.Lock())
            share = Share(self._lines, owner, lane, turn)
        if limits.requests_per_second:
            self._pacing.count_call(owner, limits.requests_per_second, urgent_rpc)
        current_owner.set(owner)
        return Rpc(call, share, identity, owner, self._allowances().of(owner))

    def _count_until_answered(self, user: str, most_of_a_kind: int) -> None:
        """A transport's task lasts until its answer is sent, which its caller can put off."""
        task = asyncio.current_task()
        if task is not None and task not in self._unanswered:
            counted, most = ExitStack(), most_of_a_kind * _KINDS_OF_CALL
            counted.enter_context(self._pacing.stream(user, "calls and unread answers", most))
            self._unanswered[task] = counted
            task.add_done_callback(lambda _: self._unanswered.pop(task).close())

    def while_open(self, rule: Rule, rpc: Rpc) -> AbstractContextManager[None]:
        """Counts a call that stays open toward its owner's `max_open_streams`."""
        owner = rpc.identity.owner
        most = rule.pool and self._limits_of(owner).max_open_streams
        counted = self._pacing.stream(owner, rule.pool, most) if most else nullcontext()
        return counted if rpc.identity.user is None else self._for_user(rule, rpc, counted)

    @contextmanager
    def _for_user(
        self, rule: Rule, rpc: Rpc, for_owner: AbstractContextManager[None]
    ) -> Iterator[None]:
        """An end user's other calls are counted too, but apart, so that it can always interrupt."""
        most = self._limits_of(rpc.owner).user_max_open_calls
        with self._pacing.stream(_user_key(rpc.identity), rule.pool or "calls", most), for_owner:
            yield

    def check_not_withdrawn(self, identity: Identity) -> None:
        if self._is_withdrawn(identity):
            raise bad_token("the operator has withdrawn or changed it; turns go on")

    async def while_valid(self, rpc: Rpc, handling: Awaitable[T]) -> T:
        """Cuts off a call that stays open, when its token expires or is withdrawn."""
        expiry = rpc.identity.expiry
        rpc.cutoff = cutoff = asyncio.timeout(expiry and expiry - time.time())
        try:
            async with cutoff:
                self._open[cutoff] = rpc.identity
                return await handling
        except TimeoutError:
            if not rpc.token_expired:
                raise
            self.check_not_withdrawn(rpc.identity)
            raise expired_token() from None
        finally:
            del self._open[cutoff]

    def cut_off_withdrawn(self) -> None:
        for cutoff, identity in self._open.items():
            if self._is_withdrawn(identity) and not cutoff.expired():
                cutoff.reschedule(0)

    def _is_withdrawn(self, identity: Identity) -> bool:
        tokens = self._tokens()
        return bool(tokens and identity.digest and not tokens.still_grants(identity))

    def reflecting(self, identity: Identity) -> AbstractContextManager[None]:
        if identity.user is not None:
            text = "reflection is not open to the scope chat"
            raise Refusal(v1.ERROR_REASON_SCOPE_MISSING, text)
        return self._pacing.stream(identity.owner, "reflection streams", REFLECTION_STREAMS)

    async def identify(self, metadata: Callable[[], Metadata | None]) -> Identity:
        if (tokens := self._tokens()) is None:
            return ANYONE
        return await tokens.identify(metadata(), self._user_tokens)

    def as_told(self, refusal: Refusal, rpc: Rpc | None, method: str) -> Refusal:
        """`rpc` is None for a caller who was not let in. A status never shows `detail` itself."""
        return refusal if rpc is None else self._disclosure.as_told(refusal, rpc, method)


def _user_key(identity: Identity) -> str:
    return f"{identity.owner}\0{identity.principal}"


def _require_scope(name: str, rule: Rule, identity: Identity) -> None:
    if identity.scopes.isdisjoint(rule.scopes):
        held = ", ".join(sorted(identity.scopes)) or "none"
        text = f"{name} needs the scope {' or '.join(rule.scopes)}, and this token has: {held}"
        raise Refusal(v1.ERROR_REASON_SCOPE_MISSING, text)
