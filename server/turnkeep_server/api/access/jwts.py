"""Verifies JWTs. No message quotes any part of a token."""

import time
from collections import OrderedDict
from typing import Any

import jwt

from turnkeep_server.api.access.identity import (
    Identity,
    as_user,
    bad_token,
    expired_token,
    scopes_from,
)
from turnkeep_server.api.access.jwks import ALGORITHMS, IssuerKeys
from turnkeep_server.base.limits import IDENTIFIER_BYTES, USER_ID_BYTES
from turnkeep_server.config.access import NAME_RULE, as_list, is_name
from turnkeep_server.config.schema import JwtConfig
from turnkeep_server.core.rules.commands.end_users import EndUser

VERIFIED_KEPT = 10_000
EARLY_SECONDS = 60  # The issuer's clock may be ahead of ours. Expiry gets no such grace.
_LATEST = 2**40
_OUR_PREFIX = "turnkeep:"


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
                claims = jwt.decode(
                    token,
                    key,
                    algorithms=[key.algorithm_name],
                    issuer=self._config.issuer,
                    leeway=EARLY_SECONDS,
                    options={
                        "require": ["exp", "iss"],
                        "verify_aud": False,
                        "enforce_minimum_key_length": True,
                    },
                )
            except jwt.InvalidSignatureError:
                continue
            except jwt.ExpiredSignatureError:
                raise expired_token() from None
            except (jwt.PyJWTError, ValueError) as error:
                raise bad_token(_explain(error)) from None
            self._check_audience(claims)
            return claims
        raise bad_token("none of the issuer's keys signed it")

    def _check_audience(self, claims: dict[str, Any]) -> None:
        # Cognito's access tokens have no `aud`, and name the app that they are for in `client_id`.
        given = claims.get("aud", claims.get("client_id"))
        if given is None:
            raise bad_token("it has no aud claim")
        audiences = given if isinstance(given, list) else [given]
        if not any(ours in audiences for ours in as_list(self._config.audience)):
            raise bad_token("it is for another audience")

    def _identity(self, claims: dict[str, Any]) -> Identity:
        config = self._config
        owner = _name_in(claims, config.owner_claim)
        if not is_name(owner):
            raise bad_token(f"its {config.owner_claim} claim must name the owner, in {NAME_RULE}")
        principal = claims.get("sub") or owner
        if not principal.isprintable() or len(principal.encode()) > IDENTIFIER_BYTES:
            raise bad_token(f"its sub claim must be printable, in {IDENTIFIER_BYTES} bytes at most")
        names = _ours(self._scope_names(claims), config.scope_prefix)
        expiry = min(int(claims["exp"]), _LATEST)
        if config.user_claim is None or "chat" not in names:
            return Identity(owner, principal, scopes_from(names), expiry)
        user_id = _name_in(claims, config.user_claim)
        if not (user_id and user_id.isprintable() and len(user_id.encode()) <= USER_ID_BYTES):
            rule = f"{USER_ID_BYTES} printable bytes at most"
            raise bad_token(f"its {config.user_claim} claim must name the user, in {rule}")
        return as_user(owner, EndUser(user_id, config.user_agents), expiry)

    def _scope_names(self, claims: dict[str, Any]) -> list[str]:
        # Entra has no `scope`: a user's token has `scp` and perhaps `roles`, and an app's `roles`.
        usual = ["scope"] if "scope" in claims else ["scp", "roles"]
        found: list[str] = []
        for name in as_list(self._config.scopes_claim or usual):
            given = _claim(claims, name)
            names = given.split() if isinstance(given, str) else given or []
            if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
                raise bad_token(f"its {name} claim must be text, or a list of texts")
            found += names
        return found


def _claim(claims: object, path: str) -> Any:
    """The claim at a path such as `realm_access.roles`, or None. A name may itself hold dots."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    for name, inner in claims.items():
        if path.startswith(f"{name}.") and (found := _claim(inner, path[len(name) + 1 :])):
            return found
    return None


def _name_in(claims: object, path: str) -> str:
    """Empty unless that claim is text or a whole number."""
    name = _claim(claims, path)
    return str(name) if type(name) in (str, int) else ""


def _ours(names: list[str], prefix: str | None) -> list[str]:
    if prefix is None:
        # A bare `admin` may well be another service's, and ours reaches every owner.
        return [name.removeprefix(_OUR_PREFIX) for name in names if name != "admin"]
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _explain(error: Exception) -> str:
    match error:
        case jwt.MissingRequiredClaimError():
            return f"it has no {error.claim} claim"
        case jwt.InvalidIssuerError():
            return "it is from another issuer"
        case jwt.ImmatureSignatureError():
            return "it is not valid yet"
        case jwt.InvalidKeyError():
            return "the key that signed it is too weak"
    return "it is not a well-formed JWT"
