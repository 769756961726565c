"""Checks the keys for auth and allow-lists, as far as that needs no secret and no other file."""

import ipaddress
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from msgspec.structs import replace

from turnkeep_server.base.errors import quoted
from turnkeep_server.config.decode import BadValue
from turnkeep_server.config.schema import AuthConfig, Config, JwtConfig

NAME_CHARACTERS = 128
NAME_RULE = f"1 to {NAME_CHARACTERS} printable characters"
_ENTRY = re.compile(r"(agent|model|backend|workspace|option):\S+|tool:(?!agent:|backend:)[^\s?\[]+")


def is_name(text: str) -> bool:
    """For an owner or a static token."""
    return 0 < len(text) <= NAME_CHARACTERS and text.isprintable()


def as_list(setting: str | list[str]) -> list[str]:
    """For a key that takes one text or several."""
    return [setting] if isinstance(setting, str) else setting


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def for_private_use(config: Config) -> Config:
    """For a server on loopback that lives only for its one client, in the same process."""
    server = replace(config.server, tls=None, health_listen=None, http_listen=None)
    telemetry = replace(config.telemetry, metrics_listen=None)
    return replace(config, auth=None, server=server, telemetry=telemetry)


def check_access(config: Config) -> None:
    if config.auth is not None:
        _check_auth(config.auth)
        if config.auth.jwt is not None:
            _check_users(config.auth.jwt, config.agents)
    for owner, section in config.owners.items():
        if not is_name(owner):
            raise BadValue("owners", f"{quoted(owner)} must be {NAME_RULE}")
        _check_entries(f"owners.{owner}.allow", section.allow)


def _check_entries(key: str, entries: tuple[str, ...]) -> None:
    for index, entry in enumerate(entries):
        if not _ENTRY.fullmatch(entry):
            problem = (
                f"{quoted(entry)} is not agent:ID, model:NAME, tool:NAME, backend:NAME, "
                "workspace:NAME or option:KEY, with * as the only wildcard"
            )
            raise BadValue(f"{key}[{index}]", problem)


def _check_auth(auth: AuthConfig) -> None:
    if not auth.tokens and auth.jwt is None:
        raise BadValue("auth", "needs tokens or jwt; to run with no auth, remove the section")
    _check_entries("auth.allow", auth.allow)
    names = set()
    for index, token in enumerate(auth.tokens):
        place = f"auth.tokens[{index}]"
        for key in ("name", "owner"):
            if not is_name(getattr(token, key)):
                raise BadValue(f"{place}.{key}", f"must be {NAME_RULE}")
        if token.name in names:
            raise BadValue(f"{place}.name", f"two tokens are named {quoted(token.name)}")
        names.add(token.name)
        if bool(token.token_env) == bool(token.token_file):
            raise BadValue(place, "needs token_env or token_file, and not both")
        if not token.scopes:
            raise BadValue(f"{place}.scopes", "is empty, so the token could do nothing")
    if auth.jwt is not None:
        for key in ("issuer", "audience", "owner_claim", "scopes_claim", "user_claim"):
            value = getattr(auth.jwt, key)
            if value is not None and not all(each.strip() for each in as_list(value) or [""]):
                raise BadValue(f"auth.jwt.{key}", "must not be empty")
        if not _is_safe_url(auth.jwt.jwks_url):
            problem = "must be an https:// address: whoever can alter the keys can be any owner"
            raise BadValue("auth.jwt.jwks_url", problem)


def _check_users(jwt: JwtConfig, agents: Collection[str]) -> None:
    if jwt.user_claim == jwt.owner_claim:
        problem = (
            "is also the owner_claim, which would make each user an owner; set owner_claim to "
        )
        raise BadValue(
            "auth.jwt.user_claim", problem + "a claim that your users share, such as iss"
        )
    if jwt.user_agents and jwt.user_claim is None:
        raise BadValue("auth.jwt.user_agents", "needs user_claim")
    for index, name in enumerate(jwt.user_agents):
        if name != "default" and name not in agents:
            problem = f"there is no [agents] section named {quoted(name)}"
            raise BadValue(f"auth.jwt.user_agents[{index}]", problem)


def _is_safe_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_place = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_place and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url)))
