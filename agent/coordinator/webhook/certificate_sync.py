"""Keeps the certificate, its Secret and the webhooks' caBundles in step.

The Secret holds the current certificate and the previous one, and each bundle holds both. A replica goes on serving
the previous one until it has seen the current one published, so no call fails during a renewal.
"""

import base64
import logging
import ssl
import tempfile
from collections.abc import Callable

from agent.coordinator.webhook import certificate
from agent.coordinator.webhook.certificate import Certificate
from agent.kube.client import Client, Patch
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError
from agent.kube.webhooks import KINDS, WebhookConfiguration

log = logging.getLogger(__name__)

NAME = "daemonfit-coordinator"
CONFIGURATIONS = tuple(f"{kind}/daemonfit" for kind in KINDS)
CURRENT, PREVIOUS = "current.pem", "previous.pem"


class _Secret(Shape, frozen=True):
    metadata: Metadata
    data: dict[str, bytes] | None = None


def _trusts(configuration: WebhookConfiguration, served: Certificate) -> bool:
    return all(served.public_pem in webhook.client_config.ca_bundle for webhook in configuration.webhooks)


class CertificateSync:
    def __init__(self, client: Client, namespace: str, may_write: Callable[[], bool]) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.served: Certificate | None = None
        self.ready = False
        """A certificate has been served that the API server trusts."""
        self.settled = False
        """No renewal or repair is under way."""
        self._client = client
        self._may_write = may_write
        self._host = f"{NAME}.{namespace}.svc"
        self._secret = f"/api/v1/namespaces/{namespace}/secrets/{NAME}"
        self._published: Certificate | None = None

    async def reconcile(self, now: float) -> None:
        self.settled = False
        current, previous = await self._certificates(now)
        if current is None:
            return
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
        self.settled = self.served == self._published

    async def webhooks_work(self) -> bool:
        """Asks the API server: an eviction is only as good as the birth that follows it."""
        found, served = await self.configurations(), self.served
        complete = served is not None and all(each.webhooks and _trusts(each, served) for each in found.values())
        return complete and len(found) == len(CONFIGURATIONS)

    async def _certificates(self, now: float) -> tuple[Certificate | None, Certificate | None]:
        secret = decode(await self._client.get(self._secret), _Secret)
        current, previous = (certificate.load((secret.data or {}).get(k, b""), self._host) for k in (CURRENT, PREVIOUS))
        if (current is None or not current.is_fresh(now)) and self._may_write():
            current, previous = certificate.issue(self._host, now), self.served or current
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
