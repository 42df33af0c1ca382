"""Reads the parts of a snapshot that no list gives: what the API server serves, allows and reaches."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from agent.cli.listing import Lister, list_daemon_sets
from agent.coordinator.analysis import look_for_autoscaler
from agent.insight.snapshot import Lack, Snapshot, Webhooks
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoding import Named, Shape, decode
from agent.kube.errors import ApiError
from agent.kube.net import is_net_installed, served_net_version, served_resources
from agent.kube.webhooks import KINDS, PROBE, WebhookService, parse_configuration, passed_over, probe_failure
from agent.model.control import CONTROL_NAME

PROBE_SECONDS = 5
_REVIEWS = "/apis/authorization.k8s.io/v1"
_OURS = "metadata.name=daemonfit"


class _Version(Shape, frozen=True):
    git_version: str = ""


async def probe_api_server(lister: Lister, snapshot: Snapshot) -> None:
    snapshot.server_version = decode(await lister.client.get("/version"), _Version).git_version
    snapshot.serves_resize = "pods/resize" in await served_resources(lister.client.get, "/api/v1")


async def probe_net(lister: Lister, snapshot: Snapshot) -> None:
    with suppress(ApiError):
        snapshot.net_version = await served_net_version(lister.client.get)
        snapshot.has_net = snapshot.net_version is not None and await is_net_installed(lister.client.get)


async def probe_autoscaler(lister: Lister, snapshot: Snapshot) -> None:
    try:
        found = await look_for_autoscaler(lister.client)
        snapshot.autoscaler, snapshot.autoscaler_config_map = found.autoscaler, found.elsewhere
    except ApiError as error:
        snapshot.autoscaler_error = error.message


class Permission(NamedTuple):
    verb: str
    resource: str
    """It is written as `kubectl auth can-i` takes it: `plural.group/subresource`."""
    purpose: str = ""
    namespace: str = ""
    name: str = ""

    def attributes(self) -> dict[str, str]:
        qualified, _, subresource = self.resource.partition("/")
        plural, _, group = qualified.partition(".")
        place = {"namespace": self.namespace, "name": self.name}
        return {"verb": self.verb, "group": group, "resource": plural, "subresource": subresource} | place

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" (for {self.purpose})" if self.purpose else "")


class _Status(Shape, frozen=True):
    allowed: bool = False


class _Review(Shape, frozen=True):
    status: _Status = _Status()


_OF_AGENTS = (
    Permission("watch", "pods"),
    Permission("patch", "pods/resize"),
    Permission("create", "pods/eviction"),
    Permission("watch", f"sizingpolicies.{paths.GROUP}"),
    Permission("patch", f"nodereports.{paths.GROUP}"),
)
_INSTALLED_CLUSTER_WIDE = (
    "customresourcedefinitions.apiextensions.k8s.io",
    "clusterroles.rbac.authorization.k8s.io",
    "clusterrolebindings.rbac.authorization.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "validatingadmissionpolicies.admissionregistration.k8s.io",
    "priorityclasses.scheduling.k8s.io",
    "namespaces",
)


async def probe_permissions(lister: Lister, snapshot: Snapshot) -> None:
    """Asks whether the caller may install daemonfit or, once it is installed, whether caller and agents may use it."""
    client, home = lister.client, snapshot.home
    if snapshot.is_uninstalled:
        needs = [Permission("create", resource) for resource in _INSTALLED_CLUSTER_WIDE]
        needs += [Permission("create", each, namespace=home) for each in ("daemonsets.apps", "deployments.apps")]
        snapshot.denied_to_caller = await _denied(client, needs, {})
    elif snapshot.agent:
        needs = [
            Permission("list", f"nodereports.{paths.GROUP}", "report"),
            Permission("get", "pods/proxy", "explain's evidence", home),
            Permission("patch", "configmaps", "pause and restore", home, CONTROL_NAME),
            Permission("create", "pods", "overhead's birth sizes"),
        ]
        groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"]
        agents = {"user": f"system:serviceaccount:{home}:{snapshot.agent.service_account}", "groups": groups}
        snapshot.denied_to_caller = await _denied(client, needs, {})
        snapshot.denied_to_agents = await _denied(client, _OF_AGENTS, agents)


async def _denied(client: Client, needs: Iterable[Permission], subject: Mapping[str, object]) -> list[str] | None:
    """Returns what the subject, or else the caller, may not do. None means that the caller may not ask."""
    path = f"{_REVIEWS}/{'' if subject else 'self'}subjectaccessreviews"

    async def is_allowed(need: Permission) -> bool:
        review = await client.post(path, {"spec": {"resourceAttributes": need.attributes(), **subject}})
        return decode(review, _Review).status.allowed

    try:
        return [str(need) for need in needs if not await is_allowed(need)]
    except ApiError as error:
        # A read-only proxy refuses every POST.
        if error.status not in (403, 405):
            raise
        return None


class _Page(Shape, frozen=True):
    items: tuple[Named, ...] = ()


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


async def probe_webhooks(lister: Lister, snapshot: Snapshot) -> None:
    """Finds out whether the API server calls the coordinator's webhooks, and for which DaemonSets it does not."""
    if snapshot.is_uninstalled:
        return
    named = {kind: await lister.list(kind, parse_configuration, fieldSelector=_OURS) for kind in KINDS}
    if any(gap.lack == Lack.FORBIDDEN for gap in lister.gaps):
        return
    by_kind = {kind: each.webhooks for kind, found in named.items() for each in found if each.webhooks}
    webhooks = [webhook for each in by_kind.values() for webhook in each]
    state = snapshot.webhooks = Webhooks(
        missing_configurations=len(KINDS) - len(by_kind),
        has_current_authority=all(_is_current(each.client_config.ca_bundle) for each in webhooks),
    )
    is_registered = not state.missing_configurations and state.has_current_authority
    if not is_registered or (service := webhooks[0].client_config.service) is None:
        return
    state.service = service.namespace, service.name
    try:
        state.failure = await _call(lister.client, service, has_probe=any(each.name == PROBE for each in webhooks))
    except ApiError:
        state.may_call = False
    if state.failure:
        state.endpoints = await _ready_endpoints(lister.client, service)
        return
    for kind, own in by_kind.items():
        if names := [each.name for each in own if each.is_narrowed]:
            state.narrowed[kind.rpartition("/")[2]] = names
    if state.narrowed:
        try:
            daemon_sets = [each for each in await list_daemon_sets(lister, None) if not each.is_agent]
            state.passed_over = await passed_over(lister.client, webhooks, daemon_sets)
        except ApiError as error:
            state.selector_error = str(error)


