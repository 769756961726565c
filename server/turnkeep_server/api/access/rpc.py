"""A call that has been let in."""

import asyncio
from dataclasses import dataclass

from turnkeep_server.api.access.allowance import Allowance
from turnkeep_server.api.access.identity import ANYONE, Identity
from turnkeep_server.api.access.lanes import Share
from turnkeep_server.api.call import Call
from turnkeep_server.api.checks import fields
from turnkeep_server.sessions.request_ids import Caller, fingerprint


@dataclass(slots=True)
class Rpc:
    call: Call
    # A handler that goes on waiting drops its request and releases this, to make room for others.
    share: Share
    identity: Identity = ANYONE
    owner: str = ANYONE.owner  # The identity's, unless an admin is acting on another's session.
    allowance: Allowance | None = None  # None with auth off.
    cutoff: asyncio.Timeout | None = None  # Cancels the call when its token stops being valid.

    @property
    def token_expired(self) -> bool:
        return self.cutoff is not None and self.cutoff.expired()

    @property
    def is_operator(self) -> bool:
        """Whether the caller may be shown the server's paths and hosts."""
        return self.allowance is None or "admin" in self.identity.scopes

    def may_use(self, needed: str) -> bool:
        return self.allowance is None or self.allowance.has(needed)

    def caller(self, request_id: str = "") -> Caller:
        if fields.identifier("request_id", request_id) and self.owner != self.identity.owner:
            request_id = f"admin {self.identity.owner} {request_id}"  # Apart from the owner's own.
        if (user := self.identity.user) and request_id:
            request_id = f"user {fingerprint(user.id, request_id).hex()}"
        return Caller(self.owner, self.identity.principal, request_id, user)
