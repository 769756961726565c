"""Decides which web pages may call the server.

A token is never sent by a browser of its own accord, so with auth on a foreign page can do nothing.
With none, any page that the operator visits could reach this port, directly or by pointing its own
name at this machine.
"""

import ipaddress
from urllib.parse import urlsplit

from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.config.schema import Config

# A page may post these anywhere without asking first.
_UNASKED_TYPES = ("", "text/plain", "application/x-www-form-urlencoded", "multipart/form-data")
_PREFLIGHT_SECONDS = 7200


class Browsers:
    def __init__(self, config: Config) -> None:
        self._origins = {origin.lower().rstrip("/") for origin in config.server.http_origins}
        self._hosts = {urlsplit(origin).netloc for origin in self._origins}
        self._has_auth = config.auth is not None
        self._takes_any_host = config.server.allow_unauthenticated

    def allow(self, exchange: Exchange) -> bool:
        """If the request is from a page of a listed origin, lets that page read the response."""
        exchange.response_headers["vary"] = "origin"
        origin = exchange.headers.get("origin", "")
        if not origin or self._origins.isdisjoint((origin.lower(), "*")):
            return False
        exchange.response_headers["access-control-allow-origin"] = origin
        exchange.response_headers["access-control-expose-headers"] = "*"
        return True

    @staticmethod
    def preflight_headers(exchange: Exchange) -> dict[str, str]:
        asked_for = exchange.headers.get("access-control-request-headers", "")
        return {
            "access-control-allow-methods": "GET, POST, DELETE",
            "access-control-allow-headers": asked_for,
            "access-control-max-age": str(_PREFLIGHT_SECONDS),
        }

    def objection(self, exchange: Exchange, is_listed: bool) -> tuple[int, str] | None:
        """The status and the reason, if the request must be refused."""
        if self._has_auth:
            return None
        host, origin = exchange.headers.get("host", "").lower(), exchange.headers.get("origin")
        is_ours = host in self._hosts or _is_loopback(host)
        if not (is_ours or self._takes_any_host):
            return 403, "With no auth, the Host header must name this machine's loopback."
        is_own_page = is_ours and origin in (f"http://{host}", f"https://{host}")
        if origin is not None and not (is_listed or is_own_page):
            return 403, "Pages of this Origin may not call. Add it to server.http_origins."
        is_unasked = (
            exchange.media_type in _UNASKED_TYPES and "authorization" not in exchange.headers
        )
        if exchange.method == "POST" and is_unasked:
            return 415, "Send the header `content-type: application/json`."
        return None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
