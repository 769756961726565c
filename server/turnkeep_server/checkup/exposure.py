"""Tries what faces the network: the address, auth, certificates and telemetry."""

import asyncio
import ipaddress
from collections.abc import Mapping

from turnkeep_server.api.access.jwts import Jwts
from turnkeep_server.api.access.tokens import Tokens
from turnkeep_server.api.grpc import tls
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.checkup.finding import Finding
from turnkeep_server.config.schema import AuthConfig, Config
from turnkeep_server.telemetry.settings import destinations


async def check_exposure(config: Config, environ: Mapping[str, str]) -> list[Finding]:
    if config.auth:
        findings = [await _auth(config.auth, environ)]
    else:
        addresses = filter(None, [config.server.listen, config.server.http_listen])
        findings = [await _no_auth(config, address) for address in addresses]
    if config.server.tls:
        try:
            tls.server_credentials(config.server.tls)
            findings.append(Finding("ok", "tls", "the certificate and its key can be used"))
        except SetupError as error:
            findings.append(Finding("problem", "tls", str(error)))
    try:
        ignored = destinations(environ, config.telemetry.metrics_listen).ignored
        findings += [Finding("problem", "telemetry", why) for why in ignored]
    except SetupError as error:
        findings.append(Finding("problem", "telemetry", str(error)))
    return findings


async def _auth(auth: AuthConfig, environ: Mapping[str, str]) -> Finding:
    try:
        Tokens(auth, environ)
        if auth.jwt:
            keys = Jwts(auth.jwt).keys
            try:
                await keys.start()
                await keys.matching(None, "RS256")  # It refuses if there are no keys at all.
            finally:
                await keys.close()
    except SetupError as error:
        return Finding("problem", "auth", str(error))
    except Refusal:
        return Finding("problem", "auth", "auth.jwt.jwks_url: the issuer does not answer")
    fetched = "; the issuer's keys were fetched" if auth.jwt else ""
    return Finding("ok", "auth", f"static tokens: {len(auth.tokens)}{fetched}")


async def _no_auth(config: Config, address: str) -> Finding:
    """The port is not tried, since a running server would hold it."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, 0)
    except (OSError, UnicodeError):
        return Finding("problem", "listen", f"the host of {address} is unknown")
    if all(ipaddress.ip_address(each[4][0]).is_loopback for each in found):
        return Finding("ok", "auth", f"there is none, and {address} is loopback")
    if config.server.allow_unauthenticated:
        return Finding("unsure", "auth", f"anyone who can reach {address} may run agents")
    problem = f"{address} is beyond loopback, so serve needs [auth] or --allow-unauthenticated"
    return Finding("problem", "auth", problem)
