"""Whether the API server calls the coordinator's webhooks, and what to open if not."""

import asyncio
import json
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress

from cryptography import x509

from agent.cli.listing import Lister, list_daemon_sets, resource_of
from agent.fleet.diagnosis.findings import Finding, Fix, Level
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError
from agent.kube.webhooks import KINDS, PROBE, Webhook, WebhookService, parse_configuration, passed_over, probe_failure
from agent.model.wording import some

CHECK = "Webhooks"
PROBE_SECONDS = 5
_WITHOUT = "new pods start at their template's size, and nothing is evicted"


class _Named(Shape, frozen=True):
    metadata: Metadata


class _Page(Shape, frozen=True):
    items: tuple[_Named, ...] = ()


class _Port(Shape, frozen=True):
    port: int = 0


class _Conditions(Shape, frozen=True):
    ready: bool = True


class _Endpoint(Shape, frozen=True):
    addresses: tuple[str, ...] = ()
    conditions: _Conditions = _Conditions()


class _EndpointSlice(Shape, frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None
    ports: tuple[_Port, ...] | None = None


async def check_webhooks(lister: Lister, kubectl: Sequence[str] = ("kubectl",)) -> Finding | None:
    named = [await lister.list(kind, parse_configuration, fieldSelector="metadata.name=daemonfit") for kind in KINDS]
    found = [each.webhooks for of_kind in named for each in of_kind if each.webhooks]
    if lister.forbidden.intersection(map(resource_of, KINDS)):
        return None
    if not found:
        return Finding(CHECK, Level.NOTE, f"there is no coordinator, so {_WITHOUT}")
    if len(found) < len(KINDS):
        return Finding(CHECK, Level.PROBLEM, "one of the two webhook configurations is missing; apply the chart again")
    webhooks = [webhook for each in found for webhook in each]
    if not all(_is_current(each.client_config.ca_bundle) for each in webhooks):
        message = f"the caBundle is missing or has expired, so {_WITHOUT}; the coordinator writes it, so read its log"
        return Finding(CHECK, Level.PROBLEM, message)
    if (service := webhooks[0].client_config.service) is None:
        return Finding(CHECK, Level.NOTE, "served from outside")
    try:
        failure = await _call(lister.client, service, any(each.name == PROBE for each in webhooks))
    except ApiError:
        called = Finding(CHECK, Level.NOTE, "registered; not called, as you may not get services/proxy")
    else:
        if failure:
            message = f"the API server cannot reach the coordinator ({failure}), so {_WITHOUT}"
            return Finding(CHECK, Level.PROBLEM, f"{message}; {await _remedy(lister.client, service)}")
        called = Finding(CHECK, Level.OK, "the API server reaches the coordinator, and the caBundle is current")
    return await _check_selectors(lister, found, kubectl) or called


def _is_current(bundle: bytes) -> bool:
    try:
        authorities = x509.load_pem_x509_certificates(bundle)
    except ValueError:
        return False
    return any(each.not_valid_after_utc.timestamp() > time.time() for each in authorities)


async def _call(client: Client, service: WebhookService, has_probe: bool) -> str | None:
    """Why the call failed. Raises ApiError if the caller may not try."""
    if has_probe:
        with suppress(ApiError):
            if report := await _any_report(client):
                return await probe_failure(client, report)
    # The proxy mostly takes the same road. The coordinator refuses a GET, which shows that it is there.
    proxy = f"/api/v1/namespaces/{service.namespace}/services/https:{service.name}:{service.port}/proxy"
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            await client.get(proxy + service.path)
    except TimeoutError:
        return f"no answer in {PROBE_SECONDS} s"
    except ApiError as error:
        if error.status == 403:
            raise
        return None if error.status == 405 else error.message
    return None


async def _any_report(client: Client) -> str | None:
    page = decode(await client.get(paths.REPORTS, limit=1), _Page)
    return page.items[0].metadata.name if page.items else None


async def _remedy(client: Client, service: WebhookService) -> str:
    path = paths.collection("/apis/discovery.k8s.io/v1", service.namespace, "endpointslices")
    own = Lister(client)  # What it cannot see here only makes the advice less precise.
    slices = await own.list(
        path, lambda raw: decode(raw, _EndpointSlice), labelSelector=f"kubernetes.io/service-name={service.name}"
    )
    ready = [
        (e.addresses[0], s.ports[0].port) for s in slices for e in s.endpoints or () if e.conditions.ready and s.ports
    ]
    otherwise = "if the control plane has no route to pods, set coordinator.hostNetwork"
    if ready:
        ports, addresses = some({str(port) for _, port in ready}), some({address for address, _ in ready})
        where = f"from the control plane to the coordinator's pods, now at {addresses}"
        return f"open TCP port {ports} {where}, in firewalls, security groups and NetworkPolicies; {otherwise}"
    if own.forbidden:
        return (
            f"check that the coordinator is Ready, and open coordinator.ports.webhook to the control plane; {otherwise}"
        )
    return f"no coordinator is Ready; see `kubectl -n {service.namespace} describe deployment/{service.name}`"


async def _check_selectors(lister: Lister, found: list[tuple[Webhook, ...]], kubectl: Sequence[str]) -> Finding | None:
    """`found` has the webhooks of each of `KINDS`."""
    if not (narrowed := [each for webhooks in found for each in webhooks if each.is_narrowed]):
        return None
    what = f"a selector narrows the webhook {some(each.name for each in narrowed)}"
    commands = (_widening(kind, webhooks, kubectl) for kind, webhooks in zip(KINDS, found, strict=False))
    lines = ("namespaceSelector: {}", "objectSelector: {}")
    fixes = (Fix("in that webhook, and in whatever narrowed it", lines, " && ".join(filter(None, commands))),)
    try:
        daemon_sets = [each for each in await list_daemon_sets(lister, None) if not each.is_agent]
        missed = await passed_over(lister.client, narrowed, daemon_sets)
    except ApiError as error:
        return Finding(CHECK, Level.WARNING, f"{what}, and what it leaves out is not known ({error})", fixes)
    if not missed:
        return None
    return Finding(CHECK, Level.PROBLEM, f"{what}: for {some(set(map(str, missed)))}, {_WITHOUT}", fixes)


def _widening(kind: str, webhooks: tuple[Webhook, ...], kubectl: Sequence[str]) -> str | None:
    wide = [
        {"name": each.name, "namespaceSelector": None, "objectSelector": None} for each in webhooks if each.is_narrowed
    ]
    patch = json.dumps({"webhooks": wide}, separators=(",", ":"))
    return shlex.join([*kubectl, "patch", kind.rpartition("/")[2], "daemonfit", "-p", patch]) if wide else None
