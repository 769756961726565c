"""Verifies JWTs. No message quotes any part of a token."""

import time
from collections import OrderedDict
from typing import Any

import jwt

from turnkeep_server.api.access.identity import Identity, bad_token, expired_token, scopes_from
from turnkeep_server.api.access.jwks import ALGORITHMS, IssuerKeys
from turnkeep_server.config.access import NAME_RULE, is_name
from turnkeep_server.config.schema import JwtConfig
from turnkeep_server.core.limits import IDENTIFIER_BYTES

VERIFIED_KEPT = 10_000
EARLY_SECONDS = 60  # The issuer's clock may be ahead of ours. Expiry gets no such grace.
_LATEST = 2**40


class Jwts:
    def __init__(self, config: JwtConfig) -> None:
        self._config = config
        self._verified: OrderedDict[bytes, Identity] = OrderedDict()
        # A key that has been withdrawn must take its tokens with it.
        self.keys = IssuerKeys(config.jwks_url, on_change=self._verified.clear)

    async def identify(self, token: str, digest: bytes) -> Identity:
        if identity := self._verified.get(digest):
            self._verified.move_to_end(digest)
        else:
            identity = self._verified[digest] = self._identity(await self._claims(token))
            if len(self._verified) > VERIFIED_KEPT:
                self._verified.popitem(last=False)
        if (identity.expiry or 0) <= time.time():
            raise expired_token()
        return identity

    async def _claims(self, token: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise bad_token("it is not a well-formed JWT") from None
        if header.get("alg") not in ALGORITHMS:
            raise bad_token(f"it must be signed with one of {', '.join(ALGORITHMS)}")
        for key in await self.keys.matching(header.get("kid"), header["alg"]):
            try:
                return jwt.decode(
                    token,
                    key,
                    algorithms=[key.algorithm_name],
                    issuer=self._config.issuer,
                    audience=self._config.audience,
                    leeway=EARLY_SECONDS,
                    options={"require": ["exp", "iss", "aud"], "enforce_minimum_key_length": True},
                )
            except jwt.InvalidSignatureError:
                continue
            except jwt.ExpiredSignatureError:
                raise expired_token() from None
            except (jwt.PyJWTError, ValueError) as error:
                raise bad_token(_explain(error)) from None
        raise bad_token("none of the issuer's keys signed it")

    def _identity(self, claims: dict[str, Any]) -> Identity:
        config = self._config
        owner = claims.get(config.owner_claim)
        owner = str(owner) if type(owner) is int else owner
        if not isinstance(owner, str) or not is_name(owner):
            raise bad_token(f"its {config.owner_claim} claim must name the owner, in {NAME_RULE}")
        principal = claims.get("sub") or owner
        if not principal.isprintable() or len(principal.encode()) > IDENTIFIER_BYTES:
            raise bad_token(f"its sub claim must be printable, in {IDENTIFIER_BYTES} bytes at most")
        given = claims.get(config.scopes_claim, [])
        names = given.split() if isinstance(given, str) else given
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise bad_token(f"its {config.scopes_claim} claim must be text, or a list of texts")
        prefix = config.scope_prefix
        scopes = scopes_from(name.removeprefix(prefix) for name in names if name.startswith(prefix))
        return Identity(owner, principal, scopes, min(int(claims["exp"]), _LATEST))


def _explain(error: Exception) -> str:
    match error:
        case jwt.MissingRequiredClaimError():
            return f"it has no {error.claim} claim"
        case jwt.InvalidIssuerError():
            return "it is from another issuer"
        case jwt.InvalidAudienceError():
            return "it is for another audience"
        case jwt.ImmatureSignatureError():
            return "it is not valid yet"
        case jwt.InvalidKeyError():
            return "the key that signed it is too weak"
    return "it is not a well-formed JWT"
