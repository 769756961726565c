"""What a failed HTTP request tells of its cause, and of when to try again."""

import contextlib
import email.utils
import math
import time
from collections.abc import Mapping

import aiohttp

_CAUSES = (
    (aiohttp.ClientConnectorDNSError, "its host name is unknown"),
    (aiohttp.ClientConnectorCertificateError, "its certificate is not trusted"),
    (aiohttp.ClientSSLError, "the TLS handshake failed"),
    (aiohttp.ClientProxyConnectionError, "the proxy takes no connection"),
    (aiohttp.ClientHttpProxyError, "the proxy refused the call"),
    (aiohttp.ClientConnectorError, "it takes no connection"),
    (aiohttp.ClientResponseError, "its answer is not HTTP"),
    (Exception, "the connection broke"),
)


def cause_of(error: Exception) -> str:
    """In words that name no host."""
    return next(text for kind, text in _CAUSES if isinstance(error, kind))


def retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds."""
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[header]) / per_second):
                return max(seconds, 0)
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        moment = email.utils.parsedate_to_datetime(headers["retry-after"])
        return max(moment.timestamp() - time.time(), 0)
    return None
