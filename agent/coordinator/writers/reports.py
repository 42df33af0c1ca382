"""Writes the status of NodeReports, and replaces the pods that cannot be scheduled."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from agent.coordinator.analysis import SampleTracker
from agent.coordinator.leader import LeaderClient, Writer, WriterContext
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Subject, Telemetry, reported_evidence
from agent.fleet.birth import recovery
from agent.fleet.birth.site import Site
from agent.fleet.birth.succession import is_enlarged
from agent.fleet.conditions import dated, report_conditions
from agent.fleet.disruption import Ask, Inspection, advance, asks_in, screen, slots, verify
from agent.fleet.state import Fleet, find, without
from agent.kube import paths
from agent.kube.decoders.nodes import parse_tainted_node
from agent.kube.decoders.pods import parse_pod
from agent.kube.errors import ApiError
from agent.model.audit import order_lines
from agent.model.control import Orders
from agent.model.decision import Hold
from agent.model.pod import Pod, Workload
from agent.model.reason import Reason
from agent.model.report import Grant, NodeReport, Refusal, ReportStatus, Sampled
from agent.model.wire import to_wire

LAPSE_REST_SECONDS = 60
LAPSE_REST_CAP_SECONDS = 3600
RECHECK_SECONDS = (1.0, 60.0)
"""A report is looked at often just after something happened, and less and less while nothing does."""
DOUBT_SECONDS = 60
"""How long a grant whose write got no answer may still turn up."""


class StuckPodWriter(Writer):
    """Deletes a daemon's pod that has no room, if the pod that takes its place would ask for less."""

    step, kind = "report", "pod"
    turn_seconds, writes_per_turn, retry_seconds = 0.5, 20, 2

    def __init__(
        self,
        context: WriterContext,
        fleet: Fleet,
        pending_timeout: float,
        webhook_would_size: Callable[[Workload], Awaitable[bool]],
    ) -> None:
        super().__init__(context)
        self._fleet = fleet
        self._pending_timeout = pending_timeout
        self._webhook_would_size = webhook_would_size

    async def wanted(self, now: float) -> Mapping[str, object]:
        waiting = self._fleet.unscheduled.items()
        return {key: pod.uid for key, pod in waiting if recovery.lacks_room(pod, self._pending_timeout, now)}

    async def write(self, key: str, now: float) -> None:
        fleet, pod = self._fleet, self._fleet.unscheduled.get(key)
        if not (pod and pod.workload and recovery.is_worth_replacing(pod, fleet, now)):
            return
        if node := fleet.nodes.get(pod.node or ""):
            site = Site.listed(node, await _pods_on(self._api, node.name))
            if not recovery.is_worth_replacing(pod, fleet, now, site):
                return
        # Without the webhook the replacement gets the template's size, which helps only an enlarged pod.
        if not (is_enlarged(pod) or await self._webhook_would_size(pod.workload)):
            return
        # The version keeps a pod safe that has been scheduled in the meantime.
        preconditions = {"uid": pod.uid, "resourceVersion": pod.resource_version}
        await self._api.delete(paths.pod(pod.namespace, pod.name), {"preconditions": preconditions})
        subject = Subject(pod.namespace, pod.node or "", pod.name, pod.uid, fleet.governing_policy(pod.workload))
        message = f"the node has too little {' and '.join(pod.lacks)}, so the next pod asks for less"
        self._telemetry.audit("pending-pod-replaced", Reason.NO_ROOM, subject, message, sizes=(pod.spec_sizes, None))

    def rest_seconds(self, unchanged_seconds: float) -> float:
        least, most = RECHECK_SECONDS
        return min(max(unchanged_seconds / 10, least), most)


async def _pods_on(api: LeaderClient, node: str) -> tuple[Pod, ...]:
    return tuple(await api.list(paths.pods(), parse_pod, fieldSelector=f"spec.nodeName={node}"))


