"""The admission webhooks for births and evictions, and the check that the API server calls them.

Every replica answers from its caches, and lists a node's pods only where its report cannot vouch for the room.
"""

import asyncio
import base64
import json
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Raw
from msgspec.structs import replace

from agent.coordinator.certificate import CertificateSync
from agent.coordinator.telemetry import Subject, Telemetry, reported_evidence
from agent.fleet.birth.admission import every_size
from agent.fleet.birth.pipeline import birth_of, needs_site
from agent.fleet.birth.site import Site
from agent.fleet.birth.stages import Birth
from agent.fleet.birth.succession import as_created
from agent.fleet.disruption import Eviction, eviction_denial
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoding import NULL, Shape, decode
from agent.kube.errors import ApiError
from agent.kube.webhooks import PROBE_ANSWER, WebhookConfiguration, passed_over, probe_failure
from agent.model.decision import Hold
from agent.model.pod import ASKED_ANNOTATION, TEMPLATE_ANNOTATION, WHOLE_POD, Pod, Workload, with_defaults
from agent.model.policy import Policy
from agent.model.quantity import format_quantity
from agent.model.size import Change, Size, Sizes, changes, describe_changes
from agent.model.wire import to_wire
from agent.model.wording import some
from agent.sizing.state.template import NET_ANNOTATION, Asked, net_values

log = logging.getLogger(__name__)

NODE_NAME_EXTRA = "authentication.kubernetes.io/node-name"
Json = dict[str, Any]
MAX_BODY_BYTES = 3 * 2**20
"""The API server's own limit on a request."""
CATCH_UP_DELAYS = (0.1, 0.4)
"""An agent can hear of its grant a moment before this replica does, and a quota counts a pod for a moment more."""
LOOKUP_SECONDS = 1
"""Half of the webhook's timeout."""
PROBE_SECONDS = 60
REPROBE_SECONDS = 5


class _User(Shape, frozen=True):
    extra: dict[str, list[str]] | None = None


class Request(Shape, frozen=True):
    uid: str
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    user_info: _User = _User()
    object: Raw = NULL


class _Review(Shape, frozen=True):
    request: Request


class _Preconditions(Shape, frozen=True):
    uid: str | None = None


class _DeleteOptions(Shape, frozen=True):
    preconditions: _Preconditions | None = None


class _Eviction(Shape, frozen=True):
    delete_options: _DeleteOptions | None = None


class Webhooks:
    def __init__(
        self,
        fleet: Callable[[], Fleet | None],
        look_up_node: Callable[[str], Awaitable[Site | None]],
        telemetry: Telemetry,
    ) -> None:
        """`fleet` gives None until the caches are filled."""
        self._fleet = fleet
        self._look_up_node = look_up_node
        self._telemetry = telemetry

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_BODY_BYTES)
        routes = {"/births": self._birth, "/evictions": self._eviction, "/probe": _probe}
        application.add_routes(web.post(path, handler) for path, handler in routes.items())
        return application

    async def _birth(self, call: web.Request) -> web.Response:
        request = await _read(call)
        with self._telemetry.admission_seconds.labels("births").time():
            try:
                patch = await self._size(request)
            except Exception:
                log.exception("admitting a pod in %s unchanged", request.namespace[:63])
                self._telemetry.errors.labels("birth").inc()
                patch = None
            return web.json_response(admit(request, patch))

    async def _size(self, request: Request) -> list[Json] | None:
        """The net's cut stands unless the pod can be sized here, if only by leaving it at its template."""
        if (fleet := self._fleet()) is None:
            return None
        request, undoing = without_net_cut(request)
        return undoing + (await self._patch_for(request, fleet) or [])

    async def _patch_for(self, request: Request, fleet: Fleet) -> list[Json] | None:
        sent = pod_in(request)
        if (pod := as_created(sent)) is None:
            return None
        site = await self._look_up_node(pod.node) if pod.node and needs_site(pod, fleet, time.time()) else None
        birth = birth_of(pod, fleet, time.time(), site)
        for delay in CATCH_UP_DELAYS:
            if not isinstance(birth, Hold) and birth.is_cut_by_quota:
                await asyncio.sleep(delay)
                birth = birth_of(pod, fleet, time.time(), site)
        if isinstance(birth, Hold):
            return None
        pod, before = pod.mending(birth.sizes), sent.mending(birth.sizes).spec_sizes
        if birth.sizes == before and not birth.unsized:
            return None
        patch = sizing_patch(request, every_size(sent) | before, birth, pod.spec_sizes, pod.revision)
        if not request.dry_run:
            entry = fleet.entries.get(pod.workload, {}).get(pod.node or "") if pod.workload else None
            subject = Subject(pod.namespace, pod.node or "", pod.name, policy=fleet.governing_policy(pod.workload))
            sizes, evidence = (pod.spec_sizes, birth.sizes), reported_evidence(entry)
            self._telemetry.audit("birth", birth.source, subject, describe_changes(*sizes), sizes=sizes, more=evidence)
        return patch

    async def _eviction(self, call: web.Request) -> web.Response:
        request = await _read(call)
        try:
            eviction = eviction_in(request)
        except ValueError as error:
            return web.json_response(deny(request, f"the eviction cannot be read: {error}"))
        with self._telemetry.admission_seconds.labels("evictions").time():
            denial = self._denial(eviction)
            for delay in CATCH_UP_DELAYS:
                if denial:
                    await asyncio.sleep(delay)
                    denial = self._denial(eviction)
        if not request.dry_run:
            event, reason = ("eviction-denied", "NoGrant") if denial else ("eviction-admitted", "Grant")
            policy = self._policy_of(eviction)
            subject = Subject(eviction.namespace, eviction.node, eviction.pod, eviction.pod_uid, policy)
            self._telemetry.audit(event, reason, subject, denial or "")
        return web.json_response(deny(request, denial) if denial else admit(request))

    def _policy_of(self, eviction: Eviction) -> Policy | None:
        fleet = self._fleet()
        report = fleet.reports.get(eviction.node) if fleet else None
        entry = next((e for e in report.spec.daemons if e.pod_uid == eviction.pod_uid), None) if report else None
        return fleet.governing_policy(entry.workload) if fleet and entry else None

    def _denial(self, eviction: Eviction) -> str | None:
        fleet = self._fleet()
        return eviction_denial(eviction, fleet, time.time()) if fleet else "the coordinator is still starting"


