"""Whether the API server can call the coordinator's webhooks."""

import asyncio
import time

from cryptography import x509

from agent.cli.listing import Lister, resource_of
from agent.fleet.diagnosis.findings import Finding, Level
from agent.kube.client import ApiError, Client
from agent.kube.decoding import Shape, decode

CHECK = "Webhooks"
PROBE_SECONDS = 5
_KINDS = [f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations" for kind in ("mutating", "validating")]
_WITHOUT = "new pods start at their template's size, and nothing is evicted"


class _Service(Shape, frozen=True):
    namespace: str
    name: str
    path: str = "/"
    port: int = 443


class _ClientConfig(Shape, frozen=True):
    service: _Service | None = None
    ca_bundle: bytes = b""


class _Webhook(Shape, frozen=True):
    client_config: _ClientConfig


class _Configuration(Shape, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


async def check_webhooks(lister: Lister) -> Finding | None:
    found: list[_ClientConfig] = []
    for path in _KINDS:
        named = await lister.list(
            path, lambda raw: decode(raw, _Configuration), fieldSelector="metadata.name=daemonfit"
        )
        found += [each.webhooks[0].client_config for each in named if each.webhooks]
    if lister.forbidden.intersection(map(resource_of, _KINDS)):
        return None
    if not found:
        return Finding(CHECK, Level.NOTE, f"there is no coordinator, so {_WITHOUT}")
    if len(found) < len(_KINDS):
        return Finding(CHECK, Level.PROBLEM, "one of the two webhook configurations is missing; apply the chart again")
    if not all(_is_current(each.ca_bundle) for each in found):
        message = f"the caBundle is missing or has expired, so {_WITHOUT}; the coordinator writes it, so read its log"
        return Finding(CHECK, Level.PROBLEM, message)
    service = found[0].service
    return await _probe(lister.client, service) if service else Finding(CHECK, Level.NOTE, "served from outside")


def _is_current(bundle: bytes) -> bool:
    try:
        authorities = x509.load_pem_x509_certificates(bundle)
    except ValueError:
        return False
    return any(each.not_valid_after_utc.timestamp() > time.time() for each in authorities)


async def _probe(client: Client, service: _Service) -> Finding:
    """The proxy takes the road that webhook calls take. The coordinator refuses a GET, which shows that it is there."""
    proxy = f"/api/v1/namespaces/{service.namespace}/services/https:{service.name}:{service.port}/proxy"
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            await client.get(proxy + service.path)
    except TimeoutError:
        return _unreachable(f"no answer in {PROBE_SECONDS} s")
    except ApiError as error:
        if error.status == 403:
            return Finding(CHECK, Level.NOTE, "registered; not called, as you may not get services/proxy")
        if error.status != 405:
            return _unreachable(error.message)
    return Finding(CHECK, Level.OK, "the API server reaches the coordinator, and the caBundle is current")


def _unreachable(why: str) -> Finding:
    remedy = "check the coordinator's pods and the firewall, or set coordinator.hostNetwork"
    return Finding(
        CHECK, Level.PROBLEM, f"the API server cannot reach the coordinator ({why}), so {_WITHOUT}; {remedy}"
    )
