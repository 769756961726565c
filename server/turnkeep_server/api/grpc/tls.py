"""The server's certificate, read again for each new connection and used only if it is sound."""

import datetime
from pathlib import Path

import grpc
import structlog
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding

from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.limits import MIB
from turnkeep_server.config.schema import TlsConfig

log = structlog.get_logger()

FILE_BYTES = 4 * MIB


def server_credentials(config: TlsConfig) -> grpc.ServerCredentials:
    """Raises `SetupError`."""
    seen: dict[str, bytes] | None = _read(config)

    def if_changed() -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this on a thread of its own, before each handshake."""
        nonlocal seen
        before, seen = seen, None
        try:
            if (seen := _read(config)) == before:
                return None
            renewed = _checked(config, seen)
        except SetupError as error:
            if seen != before:
                log.warning("kept the old certificate", why=str(error))
            return None
        log.info("loaded a new certificate")
        return renewed

    assert seen is not None
    return grpc.dynamic_ssl_server_credentials(
        _checked(config, seen),
        if_changed,  # type: ignore[arg-type]
        require_client_authentication=config.client_ca is not None,
    )


def _read(config: TlsConfig) -> dict[str, bytes]:
    files = {}
    for key in ("cert", "key", "client_ca"):
        if (path := getattr(config, key)) is not None:
            try:
                with Path(path).open("rb") as file:
                    files[key] = file.read(FILE_BYTES + 1)
            except OSError as error:
                raise _bad(config, key, f"cannot be read: {error.strerror}") from None
            if len(files[key]) > FILE_BYTES:
                raise _bad(config, key, f"has more than {FILE_BYTES:,} bytes")
    return files


def _checked(config: TlsConfig, files: dict[str, bytes]) -> grpc.ServerCertificateConfiguration:
    chain = _certificates(config, "cert", files)
    try:
        key = serialization.load_pem_private_key(files["key"], password=None)
    except TypeError:
        raise _bad(config, "key", "is encrypted; save it with no passphrase") from None
    except (ValueError, UnsupportedAlgorithm):
        raise _bad(config, "key", "is not a private key in PEM form") from None
    if key.public_key() != chain[0].public_key():
        raise _bad(config, "key", f"is not the key of the first certificate in {config.cert}")
    if (end := chain[0].not_valid_after_utc) < datetime.datetime.now(datetime.UTC):
        raise _bad(config, "cert", f"expired on {end:%Y-%m-%d}")
    private = key.private_bytes(
        Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    authorities = _pem(_certificates(config, "client_ca", files)) if "client_ca" in files else None
    return grpc.ssl_server_certificate_configuration([(private, _pem(chain))], authorities)


def _certificates(config: TlsConfig, key: str, files: dict[str, bytes]) -> list[x509.Certificate]:
    try:
        found = x509.load_pem_x509_certificates(files[key])
        found[0].public_key()
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise _bad(config, key, "is not a certificate in PEM form") from None
    return found


def _pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(Encoding.PEM) for each in certificates)


def _bad(config: TlsConfig, key: str, problem: str) -> SetupError:
    return SetupError(f"server.tls.{key}: {getattr(config, key)} {problem}")
