"""The server's certificate, read again for each new connection and used only if it is sound."""

import datetime
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True, slots=True)
class Pem:
    key: bytes
    chain: bytes
    client_authorities: bytes | None


class Certificates:
    def __init__(self, config: TlsConfig) -> None:
        """Raises `SetupError`."""
        self._config = config
        self._seen: dict[str, bytes] | None = _read(config)
        self.first = _checked(config, self._seen)

    def renewed(self) -> Pem | None:
        """Call it before each handshake. None unless the files have changed, and are sound."""
        before, self._seen = self._seen, None
        try:
            self._seen = _read(self._config)
            if self._seen == before:
                return None
            renewed = _checked(self._config, self._seen)
        except SetupError as error:
            if self._seen != before:
                log.warning("kept the old certificate", why=str(error))
            return None
        log.info("loaded a new certificate")
        return renewed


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


def _checked(config: TlsConfig, files: dict[str, bytes]) -> Pem:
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
    return Pem(private, _pem(chain), authorities)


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