async def probe_birth_webhook(lister: Lister, snapshot: Snapshot) -> None:
    """Finds out whether the webhook sees one DaemonSet's births. It is assumed to, if the caller may not look."""
    if (daemon_set := snapshot.daemon) is None:
        return
    with suppress(ApiError):
        found = await lister.client.list(KINDS[0], parse_configuration, fieldSelector=_OURS)
        if not found:
            snapshot.birth_webhook_miss = "there is no webhook"
        elif await passed_over(lister.client, found[0].webhooks, [daemon_set]):
            snapshot.birth_webhook_miss = "a selector keeps it from the webhook"


def _is_current(bundle: bytes) -> bool:
    from cryptography import x509  # It takes long to import, and most commands never get here.

    try:
        authorities = x509.load_pem_x509_certificates(bundle)
    except ValueError:
        return False
    return any(each.not_valid_after_utc.timestamp() > time.time() for each in authorities)


async def _call(client: Client, service: WebhookService, *, has_probe: bool) -> str | None:
    """Returns why the call failed. Raises ApiError if the caller may not try."""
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


async def _ready_endpoints(client: Client, service: WebhookService) -> list[tuple[str, int]] | None:
    path = paths.collection("/apis/discovery.k8s.io/v1", service.namespace, "endpointslices")
    lister = Lister(client)  # What it cannot see here only makes the advice less precise, and so is no gap.
    own = f"kubernetes.io/service-name={service.name}"
    slices = await lister.list(path, lambda raw: decode(raw, _EndpointSlice), labelSelector=own)
    if any(gap.lack == Lack.FORBIDDEN for gap in lister.gaps):
        return None
    return [
        (e.addresses[0], s.ports[0].port) for s in slices for e in s.endpoints or () if e.conditions.ready and s.ports
    ]