class ReportWriter(Writer):
    """Writes grants, refusals, awaited pods and sample marks, one report at a time so that no slot is given twice."""

    step, kind = "report", "NodeReport"
    turn_seconds, writes_per_turn, retry_seconds = 0.5, 20, 5

    def __init__(
        self,
        context: WriterContext,
        mirrors: Mirrors,
        samples: SampleTracker,
        pending_timeout: float,
        webhooks_serve: Callable[[Workload], Awaitable[bool]],
    ) -> None:
        super().__init__(context)
        self._mirrors = mirrors
        self._fleet = mirrors.fleet
        self._samples = samples
        self._pending_timeout = pending_timeout
        self._planner = StatusPlanner(self._api, mirrors.fleet, self._holders, webhooks_serve)
        self._stuck: dict[str, list[Pod]] = {}
        self._active = 0
        self._doubtful: dict[tuple[str, Workload], float] = {}
        self._audited = Orders()

    async def wanted(self, now: float) -> Mapping[str, object]:
        self._audit_orders(now)
        fleet, self._stuck = self._fleet, {}
        for pod in fleet.unscheduled.values():
            if recovery.lacks_room(pod, self._pending_timeout, now):
                self._stuck.setdefault(pod.node or "", []).append(pod)
        names = self._mirrors.active_reports | (fleet.reports.keys() & {*self._stuck, *(self._samples.held or ())})
        self._active = len(names)
        self._doubtful = {key: until for key, until in self._doubtful.items() if now < until}
        self._planner.forget_all_but(names)
        circumstances = cache(self._circumstances)

        def inputs(report: NodeReport) -> object:
            # A pod that turns Ready or goes shows in its DaemonSet's counts before anywhere else that is watched.
            awaited = [fleet.daemon_set(g.workload) for g in report.status.grants if g.completed_at is None]
            stuck = [pod.uid for pod in self._stuck.get(report.name, ())]
            asked = [circumstances(ask.entry.workload) for ask in asks_in(report)]
            return report.resource_version, stuck, awaited, self._sampled(report), fleet.orders, asked

        return {name: inputs(fleet.reports[name]) for name in sorted(names)}

    async def write(self, key: str, now: float) -> None:
        if (report := self._fleet.reports.get(key)) is None:
            return
        awaited = recovery.awaited_among(self._stuck.get(key, ()), self._fleet, now)
        status = replace(await self._planner.next_status(report, now), awaited=awaited, sampled=self._sampled(report))
        if status != report.status:
            await self._write_status(report, status, now)

    def rest_seconds(self, unchanged_seconds: float) -> float:
        least, most = RECHECK_SECONDS
        # Thousands of waiting nodes must not turn into thousands of requests a second.
        return min(max(unchanged_seconds / 10, self._active / 10, least), most)

    async def _write_status(self, report: NodeReport, status: ReportStatus, now: float) -> None:
        body = {"metadata": {"resourceVersion": report.resource_version}, "status": to_wire(status)}
        try:
            self._mirrors.reports.store(await self._api.patch(f"{paths.report(report.name)}/status", body))
        except ApiError as error:
            if not 400 <= error.status < 500:
                unfinished = (grant for grant in status.grants if grant.completed_at is None)
                self._doubtful |= {(report.name, grant.workload): now + DOUBT_SECONDS for grant in unfinished}
            raise
        _audit_changes(self._telemetry, self._fleet, report, status)

    def _audit_orders(self, now: float) -> None:
        before, self._audited = self._audited, self._fleet.orders
        for event, reason, message, order, fields in order_lines(before, self._audited, now):
            self._telemetry.audit(event, reason, Subject(order.namespace, order.node), message, more=fields)

    def _circumstances(self, workload: Workload) -> object:
        """Returns what, outside a report, can change the answer to its request at once."""
        policy, daemon_set = self._fleet.policy(workload), self._fleet.daemon_set(workload)
        if isinstance(policy, Hold) or daemon_set is None:
            return policy, daemon_set
        slot_free = len(self._holders(workload)) < slots(policy, daemon_set)
        return policy.generation, daemon_set.rolling_out, daemon_set.ready >= policy.min_replicas, slot_free

    def _sampled(self, report: NodeReport) -> tuple[Sampled, ...]:
        held = self._samples.held
        return report.status.sampled if held is None else held.get(report.name, ())

    def _holders(self, workload: Workload) -> set[str]:
        grants = (
            (name, find(self._fleet.reports[name].status.grants, workload)) for name in self._mirrors.active_reports
        )
        holders = {name for name, grant in grants if grant and grant.completed_at is None}
        return holders | {name for name, doubted in self._doubtful if doubted == workload}


class _Lapse(Struct, frozen=True):
    """A grant ran out while its request stood. A dead agent's request must not keep the slot from the others."""

    rest: float
    until: float


