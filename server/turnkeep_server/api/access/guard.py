"""What every call passes on its way in: its token, its scope, and its owner's limits."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.api import fields
from turnkeep_server.api.access.allowance import Allowance
from turnkeep_server.api.access.identity import ANYONE, Identity, expired_token
from turnkeep_server.api.access.pacing import Pacing
from turnkeep_server.api.access.rules import RULES, Rule
from turnkeep_server.api.access.tokens import Tokens
from turnkeep_server.api.rpc import Rpc
from turnkeep_server.config.schema import Config
from turnkeep_server.core.errors import Refusal
from turnkeep_server.sessions.engine import Engine

Serve = Callable[[Any, Rpc], Awaitable[Message | None]]
Guarded = Callable[[bytes, "grpc.aio.ServicerContext[bytes, Any]"], Awaitable[Message | None]]


class Guard:
    def __init__(self, config: Config, tokens: Tokens | None, engine: Engine) -> None:
        self._tokens = tokens
        self._engine = engine
        self._pacing = Pacing()
        self._allowances = {
            owner: Allowance(section.allow, engine.agents)
            for owner, section in config.owners.items()
        }
        self._least_allowance = Allowance((), engine.agents)

    def around(self, name: str, parse: Callable[[bytes], Message], serve: Serve) -> Guarded:
        """Raises `KeyError` for an RPC that has no rule."""
        rule = RULES[name]
        limits = self._engine.quotas.limits(ANYONE.owner)
        if self._tokens is None and not (limits.requests_per_second or limits.max_open_streams):
            return lambda data, context: serve(parse(data), Rpc(context))

        async def guarded(
            data: bytes, context: "grpc.aio.ServicerContext[bytes, Any]"
        ) -> Message | None:
            identity = await self.identify(context)
            limits = self._engine.quotas.limits(identity.owner)
            _require_scope(name, rule, identity)
            if rate := limits.requests_per_second:
                self._pacing.count_call(identity.owner, rate, name if rule.urgent else "")
            request = parse(data)
            rpc = Rpc(context, identity, await self._owner_for(rule, identity, request))
            if self._tokens is not None:
                rpc.allowance = self._allowances.get(identity.owner, self._least_allowance)
            try:
                if not rule.pool:
                    return await serve(request, rpc)
                with self._pacing.stream(identity.owner, rule.pool, limits.max_open_streams):
                    if identity.expiry is None or rule.ends_itself:
                        return await serve(request, rpc)
                    return await _until(identity.expiry, serve, request, rpc)
            except Refusal as refusal:
                if refusal.reason != v1.ERROR_REASON_UNKNOWN_MODEL or self._tokens is None:
                    raise
                # The usual message lists every provider, which is not for every owner to see.
                text = "is not `provider:name` for a model that this server has"
                raise Refusal(refusal.reason, text, field=refusal.field) from None

        return guarded

    async def identify(self, context: "grpc.aio.ServicerContext[Any, Any]") -> Identity:
        if self._tokens is None:
            return ANYONE
        return await self._tokens.identify(context.invocation_metadata())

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


async def _until(expiry: float, serve: Serve, request: Message, rpc: Rpc) -> Message | None:
    try:
        async with asyncio.timeout(expiry - time.time()) as rpc.cutoff:
            return await serve(request, rpc)
    except TimeoutError:
        if rpc.token_expired:
            raise expired_token() from None
        raise
