"""The gRPC port's TLS."""

import grpc

from turnkeep_server.api.access.certificates import Certificates, Pem
from turnkeep_server.config.schema import TlsConfig


def server_credentials(config: TlsConfig) -> grpc.ServerCredentials:
    """Raises `SetupError`."""
    certificates = Certificates(config)

    def if_changed() -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this on a thread of its own."""
        renewed = certificates.renewed()
        return _configuration(renewed) if renewed else None

    return grpc.dynamic_ssl_server_credentials(
        _configuration(certificates.first),
        if_changed,  # type: ignore[arg-type]
        require_client_authentication=config.client_ca is not None,
    )


def _configuration(pem: Pem) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(pem.key, pem.chain)], pem.client_authorities)