class StatusPlanner:
    """Works out the next status of one NodeReport, asking the API server only what it must."""

    def __init__(
        self,
        api: LeaderClient,
        fleet: Fleet,
        holders: Callable[[Workload], Collection[str]],
        webhooks_serve: Callable[[Workload], Awaitable[bool]],
    ) -> None:
        self._api = api
        self._fleet = fleet
        self._holders = holders
        self._webhooks_serve = webhooks_serve
        self._lapses: dict[str, dict[str, _Lapse]] = {}
        """By node and pod UID."""

    async def next_status(self, report: NodeReport, now: float) -> ReportStatus:
        status, asks = report.status, asks_in(report)
        unfinished = any(grant.completed_at is None for grant in status.grants)
        pods = await _pods_on(self._api, report.name) if unfinished else ()
        advanced = (advance(grant, report.name, pods, self._fleet, now) for grant in status.grants)
        grants = tuple(grant for grant in advanced if grant)
        report = replace(report, status=ReportStatus(grants=grants))

        lapses = self._note_lapses(report, asks, now)
        refusals: list[Refusal] = []
        for ask in asks:
            entry, earlier = ask.entry, find(grants, ask.entry.workload)
            if ask.is_answered_by(earlier):
                continue
            if (lapse := lapses.get(entry.pod_uid)) and now < lapse.until:
                hold: Hold | None = Hold(Reason.AWAITING_GRANT, "the last grant ran out unused, so others go first")
            else:
                hold = await self._objection(replace(ask, report=report), now)
            if hold is None:
                grants = (*without(grants, entry.workload), ask.grant(now))
            elif not (earlier and earlier.used_at is None and earlier.pod_uid == entry.pod_uid):
                refusals.append(_refusal(ask, hold))
        return ReportStatus(grants=grants, refusals=tuple(refusals))

    def forget_all_but(self, nodes: Collection[str]) -> None:
        self._lapses = {node: lapses for node, lapses in self._lapses.items() if node in nodes}

    def _note_lapses(self, advanced: NodeReport, asks: list[Ask], now: float) -> dict[str, _Lapse]:
        known, lapses = self._lapses.get(advanced.name, {}), {}
        for ask in asks:
            uid, workload = ask.entry.pod_uid, ask.entry.workload
            before, after = find(ask.report.status.grants, workload), find(advanced.status.grants, workload)
            if before and before.used_at is None and after is None and ask.is_answered_by(before):
                rest = min(known[uid].rest * 2, LAPSE_REST_CAP_SECONDS) if uid in known else LAPSE_REST_SECONDS
                lapses[uid] = _Lapse(rest, now + rest)
            elif uid in known:
                lapses[uid] = known[uid]
        self._lapses[advanced.name] = lapses
        return lapses

    async def _objection(self, ask: Ask, now: float) -> Hold | None:
        def screened() -> Hold | None:
            return screen(ask, self._fleet, self._holders(ask.entry.workload), now)

        if hold := screened():
            return hold
        try:
            site = parse_tainted_node(await self._api.get(paths.node(ask.report.name)))
        except ApiError as error:
            if error.status != 404:
                raise
            return Hold(Reason.NODE_DRAINING, "the node is gone")
        pods = await _pods_on(self._api, site.node.name)
        inspection = Inspection(site.node, pods, await self._webhooks_serve(ask.entry.workload), site.taints)
        # The fleet has moved on during those requests.
        return screened() or verify(ask, self._fleet, inspection)


def _refusal(ask: Ask, hold: Hold) -> Refusal:
    return Refusal(
        namespace=ask.entry.namespace,
        daemon_set=ask.entry.daemon_set,
        pod_uid=ask.entry.pod_uid,
        reason=hold.reason.value,
        message=hold.message[:1000],
    )


def _audit_changes(telemetry: Telemetry, fleet: Fleet, report: NodeReport, status: ReportStatus) -> None:
    """Writes an audit line for each way in which `status` differs from the report's."""
    before = report.status

    def subject(workload: Workload, pod: str, pod_uid: str) -> Subject:
        return Subject(workload.namespace, report.name, pod, pod_uid, fleet.governing_policy(workload))

    def audit_grant(event: str, grant: Grant) -> None:
        entry = find(report.spec.daemons, grant.workload)
        applied = entry.applied if entry and entry.pod_uid == grant.pod_uid else None
        about = subject(grant.workload, grant.pod, grant.pod_uid)
        telemetry.audit(event, grant.action, about, sizes=(applied, grant.sizes), more=reported_evidence(entry))

    for grant in status.grants:
        if grant not in before.grants:
            audit_grant("grant-completed" if grant.completed_at else "grant-used" if grant.used_at else "grant", grant)
    for grant in before.grants:
        if grant.used_at is None and find(status.grants, grant.workload) is None:
            audit_grant("grant-expired", grant)

    for refusal in status.refusals:
        if refusal not in before.refusals and (entry := find(report.spec.daemons, refusal.workload)):
            about = subject(entry.workload, entry.pod, refusal.pod_uid)
            sizes = entry.applied, entry.request.sizes if entry.request else None
            evidence = reported_evidence(entry)
            telemetry.audit("refusal", refusal.reason, about, refusal.message, sizes=sizes, more=evidence)

    marked = {mark.pod_uid for mark in before.sampled}
    for mark in status.sampled:
        if mark.pod_uid not in marked and (entry := find(report.spec.daemons, mark.workload)):
            telemetry.audit("sample-held", Reason.AUTOSCALER_SAMPLE, subject(entry.workload, entry.pod, mark.pod_uid))

    for awaited in status.awaited:
        if awaited not in before.awaited:
            message = "the pod has no room, so the node's other daemons are asked to make way"
            telemetry.audit("room-asked", Reason.NO_ROOM, subject(awaited.workload, "", awaited.pod_uid), message)


class ConditionWriter(Writer):
    """Writes the conditions of NodeReports, apart from the rest of their status so that no grant waits for them."""

    step, kind = "conditions", "NodeReport"
    writes_per_turn = 10

    def __init__(self, context: WriterContext, mirrors: Mirrors) -> None:
        super().__init__(context)
        self._mirrors = mirrors

    async def wanted(self, now: float) -> Mapping[str, object]:
        return dict.fromkeys(self._mirrors.outdated_conditions)

    async def write(self, key: str, now: float) -> None:
        if report := self._mirrors.reports.items.get(key):
            body = {"status": {"conditions": to_wire(dated(report_conditions(report), report.conditions, now))}}
            self._mirrors.reports.store(await self._api.patch(f"{paths.report(key)}/status", body))

    def rest_seconds(self, unchanged_seconds: float) -> float:
        """A reason that comes and goes must cost little."""
        return 30
