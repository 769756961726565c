"""Where a provider's API is, and the proxy that leads there."""

import re
import urllib.request
from collections.abc import Iterable, Mapping

from yarl import URL

from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.models.clouds import vertex
from turnkeep_server.models.hosts import Host

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")


def first_set(variables: Iterable[str], environ: Mapping[str, str]) -> tuple[str, str]:
    """The variable's name and value, or two empty strings."""
    found = ((variable, environ.get(variable, "").strip()) for variable in variables)
    return next((pair for pair in found if pair[1]), ("", ""))


def region_of(host: Host, config: ProviderConfig, environ: Mapping[str, str], section: str) -> str:
    if not host.region_variables:
        return ""
    source, region = first_set(host.region_variables, environ)
    if config.region is not None:
        source, region = f"{section}.region", config.region
    if not (source or host.default_region):
        raise SetupError(f"{section} needs a region: set {host.region_variables[0]}, or `region`")
    if source and not re.fullmatch(r"[a-z0-9-]{1,40}", region):
        raise SetupError(f"{source}: {quoted(region)} is not the name of a region")
    return region or host.default_region


def base_url_of(
    host: Host, config: ProviderConfig, environ: Mapping[str, str], section: str
) -> URL:
    region = region_of(host, config, environ, section)
    source, text = first_set(host.url_variables, environ)
    if config.base_url is not None:
        source, text = f"{section}.base_url", config.base_url
    if not source and not (text := host.origin_in(region)):
        raise SetupError(f"{section} needs an address: set {host.url_variables[0]}, or `base_url`")
    if host.default_port and text and "://" not in text:
        url = _url(f"http://{'127.0.0.1' if text[0] == ':' else ''}{text}", source)
        url = url.with_port(url.explicit_port or host.default_port)
    else:
        url = _url(text, source)
    if url.raw_user or url.raw_password:
        raise SetupError(f"{section}: the base URL holds a login; send it with headers_env instead")

    path = url.raw_path.rstrip("/")
    if host.path.startswith(f"{path}/"):
        path = host.path
    if host.project_variables and "/projects/" not in path:
        project = config.project or first_set(host.project_variables, environ)[1]
        if not re.fullmatch(r"([a-z0-9][a-z0-9.:-]*)?", project):
            raise SetupError(f"{section}: {quoted(project)} is not the id of a project")
        path += f"/projects/{project or vertex.OWN_PROJECT}/locations/{region}"
    return url.with_path(path, encoded=True, keep_query=True)


def _url(text: str, source: str) -> URL:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError(f"{source} must be a URL that starts with http:// or https://")
    return url


def proxy_for(url: URL, environ: Mapping[str, str]) -> URL | None:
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
