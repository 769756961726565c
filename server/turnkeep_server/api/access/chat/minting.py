"""The tokens that `CreateUserToken` mints: random secrets, of which the store holds a digest.

Each call looks its token up. So a token works on every replica with no shared key, and stops
working as soon as it is erased.
"""

import asyncio
import hashlib
import re
import secrets
import time

from turnkeep import v1
from turnkeep_server.api.access.identity import Identity, as_user, expired_token
from turnkeep_server.base.limits import SECOND
from turnkeep_server.core.log.records import set_time
from turnkeep_server.core.rules.commands.end_users import EndUser
from turnkeep_server.store.users import Users, UserToken

_PREFIX = "tku_"
_LOOK_UPS_AT_ONCE = 2  # However many made-up tokens come, turns still find a connection free.


class UserTokens:
    def __init__(self, users: Users) -> None:
        self._users = users
        self._look_ups = asyncio.Semaphore(_LOOK_UPS_AT_ONCE)

    async def mint(
        self, owner: str, request: v1.CreateUserTokenRequest, life: int
    ) -> v1.CreateUserTokenResponse:
        token, until = _PREFIX + secrets.token_hex(32), round(time.time() * SECOND) + life
        request.DiscardUnknownFields()
        await self._users.writes.add_token(
            UserToken(_digest(token), owner, request.user_id, until, request.SerializeToString())
        )
        response = v1.CreateUserTokenResponse(token=token)
        set_time(response.expire_time, until)
        return response

    async def identify(self, token: str) -> Identity | None:
        if not re.fullmatch(_PREFIX + "[0-9a-f]{64}", token):
            return None
        async with self._look_ups:
            stored = await self._users.token(_digest(token))
        if stored is None:
            return None
        if (expiry := stored.expire_time / SECOND) <= time.time():
            raise expired_token()
        asked = v1.CreateUserTokenRequest.FromString(stored.data)
        user = EndUser(asked.user_id, asked.agent_ids, asked.context_json, asked.client_tools)
        return as_user(stored.owner, user, expiry)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
