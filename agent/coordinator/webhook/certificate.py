"""The webhooks' certificate. It is self-signed, so no authority's key outlives it."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from msgspec import Struct

from agent.model.quantity import DAY

LIFETIME_SECONDS = 365 * DAY
RENEW_BEFORE_SECONDS = 120 * DAY
BACKDATE_SECONDS = DAY
"""For an API server whose clock is behind."""


class Certificate(Struct, frozen=True):
    public_pem: bytes
    key_pem: bytes
    valid_from: float
    expires_at: float

    def __repr__(self) -> str:
        return f"Certificate(expires_at={self.expires_at})"

    @property
    def pem(self) -> bytes:
        return self.public_pem + self.key_pem

    def is_valid(self, now: float) -> bool:
        return self.valid_from <= now < self.expires_at

    def is_fresh(self, now: float) -> bool:
        return self.valid_from <= now < self.expires_at - RENEW_BEFORE_SECONDS


def issue(host: str, now: float) -> Certificate:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    # Verifiers look a root up by its subject, and a bundle holds two.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"daemonfit {serial:x}")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(datetime.fromtimestamp(now - BACKDATE_SECONDS, UTC))
        .not_valid_after(datetime.fromtimestamp(now + LIFETIME_SECONDS, UTC))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return _record(certificate, key)


def load(pem: bytes, host: str) -> Certificate | None:
    """None for anything but a certificate for this host, followed by its key."""
    try:
        certificate, key = x509.load_pem_x509_certificate(pem), serialization.load_pem_private_key(pem, None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if not isinstance(key, ec.EllipticCurvePrivateKey) or certificate.public_key() != key.public_key():
            return None
        return _record(certificate, key) if host in names.get_values_for_type(x509.DNSName) else None
    except Exception:  # The library parses lazily, and its errors share no base class.
        return None


def _record(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Certificate:
    pem = serialization.Encoding.PEM
    return Certificate(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        certificate.not_valid_before_utc.timestamp(),
        certificate.not_valid_after_utc.timestamp(),
    )
