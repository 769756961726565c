import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat


class Pair:
    """A key, and a certificate for 127.0.0.1 that it has signed itself."""

    def __init__(self, name, days=1, names=()):
        self.private = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        self.cert = (
            x509.CertificateBuilder(
                subject, subject, self.private.public_key(), 1, now - 9 * day, now + days * day
            )
            .add_extension(
                x509.SubjectAlternativeName([address, *map(x509.DNSName, names)]), critical=False
            )
            .sign(self.private, hashes.SHA256())
            .public_bytes(Encoding.PEM)
        )
        self.key = self.saved(serialization.NoEncryption())

    def saved(self, encryption):
        return self.private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption)

    def install(self, folder):
        (folder / "tls.crt").write_bytes(self.cert)
        (folder / "tls.key").write_bytes(self.key)
        return self

    def server_context(self, folder):
        self.install(folder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        return context


TLS = '[server]\ntls = { cert = "tls.crt", key = "tls.key" }'
MUTUAL = TLS.replace(" }", ', client_ca = "ca.crt" }')
