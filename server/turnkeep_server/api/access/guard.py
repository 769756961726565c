"""What every call passes on its way in: its token, its scope, and its owner's limits."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.api.access.allowance import Allowance
from turnkeep_server.api.access.disclosure import Disclosure
from turnkeep_server.api.access.identity import ANYONE, Identity, expired_token
from turnkeep_server.api.access.lanes import Lines, Share
from turnkeep_server.api.access.pacing import Pacing
from turnkeep_server.api.access.rules import RULES, Rule
from turnkeep_server.api.access.tokens import Tokens
from turnkeep_server.api.checks import fields
from turnkeep_server.api.grpc.receiving import receive
from turnkeep_server.api.grpc.statuses import forget_frames
from turnkeep_server.api.rpc import Rpc
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.owner import current_owner
from turnkeep_server.config.schema import Config
from turnkeep_server.engine.engine import Engine

Serve = Callable[[Any, Rpc], Awaitable[Message | None]]
Parse = Callable[[bytes], Message]
Guarded = Callable[["grpc.aio.ServicerContext[bytes, Any]"], Awaitable[Message | None]]

REFLECTION_STREAMS = 8  # Each is always ready to receive a request of any size.


class Guard:
    def __init__(self, config: Config, tokens: Tokens | None, engine: Engine) -> None:
        self._tokens = tokens
        self._engine = engine
        self._pacing = Pacing()
        self._disclosure = Disclosure()
        self._lines: Lines = {}
        everyones = config.auth.allow if config.auth else ()
        self._allowances = {
            owner: Allowance([*everyones, *section.allow], engine.agents)
            for owner, section in config.owners.items()
        }
        self._least_allowance = Allowance(everyones, engine.agents)

    def around(self, name: str, parse: Parse, serve: Serve) -> Guarded:
        """Raises `KeyError` for an RPC that has no rule."""
        rule = RULES[name]

        async def guarded(context: "grpc.aio.ServicerContext[bytes, Any]") -> Message | None:
            # All that can refuse a call without its request comes before that is received.
            identity = await self.identify(context)
            owner = identity.owner
            limits = self._engine.quotas.limits(owner)
            _require_scope(name, rule, identity)
            if rate := limits.requests_per_second:
                self._pacing.count_call(owner, rate, name if rule.urgent else "")
            current_owner.set(owner)
            rpc = Rpc(context, Share(self._lines, owner, rule.lane), identity, owner)
            if self._tokens is not None:
                rpc.allowance = self._allowances.get(owner, self._least_allowance)
            try:
                if not rule.pool or limits.max_open_streams is None:
                    return await self._serve(rule, parse, serve, rpc)
                with self._pacing.stream(owner, rule.pool, limits.max_open_streams):
                    return await self._serve(rule, parse, serve, rpc)
            except Refusal as refusal:
                forget_frames(refusal)
                raise self._disclosure.as_told(refusal, rpc, name) from None
            finally:
                rpc.share.release()

        return guarded

    def reflecting(self, identity: Identity) -> AbstractContextManager[None]:
        return self._pacing.stream(identity.owner, "reflection streams", REFLECTION_STREAMS)

    async def identify(self, context: "grpc.aio.ServicerContext[Any, Any]") -> Identity:
        if self._tokens is None:
            return ANYONE
        return await self._tokens.identify(context.invocation_metadata())

    async def _serve(self, rule: Rule, parse: Parse, serve: Serve, rpc: Rpc) -> Message | None:
        request = parse(await rpc.share.take(functools.partial(receive, rpc.context)))
        rpc.owner = await self._owner_for(rule, rpc.identity, request)
        serving = serve(request, rpc)
        del request  # So that it is freed as soon as the handler drops it.
        if rpc.identity.expiry is None or not rule.pool or rule.ends_itself:
            return await serving
        return await _until(rpc.identity.expiry, serving, rpc)

    async def _owner_for(self, rule: Rule, identity: Identity, request: Any) -> str:
        if rule.across_owners and "admin" in identity.scopes and request.session_id:
            head = await self._engine.store.head(fields.session_id(request.session_id))
            if head is not None:
                return head.owner
        return identity.owner


def _require_scope(name: str, rule: Rule, identity: Identity) -> None:
    if identity.scopes.isdisjoint(rule.scopes):
        held = ", ".join(sorted(identity.scopes)) or "none"
        text = f"{name} needs the scope {' or '.join(rule.scopes)}, and this token has: {held}"
        raise Refusal(v1.ERROR_REASON_SCOPE_MISSING, text)


async def _until(expiry: float, serving: Awaitable[Message | None], rpc: Rpc) -> Message | None:
    try:
        async with asyncio.timeout(expiry - time.time()) as rpc.cutoff:
            return await serving
    except TimeoutError:
        if rpc.token_expired:
            raise expired_token() from None
        raise
