"""The HTTP port's TLS."""

import ssl

from turnkeep_server.api.access.certificates import Certificates, Pem
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.schema import TlsConfig


def server_context(config: TlsConfig) -> ssl.SSLContext:
    """Raises `SetupError`."""
    certificates = Certificates(config)
    try:
        first = current = _context(config, certificates.first)
    except ssl.SSLError as error:
        raise SetupError(f"server.tls: the HTTP port cannot use {config.cert}: {error}") from None

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        nonlocal current
        if renewed := certificates.renewed():
            current = _context(config, renewed)
        connection.context = current

    first.sni_callback = choose
    return first


def _context(config: TlsConfig, pem: Pem) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(config.cert, config.key, password="")  # It reads only from files.
    if pem.client_authorities is not None:
        context.load_verify_locations(cadata=pem.client_authorities.decode())
        context.verify_mode = ssl.CERT_REQUIRED
    return context