async def _probe(call: web.Request) -> web.Response:
    """Only a refusal shows the caller that it was heard."""
    return web.json_response(deny(await _read(call), PROBE_ANSWER))


async def _read(call: web.Request) -> Request:
    try:
        return parse_request(await call.read())
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None


async def look_up_node(client: Client, fleet: Fleet, name: str) -> Site | None:
    """Asks the API server about a node's pods, while a birth waits."""
    node, queue = fleet.nodes.get(name), fleet.queue.copy()
    waiting = {pod.uid: pod for pod in fleet.unscheduled.values() if pod.node == name}
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            # The DaemonSet controller can hear of a node before this process does.
            node = node or parse_node(await client.get(paths.node(name)))
            bound = await client.list(paths.pods(), parse_pod, fieldSelector=f"spec.nodeName={name}")
    except (ApiError, TimeoutError, ValueError) as error:
        if node:
            log.warning(
                "cannot list the pods of %s, so a new one goes by its report: %s", name, str(error) or "timed out"
            )
        return replace(Site.listed(node, None), queue=queue) if node else None
    return replace(Site.listed(node, list((waiting | {pod.uid: pod for pod in bound}).values())), queue=queue)


def parse_request(body: bytes) -> Request:
    return decode(body, _Review).request


def pod_in(request: Request) -> Pod:
    """A new pod may have no namespace of its own yet, and has only the prefix of its name.

    From Kubernetes 1.37 it also lacks the pod-level requests that follow from its limits.
    """
    pod = with_defaults(parse_pod(bytes(request.object)))
    return replace(
        pod,
        namespace=request.namespace,
        name=pod.name or (f"{pod.workload.name}-" if pod.workload else ""),
        workload=pod.workload and pod.workload._replace(namespace=request.namespace),
    )


def eviction_in(request: Request) -> Eviction:
    options = decode(request.object, _Eviction).delete_options or _DeleteOptions()
    nodes = (request.user_info.extra or {}).get(NODE_NAME_EXTRA) or [""]
    return Eviction(request.namespace, request.name, (options.preconditions or _Preconditions()).uid or "", nodes[0])


def without_net_cut(request: Request) -> tuple[Request, list[Json]]:
    """Returns the request as it was before the admission net, and the patch that leads there.

    A value that other admission has changed since is not fought over.
    """
    if NET_ANNOTATION.encode() not in bytes(request.object) or not (values := net_values(sent := pod_in(request))):
        return request, []
    pod, sizes = msgspec.json.decode(request.object), every_size(sent)
    holders = {name: (path, holder) for name, path, holder in _holders_of_resources(pod["spec"])}
    del pod["metadata"]["annotations"][NET_ANNOTATION]
    patch = [{"op": "remove", "path": _annotation_path(NET_ANNOTATION)}]
    # Limits go first, so that each request can be held against its own.
    for value in sorted(values, key=lambda value: value.kind):
        size, resource = sizes.get(value.container, Size()), value.resource
        is_limit = value.kind == "limits"
        is_as_cut = (size.limits if is_limit else size.requests).get(resource) == value.after < value.before
        if is_as_cut and (is_limit or value.before <= size.limits.get(resource, value.before)):
            path, holder = holders[value.container]
            holder["resources"][value.kind][resource.value] = value.spelled
            sizes[value.container] = size.replacing(resource, None, value.before if is_limit else None)
            patch.append({"op": "add", "path": f"{path}/resources/{value.kind}/{resource}", "value": value.spelled})
    return replace(request, object=Raw(msgspec.json.encode(pod))), patch


