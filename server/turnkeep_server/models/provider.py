"""A hosted provider, as the configuration and the environment describe it."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from yarl import URL

from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.secrets import read_secret, secrets_in
from turnkeep_server.models.addresses import base_url_of, first_set, proxy_for, region_of
from turnkeep_server.models.clouds.identity import Identity, Request, is_installed
from turnkeep_server.models.hosts import FORMAT_HOSTS, HOSTS, Host, Route
from turnkeep_server.models.wire.format import Format

FORMATS = {name: host.routes[0].format for name, host in FORMAT_HOSTS.items()}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


@dataclass(frozen=True, slots=True)
class Provider:
    host: Host
    route: Route
    key_variable: str  # What the operator should look at if the key is refused.
    lacks_key: bool
    address: str  # The base URL without its query, which may hold a key.
    credential_id: str  # A digest, equal for providers with the same address and key or identity.
    config: ProviderConfig = field(repr=False)
    base_url: URL = field(repr=False)
    proxy: URL | None = field(repr=False)
    identity: Identity | None = field(repr=False)
    _key: str = field(repr=False)
    _added_headers: Mapping[str, str] = field(repr=False)
    _redact: Redactor = field(repr=False)

    @property
    def format(self) -> Format:
        return self.route.format

    def for_model(self, model: str) -> "Provider":
        """The same provider, with the route that this model is called by."""
        routes = (each for each in self.host.routes if each.takes(model, self.base_url.host or ""))
        return dataclasses.replace(self, route=next(routes))

    def with_key(self, key: str) -> "Provider":
        """The same provider, for one call with a user's own key."""
        digest = hashlib.sha256(f"{self.credential_id} {key}".encode()).hexdigest()[:32]
        redact = self._redact.plus([key])
        return dataclasses.replace(self, credential_id=digest, _key=key, _redact=redact)

    def url(self, model: str) -> URL:
        base = self.base_url
        path = self.format.path(base.raw_path.rstrip("/"), model)
        query = "&".join(filter(None, [base.raw_query_string, self.format.query]))
        return URL(f"{base.origin()}{path}{'?' if query else ''}{query}", encoded=True)

    async def request(self, method: str, url: URL, body: bytes = b"") -> Request:
        """With its headers and credentials. Raises `ModelError` if a cloud gives none."""
        headers = {"content-type": "application/json", "user-agent": "turnkeep"}
        headers.update(self.format.headers(self._key), **self._added_headers)
        request = Request(method, url, headers, body)
        if self.identity is not None:
            await self.identity.authorize(request)
        return request

    def redact(self, text: str) -> str:
        return self._redact(self.identity.redact(text) if self.identity else text)


def host_of(name: str, config: ProviderConfig) -> Host:
    section = f"providers.{name}"
    if name == "local" or not re.fullmatch(r"[^\s:]+", name):
        rule = "a name has no colon or space, and `local` is the embedded model's"
        raise SetupError(f"providers: {quoted(name)} cannot name a provider: {rule}")
    if config.format and config.kind:
        raise SetupError(f"{section}: set format or kind, not both")
    # A section with a format is the operator's own, even if it is named like a built-in host.
    host = FORMAT_HOSTS[config.format] if config.format else HOSTS.get(config.kind or name)
    if host is None and config.kind:
        raise SetupError(f"{section}.kind: set it to one of {', '.join(HOSTS)}")
    if host is None:
        raise SetupError(f"{section}.format: set it to one of {', '.join(FORMATS)}")
    if config.region is not None and not host.region_variables:
        raise SetupError(f"{section}.region: only bedrock and vertex have a region")
    if config.project is not None and not host.project_variables:
        raise SetupError(f"{section}.project: only vertex has a project")
    return host


def price_list_of(name: str, config: ProviderConfig) -> str:
    """It goes by the prefix, whatever the base URL, unless the section can only mean a maker."""
    if config.kind or (config.format and config.base_url is None and name not in HOSTS):
        return host_of(name, config).price_list
    return HOSTS[name].price_list if name in HOSTS else name


