"""Reads a PostgreSQL URL. No message quotes it, because any part may be a piece of a password."""

import os
import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from turnkeep_server.core.errors import SetupError

_PASSED_ON = {
    *("host", "port", "dbname", "user", "options", "application_name", "target_session_attrs"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
# Hosting services add these for other drivers.
_IGNORED = {
    *("connect_timeout", "pgbouncer", "supa", "connection_limit", "pool_timeout", "gssencmode"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "sslsni"),
}
_OURS = {"schema", "listen_url", "password", "channel_binding"}
_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[^:\[\]]*)(:[0-9]{1,5})?")
_MALFORMED = (
    "the PostgreSQL URL must look like postgresql://user:password@host:5432/database; "
    "in a password, write @ as %40, / as %2F, ? as %3F, # as %23, % as %25, [ as %5B and ] as %5D"
)


@dataclass(frozen=True, slots=True)
class Address:
    dsn: str = field(repr=False)
    password: str = field(repr=False)
    schema: str
    direct: "Address | None"  # Past a pooler, for LISTEN.

    def qualify(self, sql: str) -> str:
        return sql.replace("$schema", f'"{self.schema}"')


def parse_address(url: str) -> Address:
    parts, options = _split(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    user, _, password = credentials.partition(":")
    # Never None, or the driver would look in ~/.pgpass.
    password = unquote(password) or options.get("password") or os.environ.get("PGPASSWORD", "")
    schema = options.get("schema", "turnkeep")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,62}", schema):
        raise SetupError("the PostgreSQL URL's schema must be up to 63 letters, digits, _ or -")
    passed = {"application_name": "turnkeep"}
    passed |= {name: value for name, value in options.items() if name in _PASSED_ON}
    _choose_verification(passed, options.get("channel_binding") == "require")
    dsn = f"postgresql://{user}{'@' if user else ''}{hosts}{parts.path}?{urlencode(passed)}"
    direct = parse_address(options["listen_url"]) if "listen_url" in options else None
    return Address(dsn, password, schema, direct)


def _split(url: str) -> tuple[SplitResult, dict[str, str]]:
    try:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query.replace("+", "%2B"), strict_parsing=True))
    except ValueError:
        raise SetupError(_MALFORMED) from None
    known = _PASSED_ON | _IGNORED | _OURS
    unknown = {name: value for name, value in options.items() if name not in known}
    if (
        parts.scheme not in ("postgres", "postgresql")
        or "#" in url
        or "@" in f"{parts.path}{unknown}"
        or parts.netloc.count("@") > 1
        or not all(map(_HOST.fullmatch, parts.netloc.rpartition("@")[2].split(",")))
    ):
        raise SetupError(_MALFORMED)
    if unknown:
        raise SetupError(
            "the PostgreSQL URL has a parameter that is not one of "
            + ", ".join(sorted(_PASSED_ON | _OURS))
        )
    return parts, options


def _choose_verification(options: dict[str, str], channel_binding: bool) -> None:
    # The driver cannot bind channels. Checking the certificate stops the same impostor.
    if options.get("sslrootcert") == "system" or (
        channel_binding and options.get("sslmode") != "verify-ca"
    ):
        options["sslmode"] = "verify-full"
    roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT", "system")
    if options.get("sslmode") == "verify-full" and roots == "system":
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or ""
