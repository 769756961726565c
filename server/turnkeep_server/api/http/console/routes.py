"""The console's page and files, which need no token, and whom a token stands for."""

import functools
import gzip
from pathlib import Path

from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.http import failures
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.threads import in_thread

BUILT = Path(__file__).with_name("built")

_PAGE = "index.html"
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-dns-prefetch-control": "off",
    "x-frame-options": "DENY",
    "vary": "origin, accept-encoding",
}
_NOT_BUILT = """This is a turnkeep server, and its API works. It was installed without the console,
whose build needs Node 20 or later and an npm registry.

To get the console, install Node, and then:
- in a clone, run `make serve` or `clients/console/build`;
- otherwise, install turnkeep again with pip's --force-reinstall and --no-cache-dir.
A wheel that was built where Node is has the console, and needs no Node itself."""


async def serve(exchange: Exchange, guard: Guard, trace_url: str | None) -> None:
    if exchange.method not in ("GET", "HEAD"):
        await exchange.respond(405, b"", "text/plain", {"allow": "GET, HEAD"})
    elif exchange.path == "/console/caller":
        await _describe_caller(exchange, guard, trace_url)
    else:
        await _send_file(exchange)


async def _describe_caller(exchange: Exchange, guard: Guard, trace_url: str | None) -> None:
    """The page offers only what the scopes allow. Each RPC still checks them itself."""
    try:
        identity = await guard.identify(lambda: exchange.fields)
    except Refusal as refusal:
        exchange.response_headers |= failures.headers_of(refusal)
        await exchange.respond_text(failures.status_of(refusal), str(refusal))
        return
    if "read" not in identity.scopes:
        await exchange.respond_text(403, "The console needs a token with the scope read.")
        return
    caller = {"owner": identity.owner, "principal": identity.principal, "traceUrl": trace_url or ""}
    await exchange.respond_json(200, caller | {"scopes": sorted(identity.scopes)})


async def _send_file(exchange: Exchange) -> None:
    is_page = exchange.path == "/"
    name = _PAGE if is_page else exchange.path.removeprefix("/console/")
    is_zipped = "gzip" in exchange.headers.get("accept-encoding", "")
    body = await in_thread(_find, name, is_zipped)
    if body is None:
        await exchange.respond_text(404, _NOT_BUILT if is_page else "The console has no such file.")
        return
    headers, suffix = dict(_HEADERS), Path(name).suffix
    if is_zipped:
        headers["content-encoding"] = "gzip"
    if suffix in (".js", ".css", ".svg"):  # Their names hold a hash of their content.
        headers["cache-control"] = "public, max-age=31536000, immutable"
    await exchange.respond(200, body, _TYPES[suffix], headers)


def _find(name: str, is_zipped: bool) -> bytes | None:
    """The name is only compared with those in the folder, so it cannot lead out of it."""
    for path in BUILT.glob("*"):
        if path.name == name and path.suffix in _TYPES:
            return _read(path, path.stat().st_mtime_ns, is_zipped)
    return None


@functools.lru_cache(maxsize=10)
def _read(path: Path, _version: int, is_zipped: bool) -> bytes:
    return gzip.compress(path.read_bytes(), mtime=0) if is_zipped else path.read_bytes()