def sizing_patch(request: Request, before: Sizes, birth: Birth, template: Sizes, revision: str) -> list[Json]:
    """Values that do not change keep their spelling, and other resources and claims stay."""
    pod, patch, after = msgspec.json.decode(request.object), [], birth.unsized | birth.sizes
    for name, path, holder in _holders_of_resources(pod["spec"]):
        resources = holder.get("resources") or {}
        own = [change for change in changes(before, after) if change.container == name]
        if own and name == WHOLE_POD:
            # A request that is left out would follow the new limit.
            unstated = [r for r in after[name].requests if r not in (resources.get("requests") or {})]
            own += [Change(name, r, "request", 0, after[name].requests[r]) for r in unstated]
        for change in own:
            key, quantity = f"{change.kind}s", format_quantity(change.resource, change.after)
            resources[key] = (resources.get(key) or {}) | {change.resource.value: quantity}
        # A limit such as 0.1Gi was rounded up, and a request of that amount would be above it.
        for change in own:
            if change.kind == "request" and change.after == after[name].limits.get(change.resource):
                resources["requests"][change.resource.value] = resources["limits"][change.resource.value]
        if own:
            patch.append({"op": "add", "path": f"{path}/resources", "value": resources})
    if not pod["metadata"].get("annotations"):
        patch.append({"op": "add", "path": "/metadata/annotations", "value": {}})
    if revision:
        patch.append(_annotating(ASKED_ANNOTATION, Asked(revision, birth.sizes, birth.unboosted)))
    return [*patch, _annotating(TEMPLATE_ANNOTATION, template)]


def _holders_of_resources(spec: Json) -> Iterator[tuple[str, str, Json]]:
    """Yields the pod and each container, with the name that its size goes by and its path."""
    yield WHOLE_POD, "/spec", spec
    for group in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(group) or ()):
            yield container["name"], f"/spec/{group}/{index}", container


def _annotating(key: str, record: object) -> Json:
    return {"op": "add", "path": _annotation_path(key), "value": json.dumps(to_wire(record), separators=(",", ":"))}


def _annotation_path(key: str) -> str:
    return "/metadata/annotations/" + key.replace("/", "~1")


def admit(request: Request, patch: list[Json] | None = None) -> Json:
    encoded = {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
    return _review({"uid": request.uid, "allowed": True} | (encoded if patch else {}))


def deny(request: Request, message: str) -> Json:
    status = {"code": 403, "reason": "Forbidden", "message": f"daemonfit: {message}"}
    return _review({"uid": request.uid, "allowed": False, "status": status})


def _review(response: Json) -> Json:
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


class ReachCheck:
    """Checks that the API server really calls the webhooks. A birth that misses its call goes ahead in silence."""

    def __init__(self, client: Client, fleet: Fleet, certificates: CertificateSync, telemetry: Telemetry) -> None:
        self._client = client
        self._fleet = fleet
        self._certificates = certificates
        self._telemetry = telemetry
        self._failures = 0
        self._missed: set[Workload] = set()

    async def probe(self) -> float:
        """Returns the seconds until its next turn."""
        if not (self._certificates.ready and self._fleet.reports):
            return REPROBE_SECONDS
        failure = await probe_failure(self._client, min(self._fleet.reports))
        # A replica that has just become Ready is not in its Service yet.
        if failure and self._failures == 1:
            log.warning("the API server does not call the webhooks: %s; `daemonfit doctor` says what to open", failure)
        elif not failure and self._failures > 1:
            log.info("the API server calls the webhooks again")
        self._failures = self._failures + 1 if failure else 0
        self._telemetry.webhooks_unreachable.set(self._failures > 1)
        await self._note_missed((await self._certificates.configurations()).values())
        return REPROBE_SECONDS if self._failures == 1 else PROBE_SECONDS

    async def serves(self, workload: Workload) -> bool:
        """Asks the API server whether the webhooks would fence this DaemonSet's eviction and size the replacement."""
        configurations = await self._certificates.configurations()
        if not self._certificates.is_trusted_by(configurations):
            return False
        await self._note_missed(configurations.values())
        return workload not in self._missed

    async def would_size(self, workload: Workload) -> bool:
        """Says whether the webhook would be called for the DaemonSet's next pod, at this moment."""
        reports = self._fleet.reports
        return bool(reports) and await self.serves(workload) and not await probe_failure(self._client, min(reports))

    async def _note_missed(self, configurations: Iterable[WebhookConfiguration]) -> None:
        webhooks = [webhook for each in configurations for webhook in each.webhooks]
        missed = await passed_over(self._client, webhooks, list(self._fleet.daemon_sets.values()))
        if missed - self._missed:
            log.warning("a selector keeps %s from the webhooks; see `daemonfit doctor`", some(set(map(str, missed))))
        self._missed = missed
        self._telemetry.webhooks_missed.set(len(missed))
