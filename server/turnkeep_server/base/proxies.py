"""The proxy through which the server itself reaches a URL."""

import re
import urllib.request
from collections.abc import Mapping

from yarl import URL

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


def proxy_for(url: URL, environ: Mapping[str, str]) -> URL | None:
    """By HTTP_PROXY, HTTPS_PROXY and NO_PROXY. A malformed one is a `ValueError`."""

    def setting(name: str) -> str:
        return (environ.get(name.lower()) or environ.get(name, "")).strip()

    proxy = setting(f"{url.scheme.upper()}_PROXY")
    if not proxy or _LOOPBACK.fullmatch(url.host or ""):
        return None
    exempt = urllib.request.proxy_bypass_environment(  # type: ignore[attr-defined]
        f"{url.host}:{url.port}", {"no": setting("NO_PROXY")}
    )
    return None if exempt else URL(proxy if "://" in proxy else f"http://{proxy}")
