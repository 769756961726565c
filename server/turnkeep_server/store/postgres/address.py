"""Reads a PostgreSQL URL. Messages quote no value, because any may be a piece of a password."""

import os
import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from turnkeep_server.base.errors import SetupError
from turnkeep_server.store.postgres.routines import routines_prefix

_PASSED_ON = {
    *("dbname", "user", "options", "application_name"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
# Hosting services add these for other drivers.
_IGNORED = {
    *("pgbouncer", "supa", "connection_limit", "pool_timeout", "gssencmode"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "sslsni"),
}
_OURS = {
    *("schema", "listen_url", "password", "channel_binding"),
    *("host", "port", "connect_timeout", "target_session_attrs"),
}
_ONLY_HOST_SECONDS = 15  # A hosted database may have to wake up.
_EACH_HOST_SECONDS = 3
_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[^:\[\]]*)(:[0-9]{1,5})?")
_MALFORMED = (
    "the PostgreSQL URL must look like postgresql://user:password@host:5432/database; "
    "in a password, write @ as %40, / as %2F, ? as %3F, # as %23, % as %25, [ as %5B and ] as %5D"
)


@dataclass(frozen=True, slots=True)
class Host:
    """What is None is left to the driver's defaults."""

    name: str | None
    port: int | None


@dataclass(frozen=True, slots=True)
class Address:
    hosts: tuple[Host, ...] = field(repr=False)
    connect_seconds: float  # For each host.
    dsn: str = field(repr=False)  # The rest of what the driver needs, but for the password.
    password: str = field(repr=False)
    schema: str
    direct: "Address | None"  # Past a pooler, for LISTEN.

    def qualify(self, sql: str) -> str:
        sql = sql.replace("$routine.", f"$schema.{routines_prefix()}")
        return sql.replace("$schema", f'"{self.schema}"')


def parse_address(url: str) -> Address:
    parts, options = _split(url)
    credentials, _, host_list = parts.netloc.rpartition("@")
    user, _, password = credentials.partition(":")
    # Never None, or the driver would look in ~/.pgpass.
    password = unquote(password) or options.get("password") or os.environ.get("PGPASSWORD", "")
    schema = options.get("schema", "turnkeep")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,62}", schema):
        raise SetupError("the PostgreSQL URL's schema must be up to 63 letters, digits, _ or -")
    if options.get("target_session_attrs") in ("read-only", "standby"):
        raise SetupError("the PostgreSQL URL's target_session_attrs must allow a primary")
    passed = {"application_name": "turnkeep"}
    passed |= {name: value for name, value in options.items() if name in _PASSED_ON}
    _choose_verification(passed, options.get("channel_binding") == "require")
    dsn = f"postgresql://{user}{'@' if user else ''}{parts.path}?{urlencode(passed)}"
    direct = parse_address(options["listen_url"]) if "listen_url" in options else None
    hosts = _hosts(host_list, options)
    seconds = _connect_timeout(options) or (_EACH_HOST_SECONDS if hosts[1:] else _ONLY_HOST_SECONDS)
    return Address(hosts, seconds, dsn, password, schema, direct)


def _hosts(host_list: str, options: dict[str, str]) -> tuple[Host, ...]:
    names = (host_list or options.get("host") or os.environ.get("PGHOST", "")).split(",")
    ports = (options.get("port") or os.environ.get("PGPORT", "")).split(",")
    if len(ports) == 1:
        ports *= len(names)
    if len(ports) != len(names) or not all(re.fullmatch("[0-9]{0,5}", port) for port in ports):
        raise SetupError("the PostgreSQL URL's port must be one number, or one for each host")
    hosts = []
    for name, port in zip(names, ports, strict=True):
        if (found := _HOST.fullmatch(name)) and found[2]:
            name, port = found[1], found[2].removeprefix(":")
        hosts.append(Host(unquote(name.strip("[]")) or None, int(port) if port else None))
    return tuple(hosts)


def _connect_timeout(options: dict[str, str]) -> float:
    """Zero if it sets no limit."""
    text = options.get("connect_timeout") or os.environ.get("PGCONNECT_TIMEOUT") or "0"
    if not re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]+)?", text.strip()):
        raise SetupError("the PostgreSQL URL's connect_timeout must be a number of seconds")
    return max(float(text), 0)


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
            f"cannot use {', '.join(_shown(name, list(options)) for name in unknown)}: the "
            "PostgreSQL URL has a parameter that is not one of "
            + ", ".join(sorted(_PASSED_ON | _OURS))
        )
    return parts, options


def _shown(name: str, names: list[str]) -> str:
    """A parameter's name, or only its place if it may be a piece of a password."""
    place = names.index(name)
    if any(earlier.endswith("password") for earlier in names[:place]):
        return f"parameter {place + 1} (in a password, write & as %26)"
    return name if re.fullmatch(r"[A-Za-z_.-]{1,63}", name) else f"parameter {place + 1}"


def _choose_verification(options: dict[str, str], channel_binding: bool) -> None:
    # The driver cannot bind channels. Checking the certificate stops the same impostor.
    if options.get("sslrootcert") == "system" or (
        channel_binding and options.get("sslmode") != "verify-ca"
    ):
        options["sslmode"] = "verify-full"
    roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT", "system")
    if options.get("sslmode") == "verify-full" and roots == "system":
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or ""
