"""Finds who a call's bearer token stands for."""

import copy
import hashlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import structlog

from turnkeep import v1
from turnkeep_server.api.access.chat.minting import UserTokens
from turnkeep_server.api.access.identity import Identity, bad_token, scopes_from
from turnkeep_server.api.call import Metadata
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.config.schema import AuthConfig, TokenConfig
from turnkeep_server.config.secrets import read_secret

if TYPE_CHECKING:
    from turnkeep_server.api.access.jwts import Jwts

log = structlog.get_logger()

_GUESSABLE_CHARACTERS = 16


class Tokens:
    def __init__(self, config: AuthConfig, environ: Mapping[str, str]) -> None:
        self._static = _static_tokens(config, environ)
        self._jwts: Jwts | None = None
        if config.jwt is not None:
            from turnkeep_server.api.access import jwts

            self._jwts = jwts.Jwts(config.jwt)

    def reloaded(self, config: AuthConfig, environ: Mapping[str, str]) -> "Tokens":
        """One with other static tokens. It shares this one's issuer, so close only one of them."""
        new = copy.copy(self)
        new._static = _static_tokens(config, environ)
        return new

    def still_grants(self, identity: Identity) -> bool:
        """Whether a static token has all that it had when it was identified."""
        now = self._static.get(identity.digest)
        return now is not None and now.owner == identity.owner and now.scopes >= identity.scopes

    async def start(self) -> None:
        if self._jwts is not None:
            await self._jwts.keys.start()

    async def close(self) -> None:
        if self._jwts is not None:
            await self._jwts.keys.close()

    async def identify(self, metadata: Metadata | None, minted: UserTokens) -> Identity:
        headers = [str(value) for key, value in metadata or () if key == "authorization"]
        if len(headers) > 1:
            raise bad_token("the call has more than one authorization header")
        words = headers[0].split() if headers else []
        if len(words) != 2 or words[0].lower() != "bearer":
            text = "this server needs credentials: send the header `authorization: Bearer TOKEN`"
            raise Refusal(v1.ERROR_REASON_TOKEN_MISSING, text)
        digest = _digest(words[1])
        if identity := self._static.get(digest):
            return identity
        if identity := await minted.identify(words[1]):
            return identity
        if self._jwts is None or words[1].count(".") != 2:
            raise bad_token("this server does not know it")
        return await self._jwts.identify(words[1], digest)


def _static_tokens(config: AuthConfig, environ: Mapping[str, str]) -> dict[bytes, Identity]:
    """Only digests are compared, so the time taken says nothing of how near a guess came."""
    static: dict[bytes, Identity] = {}
    for index, entry in enumerate(config.tokens):
        place, secret = _secret_of(entry, environ, f"auth.tokens[{index}]")
        if not secret:
            raise SetupError(f"{place} is not set")
        if not re.fullmatch("[!-~]+", secret):
            raise SetupError(f"{place} must hold only ASCII, with no spaces")
        if other := static.get(digest := _digest(secret)):
            raise SetupError(f"{place} holds the same secret as the token {other.principal}")
        if len(secret) < _GUESSABLE_CHARACTERS:
            log.warning("a token is short enough to guess", name=entry.name)
        static[digest] = Identity(entry.owner, entry.name, scopes_from(entry.scopes), digest=digest)
    return static


def _secret_of(entry: TokenConfig, environ: Mapping[str, str], key: str) -> tuple[str, str]:
    """Where it is, in words, and the secret."""
    if entry.token_file:
        return f"{key}.token_file: the file", read_secret(entry.token_file, f"{key}.token_file")
    secret = environ.get(entry.token_env or "", "").strip()
    return f"{key}.token_env: the variable {entry.token_env}", secret


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
