"""The webhooks' certificate, and its renewal. It is self-signed, so no authority's key outlives it."""

import base64
import logging
import ssl
import tempfile
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from msgspec import Struct

from agent.kube.client import Client, Patch
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError
from agent.kube.webhooks import KINDS, WebhookConfiguration
from agent.model.quantity import DAY

log = logging.getLogger(__name__)

LIFETIME_SECONDS = 365 * DAY
RENEW_BEFORE_SECONDS = 120 * DAY
BACKDATE_SECONDS = DAY
"""An API server's clock may be behind."""
NAME = "daemonfit-coordinator"
CONFIGURATIONS = tuple(f"{kind}/daemonfit" for kind in KINDS)
CHECK_SECONDS = 10
UNSETTLED_CHECK_SECONDS = 1
CURRENT, PREVIOUS = "current.pem", "previous.pem"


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
    """Returns None for anything but a certificate for this host, followed by its key."""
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


class _Secret(Shape, frozen=True):
    metadata: Metadata
    data: dict[str, bytes] | None = None


def _trusts(configuration: WebhookConfiguration, served: Certificate) -> bool:
    return all(served.public_pem in webhook.client_config.ca_bundle for webhook in configuration.webhooks)


class CertificateSync:
    """Keeps the certificate, its Secret and the webhooks' caBundles in step.

    The Secret holds the current certificate and the previous one, and each bundle holds both. A replica goes on
    serving the previous one until it has seen the current one published, so no call fails during a renewal.
    """

    def __init__(self, client: Client, namespace: str, may_write: Callable[[], bool]) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.served: Certificate | None = None
        self.ready = False
        """A certificate has been served that the API server trusts."""
        self._client = client
        self._may_write = may_write
        self._host = f"{NAME}.{namespace}.svc"
        self._secret = f"/api/v1/namespaces/{namespace}/secrets/{NAME}"
        self._published: Certificate | None = None

    async def reconcile(self, now: float) -> float:
        """Returns the seconds until its next turn, which comes soon while a renewal or repair is under way."""
        current, previous = await self._certificates(now)
        if current is None:
            return UNSETTLED_CHECK_SECONDS
        configurations = await self.configurations()
        if self._may_write():
            bundle = current.public_pem + (previous.public_pem if previous else b"")
            configurations = {path: await self._publish(path, each, bundle) for path, each in configurations.items()}

        def trusted(candidate: Certificate) -> bool:
            return candidate.is_valid(now) and all(_trusts(each, candidate) for each in configurations.values())

        # Waiting for a second look gives every API server time to load the bundle.
        chosen = previous if previous and trusted(previous) and self._published != current else current
        if self.served is None or trusted(chosen):
            self._serve(chosen)
        self._published = current if trusted(current) else None
        self.ready = self.ready or trusted(chosen)
        return CHECK_SECONDS if self.served == self._published else UNSETTLED_CHECK_SECONDS

    def is_trusted_by(self, found: Mapping[str, WebhookConfiguration]) -> bool:
        """Says whether both configurations exist, and trust the certificate that is served."""
        served = self.served
        complete = served is not None and all(each.webhooks and _trusts(each, served) for each in found.values())
        return complete and len(found) == len(CONFIGURATIONS)

    async def _certificates(self, now: float) -> tuple[Certificate | None, Certificate | None]:
        secret = decode(await self._client.get(self._secret), _Secret)
        current, previous = (load((secret.data or {}).get(k, b""), self._host) for k in (CURRENT, PREVIOUS))
        if (current is None or not current.is_fresh(now)) and self._may_write():
            current, previous = issue(self._host, now), self.served or current
            data = {CURRENT: _base64(current.pem), PREVIOUS: _base64(previous.pem) if previous else None}
            version = {"resourceVersion": secret.metadata.resource_version}
            await self._client.patch(self._secret, {"metadata": version, "data": data})
            log.info("issued a certificate for %s", self._host)
        return current, previous

    async def configurations(self) -> dict[str, WebhookConfiguration]:
        found: dict[str, WebhookConfiguration] = {}
        for path in CONFIGURATIONS:
            try:
                found[path] = decode(await self._client.get(path), WebhookConfiguration)
            except ApiError as error:
                if error.status != 404:
                    raise
        return found

    async def _publish(self, path: str, configuration: WebhookConfiguration, bundle: bytes) -> WebhookConfiguration:
        if all(webhook.client_config.ca_bundle == bundle for webhook in configuration.webhooks):
            return configuration
        patch = {
            "metadata": {"resourceVersion": configuration.metadata.resource_version},
            "webhooks": [
                {"name": w.name, "clientConfig": {"caBundle": _base64(bundle)}} for w in configuration.webhooks
            ],
        }
        published = decode(await self._client.patch(path, patch, Patch.STRATEGIC), WebhookConfiguration)
        log.info("published the caBundle in %s", path)
        return published

    def _serve(self, chosen: Certificate) -> None:
        if chosen != self.served:
            with tempfile.NamedTemporaryFile() as file:
                file.write(chosen.pem)
                file.flush()
                self.context.load_cert_chain(file.name)
            self.served = chosen


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
