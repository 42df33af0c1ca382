"""The two admission webhooks. Every replica serves them from its caches, but for a node without a current report."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from agent.coordinator.telemetry import Telemetry
from agent.coordinator.webhook import admission
from agent.coordinator.webhook.admission import Json, Request
from agent.coordinator.writers.report_audit import reported_evidence
from agent.fleet.birth.pipeline import birth_of, needs_site
from agent.fleet.birth.site import Site
from agent.fleet.birth.succession import as_created
from agent.fleet.disruption import Eviction, eviction_denial
from agent.fleet.state import Fleet
from agent.kube.webhooks import PROBE_ANSWER
from agent.model.decision import Hold
from agent.model.policy import Policy
from agent.model.size import describe_changes

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 3 * 2**20
"""The API server's own limit on a request."""
CATCH_UP_DELAYS = (0.1, 0.4)
"""An agent can hear of its grant a moment before this replica does."""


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
            return web.json_response(admission.admit(request, patch))

    async def _size(self, request: Request) -> list[Json] | None:
        fleet, sent = self._fleet(), admission.pod_in(request)
        if fleet is None or (pod := as_created(sent)) is None:
            return None
        site = await self._look_up_node(pod.node) if pod.node and needs_site(pod, fleet, time.time()) else None
        birth = birth_of(pod, fleet, time.time(), site)
        if isinstance(birth, Hold):
            return None
        pod, before = pod.mending(birth.sizes), sent.mending(birth.sizes).spec_sizes
        if birth.sizes == before:
            return None
        patch = admission.sizing_patch(request, before, birth.sizes, pod.spec_sizes, pod.revision, birth.unboosted)
        if not request.dry_run:
            entry = fleet.entries.get(pod.workload, {}).get(pod.node or "") if pod.workload else None
            self._telemetry.audit(
                "birth",
                birth.source,
                node=pod.node or "",
                namespace=pod.namespace,
                pod=pod.name,
                message=describe_changes(pod.spec_sizes, birth.sizes),
                before=pod.spec_sizes,
                after=birth.sizes,
                policy=fleet.governing_policy(pod.workload),
                more=reported_evidence(entry),
            )
        return patch

    async def _eviction(self, call: web.Request) -> web.Response:
        request = await _read(call)
        try:
            eviction = admission.eviction_in(request)
        except ValueError as error:
            return web.json_response(admission.deny(request, f"the eviction cannot be read: {error}"))
        with self._telemetry.admission_seconds.labels("evictions").time():
            denial = self._denial(eviction)
            for delay in CATCH_UP_DELAYS:
                if denial:
                    await asyncio.sleep(delay)
                    denial = self._denial(eviction)
        if not request.dry_run:
            event, reason = ("eviction-denied", "NoGrant") if denial else ("eviction-admitted", "Grant")
            self._telemetry.audit(
                event,
                reason,
                node=eviction.node,
                namespace=eviction.namespace,
                pod=eviction.pod,
                message=denial or "",
                pod_uid=eviction.pod_uid,
                policy=self._policy_of(eviction),
            )
        return web.json_response(admission.deny(request, denial) if denial else admission.admit(request))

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
    return web.json_response(admission.deny(await _read(call), PROBE_ANSWER))


async def _read(call: web.Request) -> Request:
    try:
        return admission.parse_request(await call.read())
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
