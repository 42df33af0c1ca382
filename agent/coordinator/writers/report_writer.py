"""Keeps the status of NodeReports up to date, and replaces stuck pods. Runs on the leader, one report at a time."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from agent.coordinator.mirrors import Mirrors
from agent.coordinator.surveyor import Sampling
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers.arbiter import Arbiter
from agent.coordinator.writers.report_audit import audit_changes
from agent.fleet.birth import recovery
from agent.fleet.disruption import asks_in, slots
from agent.fleet.state import find
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.errors import ApiError
from agent.model.audit import order_lines
from agent.model.control import Orders
from agent.model.decision import Hold
from agent.model.pod import Pod, Workload
from agent.model.reason import Reason
from agent.model.report import NodeReport, ReportStatus, Sampled
from agent.model.wire import to_wire

log = logging.getLogger(__name__)

REPORTS_PER_PASS = 20
RECHECK_SECONDS = (1.0, 60.0)
"""A report is looked at often just after something happened, and less and less while nothing does."""
RETRY_SECONDS = 5
DOUBT_SECONDS = 60
"""How long a grant whose write got no answer may still turn up."""


class _Check(Struct, frozen=True):
    inputs: object
    changed_at: float
    due_at: float


class ReportWriter:
    def __init__(
        self,
        client: Client,
        mirrors: Mirrors,
        sampling: Sampling,
        telemetry: Telemetry,
        *,
        may_write: Callable[[], bool],
        webhooks_work: Callable[[], Awaitable[bool]],
        pending_timeout: float,
        webhooks_miss: Callable[[Workload], Awaitable[bool]] | None = None,
    ) -> None:
        self._client = client
        self._mirrors = mirrors
        self._fleet = mirrors.fleet
        self._sampling = sampling
        self._telemetry = telemetry
        self._may_write = may_write
        self._pending_timeout = pending_timeout
        self._started_at: float | None = None
        self._arbiter = Arbiter(client, mirrors.fleet, self._holders, webhooks_work, webhooks_miss)
        self._checks: dict[str, _Check] = {}
        self._tried: dict[str, float] = {}
        self._doubtful: dict[tuple[str, Workload], float] = {}
        self._audited = Orders()

    async def reconcile(self, now: float) -> None:
        self._audit_orders(now)
        stuck: defaultdict[str, list[Pod]] = defaultdict(list)
        unreported: list[Pod] = []
        for pod in self._unplaceable(now):
            (stuck[pod.node or ""] if pod.node in self._fleet.reports else unreported).append(pod)
        await self._replace_unreported(unreported, now)
        names = self._mirrors.active_reports | (self._fleet.reports.keys() & {*stuck, *(self._sampling.held or ())})
        self._checks = {name: check for name, check in self._checks.items() if name in names}
        self._doubtful = {key: until for key, until in self._doubtful.items() if now < until}
        self._arbiter.forget_all_but(names)

        started = time.monotonic()
        for name, inputs in self._due(names, stuck, now)[:REPORTS_PER_PASS]:
            if (report := self._fleet.reports.get(name)) and self._may_write():
                await self._attend(report, stuck[name], inputs, now + time.monotonic() - started)

    def _audit_orders(self, now: float) -> None:
        before, self._audited = self._audited, self._fleet.orders
        for event, reason, message, order, fields in order_lines(before, self._audited, now):
            self._telemetry.audit(
                event, reason, node=order.node, namespace=order.namespace, pod="", message=message, more=fields
            )

    def _unplaceable(self, now: float) -> Iterator[Pod]:
        fleet, patience = self._fleet, self._pending_timeout
        self._started_at = min(self._started_at or now, now)
        # A stranded pod's replacement needs the webhook, which answers only some time after this replica has started.
        settled = now - self._started_at >= patience
        for pod in fleet.unscheduled.values():
            if recovery.is_stuck(pod, patience, now) or (settled and recovery.is_stranded(pod, fleet, patience, now)):
                yield pod

    def _due(self, names: set[str], stuck: dict[str, list[Pod]], now: float) -> list[tuple[str, object]]:
        """Those that have waited longest come first."""
        circumstances: dict[Workload, object] = {}
        due: list[tuple[float, str, object]] = []
        for name in names:
            report, check = self._fleet.reports[name], self._checks.get(name)
            asked = [ask.entry.workload for ask in asks_in(report)]
            for workload in asked:
                if workload not in circumstances:
                    circumstances[workload] = self._circumstances(workload)
            # A pod that turns Ready or goes shows in its DaemonSet's counts before anywhere else that is watched.
            awaited = [self._fleet.daemon_set(g.workload) for g in report.status.grants if g.completed_at is None]
            stuck_pods = [pod.uid for pod in stuck.get(name, ())]
            outside = (self._sampled(report), self._fleet.orders, [circumstances[workload] for workload in asked])
            inputs = (report.resource_version, stuck_pods, awaited, outside)
            # The lower bound holds unless the clock was set back.
            if check is None or check.inputs != inputs or not check.changed_at <= now < check.due_at:
                due.append((check.due_at if check else -math.inf, name, inputs))
        return [(name, inputs) for _, name, inputs in sorted(due, key=lambda each: each[:2])]

    def _circumstances(self, workload: Workload) -> object:
        """What, outside a report, can change the answer to its request at once."""
        policy, daemon_set = self._fleet.policy(workload), self._fleet.daemon_set(workload)
        if isinstance(policy, Hold) or daemon_set is None:
            return policy, daemon_set
        slot_free = len(self._holders(workload)) < slots(policy, daemon_set)
        return policy.generation, daemon_set.rolling_out, daemon_set.ready >= policy.min_replicas, slot_free

    def _sampled(self, report: NodeReport) -> tuple[Sampled, ...]:
        held = self._sampling.held
        return report.status.sampled if held is None else held.get(report.name, ())

    def _holders(self, workload: Workload) -> set[str]:
        grants = (
            (name, find(self._fleet.reports[name].status.grants, workload)) for name in self._mirrors.active_reports
        )
        holders = {name for name, grant in grants if grant and grant.completed_at is None}
        return holders | {name for name, doubted in self._doubtful if doubted == workload}

    async def _attend(self, report: NodeReport, stuck: list[Pod], inputs: object, now: float) -> None:
        last = self._checks.get(report.name)
        changed_at = last.changed_at if last and last.inputs == inputs else now
        least, most = RECHECK_SECONDS
        # Thousands of waiting nodes must not turn into thousands of requests a second.
        delay = min(max((now - changed_at) / 10, len(self._checks) / 10, least), most)
        try:
            status = replace(await self._arbiter.next_status(report, stuck, now), sampled=self._sampled(report))
            if status != report.status:
                await self._write(report, status, now)
            else:
                for pod in stuck:
                    if recovery.is_due_for_replacement(pod, report, now):
                        await self._replace(pod)
        except Exception as error:
            # A conflict means that a newer report is on its way, and that brings the next check.
            if not (isinstance(error, ApiError) and error.status in (404, 409)):
                log.warning("NodeReport %s: %s", report.name, error, exc_info=not isinstance(error, ApiError))
                self._telemetry.errors.labels("report").inc()
            delay = max(delay, RETRY_SECONDS)
        self._checks[report.name] = _Check(inputs, changed_at, now + delay)

    async def _write(self, report: NodeReport, status: ReportStatus, now: float) -> None:
        if not self._may_write():
            return
        body = {"metadata": {"resourceVersion": report.resource_version}, "status": to_wire(status)}
        try:
            self._mirrors.reports.store(await self._client.patch(f"{paths.report(report.name)}/status", body))
        except ApiError as error:
            if not 400 <= error.status < 500:
                unfinished = (grant for grant in status.grants if grant.completed_at is None)
                self._doubtful |= {(report.name, grant.workload): now + DOUBT_SECONDS for grant in unfinished}
            raise
        audit_changes(self._telemetry, report, status, self._fleet.unscheduled.values(), self._fleet.governing_policy)

    async def _replace_unreported(self, pods: list[Pod], now: float) -> None:
        """Their successors get the template's size, which is never replaced."""
        self._tried = {uid: at for uid, at in self._tried.items() if abs(now - at) < RETRY_SECONDS}
        for pod in [pod for pod in pods if pod.uid not in self._tried][:REPORTS_PER_PASS]:
            self._tried[pod.uid] = now
            try:
                await self._replace(pod)
            except ApiError as error:
                if error.status not in (404, 409):
                    log.warning("pod %s/%s: %s", pod.namespace, pod.name, error)
                    self._telemetry.errors.labels("report").inc()

    async def _replace(self, pod: Pod) -> None:
        if self._fleet.directive(pod.workload, pod.node).stops_everything or not self._may_write():
            return
        # The version keeps a pod safe that has been scheduled in the meantime.
        preconditions = {"uid": pod.uid, "resourceVersion": pod.resource_version}
        await self._client.delete(paths.pod(pod.namespace, pod.name), {"preconditions": preconditions})
        self._telemetry.audit(
            "pending-pod-replaced",
            Reason.NO_ROOM,
            node=pod.node or "",
            namespace=pod.namespace,
            pod=pod.name,
            before=pod.spec_sizes,
            pod_uid=pod.uid,
            policy=self._fleet.governing_policy(pod.workload),
        )
