"""A certificate authority for test servers."""

import datetime
import ipaddress
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
DAY = datetime.timedelta(days=1)


@dataclass
class Identity:
    certificate: Path
    key: Path

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative_name(text):
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text)


class Authority:
    """Keeps its files in a folder. `path` is its certificate, for TrustCA=."""

    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._subject = _name(f"Test CA {folder.name}")
        usage = x509.KeyUsage(False, False, False, False, False, key_cert_sign=True, crl_sign=True,
                              encipher_only=False, decipher_only=False)
        self.path = self._sign(self._subject, self._key, DAY,
                               [(x509.BasicConstraints(True, None), True), (usage, True)])

    def issue(self, *names, expired=False):
        """An Identity for host names or addresses."""
        key = ec.generate_private_key(ec.SECP256R1())
        alternatives = x509.SubjectAlternativeName([_alternative_name(name) for name in names])
        path = self._sign(_name("Test server"), key, -DAY if expired else DAY,
                          [(alternatives, False)])
        path.with_suffix(".key").write_bytes(key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return Identity(path, path.with_suffix(".key"))

    def client_context(self):
        return ssl.create_default_context(cafile=self.path)

    def _sign(self, subject, key, lifetime, extensions):
        now = datetime.datetime.now(datetime.timezone.utc)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(self._subject, subject, key.public_key(), serial,
                                          now - 2 * DAY, now + lifetime)
        for extension, critical in [
            *extensions,
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        ]:
            builder = builder.add_extension(extension, critical)
        path = self._folder / f"{serial:x}.pem"
        path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(PEM))
        return path