def load_provider(name: str, config: ProviderConfig, environ: Mapping[str, str]) -> Provider:
    section, host = f"providers.{name}", host_of(name, config)
    region = region_of(host, config, environ, section)
    base_url = base_url_of(host, config, environ, section)

    # The maker's key and headers go to no other provider's URL unless the operator says so.
    is_built_in = name == (config.format or config.kind or name)
    usual = environ if (is_built_in or config.base_url is None) and not config.api_key_from else {}
    key_variable, key, token = _key(host, config, environ, usual, section)
    # An organisation's header goes with the usual key, and may not suit a section's own.
    has_own_key = config.api_key_env or config.api_key_file
    usual_headers = _usual_headers(host, usual if is_built_in or not has_own_key else {})
    own_headers = _own_headers(config, environ, section)
    added = ({"authorization": f"Bearer {token}"} if token else {}) | usual_headers | own_headers

    has_key = bool(key or token or config.headers_env or config.api_key_from)
    identity = None
    is_signed_in = (
        key or token or config.api_key_from or added.keys() & {"authorization", "api-key"}
    )
    if host.credentials and not is_signed_in:
        identity = _identity(host, name, region, environ)
        key_variable = " or ".join([*host.key_variables, f"the {identity.name} credentials"])

    proxy = proxy_for(base_url, environ)
    values = [key, *added.values(), *base_url.query.values(), (proxy and proxy.password) or ""]
    secrets = {part for value in values for part in (value, value.rpartition(" ")[2])}
    at_maker = base_url.host == URL(host.origin_in(region)).host
    address = f"{base_url.origin()}{base_url.raw_path.rstrip('/')}"
    secret_headers = [added[header.lower()] for header in config.headers_env]
    who = [address, key or token, *secret_headers, *usual_headers.values(), base_url.query_string]
    return Provider(
        host=host,
        route=host.routes[-1],
        key_variable=key_variable,
        lacks_key=at_maker and host.needs_key and not has_key and identity is None,
        address=address,
        credential_id=hashlib.sha256(repr(who).encode()).hexdigest()[:32],
        config=config,
        base_url=base_url,
        proxy=proxy,
        identity=identity,
        _key=key,
        _added_headers=added,
        _redact=Redactor(secrets),
    )


def _key(
    host: Host,
    config: ProviderConfig,
    environ: Mapping[str, str],
    usual: Mapping[str, str],
    section: str,
) -> tuple[str, str, str]:
    """The variable that counts, then the key, and the bearer token that stands in for one."""
    if config.api_key_from:
        return f"what {section}.api_key_from returns", "", ""
    if config.api_key_file:
        source = f"{section}.api_key_file"
        return source, _header_value(read_secret(config.api_key_file, source), source), ""
    if variable := config.api_key_env:
        return variable, _required(environ, variable, f"{section}.api_key_env"), ""
    variable, value = first_set([*host.key_variables, host.token_variable], usual)
    if not variable:
        is_usual = usual is environ and host.key_variables
        return host.key_variables[-1] if is_usual else f"{section}.api_key_env", "", ""
    value = _header_value(value, variable)
    return (variable, "", value) if variable == host.token_variable else (variable, value, "")


def _usual_headers(host: Host, environ: Mapping[str, str]) -> dict[str, str]:
    headers = {
        header: value
        for header, variable in host.header_variables.items()
        if (value := _header_value(environ.get(variable, ""), variable))
    }
    variable = host.header_lines_variable
    for line in environ.get(variable, "").splitlines():
        header, colon, value = line.partition(":")
        if colon:
            if not _HEADER_NAME.fullmatch(header.strip()):
                raise SetupError(f"{variable} must hold one `Name: value` on each line")
            headers[header.strip().lower()] = _header_value(value, variable)
    return headers


def _own_headers(
    config: ProviderConfig, environ: Mapping[str, str], section: str
) -> dict[str, str]:
    headers = {
        header: _header_value(value, f"{section}.headers.{header}")
        for header, value in config.headers.items()
    } | {
        header: _required(environ, variable, f"{section}.headers_env.{header}")
        for header, variable in config.headers_env.items()
    }
    for header in headers:
        if not _HEADER_NAME.fullmatch(header):
            raise SetupError(f"{section}: {quoted(header)} is not a header's name")
    return {header.lower(): value for header, value in headers.items()}


def _identity(host: Host, name: str, region: str, environ: Mapping[str, str]) -> Identity:
    source = host.credentials
    assert source is not None
    if not is_installed(source):
        or_key = "".join(f", or set {variable}" for variable in host.key_variables)
        raise SetupError(
            f"{name}: {source.name} credentials need an extra that is not installed. Run "
            f'`pip install ".[{source.extra}]"` in your clone of turnkeep{or_key}'
        )
    return Identity(source(region), secrets_in(environ))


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
