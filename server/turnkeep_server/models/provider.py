"""A hosted provider, as the configuration and the environment describe it."""

import hashlib
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field

from yarl import URL

from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.models.wire import anthropic, gemini, openai_chat, openai_responses
from turnkeep_server.models.wire.format import Format

FORMATS = {
    module.FORMAT.name: module.FORMAT
    for module in (openai_chat, openai_responses, anthropic, gemini)
}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


@dataclass(frozen=True, slots=True)
class Provider:
    format: Format
    key_variable: str
    lacks_key: bool
    address: str  # The base URL without its query, which may hold a key.
    credential_id: str  # A digest, equal for providers with the same address and key or identity.
    config: ProviderConfig = field(repr=False)
    base_url: URL = field(repr=False)
    proxy: URL | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    redact: Redactor = field(repr=False)

    def url(self, model: str) -> URL:
        base = self.base_url
        path = self.format.path(base.raw_path.rstrip("/"), model)
        query = "&".join(filter(None, [base.raw_query_string, self.format.query]))
        return URL(f"{base.origin()}{path}{'?' if query else ''}{query}", encoded=True)


def load_provider(name: str, config: ProviderConfig, environ: Mapping[str, str]) -> Provider:
    section = f"providers.{name}"
    if name == "local" or not re.fullmatch(r"[^\s:]+", name):
        rule = "a name has no colon or space, and `local` is the embedded model's"
        raise SetupError(f"providers: {quoted(name)} cannot name a provider: {rule}")
    wire_format = FORMATS.get(config.format or name)
    if wire_format is None:
        raise SetupError(f"{section}.format: set it to one of {', '.join(FORMATS)}")

    if config.base_url is not None:
        base_url = _url(config.base_url, f"{section}.base_url")
    else:
        variable = wire_format.base_url_variable
        base_url = _url(environ.get(variable, "").strip() or wire_format.base_url, variable)
    if base_url.raw_user or base_url.raw_password:
        raise SetupError(f"{section}: the base URL holds a login; send it with headers_env instead")

    key_variable, key = config.api_key_env or "", ""
    if key_variable:
        key = _required(environ, key_variable, f"{section}.api_key_env")
    elif name == wire_format.name or config.base_url is None:
        # The maker's key goes to no other provider's URL unless the operator says so.
        variables = wire_format.key_variables
        key_variable = next((v for v in variables if environ.get(v, "").strip()), variables[-1])
        key = _header_value(environ.get(key_variable, ""), key_variable)

    added = {
        header: _header_value(value, f"{section}.headers.{header}")
        for header, value in config.headers.items()
    } | {
        header: _required(environ, variable, f"{section}.headers_env.{header}")
        for header, variable in config.headers_env.items()
    }
    for header in added:
        if not _HEADER_NAME.fullmatch(header):
            raise SetupError(f"{section}: {quoted(header)} is not a header's name")
    headers = {"content-type": "application/json", "user-agent": "turnkeep"}
    headers |= wire_format.headers(key) | {header.lower(): value for header, value in added.items()}

    proxy = _proxy(base_url, environ)
    values = [key, *added.values(), *base_url.query.values(), (proxy and proxy.password) or ""]
    secrets = {part for value in values for part in (value, value.rpartition(" ")[2])}
    at_maker = base_url.host == URL(wire_format.base_url).host
    address = f"{base_url.origin()}{base_url.raw_path.rstrip('/')}"
    identity = [key, *(added[header] for header in config.headers_env), base_url.query_string]
    return Provider(
        format=wire_format,
        key_variable=key_variable or f"{section}.api_key_env",
        lacks_key=at_maker and not key and not config.headers_env,
        address=address,
        credential_id=hashlib.sha256(repr([address, *identity]).encode()).hexdigest()[:32],
        config=config,
        base_url=base_url,
        proxy=proxy,
        headers=headers,
        redact=Redactor(secrets),
    )


def _required(environ: Mapping[str, str], variable: str, source: str) -> str:
    # A key pasted here in place of a variable's name must not be printed.
    if variable not in environ and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        raise SetupError(f"{source}: give the name of a variable that is set, not the value itself")
    value = _header_value(environ.get(variable, ""), variable)
    if not value:
        raise SetupError(f"{source}: the environment variable {variable} is not set")
    return value


def _header_value(value: str, source: str) -> str:
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"{source} holds a line break or another character unfit for a header")
    return value


def _url(text: str, source: str) -> URL:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError(f"{source} must be a URL that starts with http:// or https://")
    return url


def _proxy(url: URL, environ: Mapping[str, str]) -> URL | None:
    """Found once: aiohttp's `trust_env` would look on every request, and read .netrc too."""

    def setting(name: str) -> str:
        return (environ.get(name.lower()) or environ.get(name) or "").strip()

    variable = f"{url.scheme.upper()}_PROXY"
    proxy = setting(variable)
    if not proxy or _LOOPBACK.fullmatch(url.host or ""):
        return None
    exempt = urllib.request.proxy_bypass_environment(  # type: ignore[attr-defined]
        f"{url.host}:{url.port}", {"no": setting("NO_PROXY")}
    )
    return None if exempt else _url(proxy if "://" in proxy else f"http://{proxy}", variable)
