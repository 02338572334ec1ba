"""Keys, signing requests and X.509 certificates are made here."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from secrets import token_hex
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_AUTHORITY_DAYS = 3650
_CLOCK_SKEW = timedelta(days=1)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def pem(item: Any) -> bytes:
    if isinstance(item, ec.EllipticCurvePrivateKey):
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return item.private_bytes(serialization.Encoding.PEM, *plain)
    return item.public_bytes(serialization.Encoding.PEM)


def signing_request(name: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateSigningRequest:
    return x509.CertificateSigningRequestBuilder().subject_name(_subject(name)).sign(key, hashes.SHA256())


def common_name(item: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return "".join(str(part.value) for part in item.subject.get_attributes_for_oid(NameOID.COMMON_NAME))


@dataclass(frozen=True)
class Signer:
    key: Any
    certificate: x509.Certificate

    @classmethod
    def create(cls) -> "Signer":
        key, name = new_key(), _subject(f"fedvul authority {token_hex(4)}")
        signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        draft = _draft(name, name, key.public_key(), _AUTHORITY_DAYS).add_extension(signs_only, critical=True)
        return cls(key, draft.add_extension(x509.BasicConstraints(True, 0), critical=True).sign(key, hashes.SHA256()))

    def issue(self, name: str, public_key: Any, days: float, hosts: Sequence[str] = ()) -> x509.Certificate:
        """Issues a server's certificate if there are `hosts`. Otherwise it is a site's, and no server's."""
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = (
            _draft(_subject(name), self.certificate.subject, public_key, days)
            .add_extension(x509.BasicConstraints(False, None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
        )
        if hosts:
            draft = draft.add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
        return draft.sign(self.key, hashes.SHA256())


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(subject: x509.Name, issuer: x509.Name, public_key: Any, days: float) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    draft = x509.CertificateBuilder(
        issuer, subject, public_key, x509.random_serial_number(), now - _CLOCK_SKEW, now + timedelta(days)
    )
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
