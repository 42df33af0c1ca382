"""Audit lines and metrics."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from agent.fleet.missing import Stranded
from agent.kube.errors import ApiError
from agent.model.audit import policy_fields
from agent.model.policy import Policy
from agent.model.report import DaemonReport
from agent.model.size import Sizes
from agent.model.wire import format_time, to_wire

log = logging.getLogger(__name__)

_PREFIX = "daemonfit_coordinator_"


class Subject(NamedTuple):
    """What an audit line is about, as far as that is known."""

    namespace: str
    node: str = ""
    pod: str = ""
    pod_uid: str = ""
    policy: Policy | None = None


def reported_evidence(entry: DaemonReport | None) -> dict[str, object]:
    """Returns the audit fields that tell what the node's agent went by."""
    if entry is None:
        return {}
    known = {"podUid": entry.pod_uid, "reason": entry.reason, "used": entry.used, "kills": entry.kills}
    return {"evidence": to_wire(known | {"rescues": entry.rescues})}


class Telemetry:
    def __init__(self, write_line: Callable[[object], None]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._write_line = write_line
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._events = Counter(_PREFIX + "events", "Audited events.", ["event", "reason"], registry=registry)
        self._requests = Counter(_PREFIX + "api_requests", "API requests.", ["method", "code"], registry=registry)
        self.errors = Counter(_PREFIX + "errors", "Steps that failed.", ["step"], registry=registry)
        self.admission_seconds = Histogram(
            _PREFIX + "admission_seconds",
            "Time taken to answer a webhook call.",
            ["webhook"],
            buckets=(0.001, 0.005, 0.02, 0.1, 0.5, 2),
            registry=registry,
        )
        self.leader = Gauge(_PREFIX + "leader", "1 on the replica that writes.", registry=registry)
        self.current = Gauge(_PREFIX + "caches_current", "1 while every watch is up to date.", registry=registry)
        self.reports = Gauge(_PREFIX + "node_reports", "NodeReports that are known.", registry=registry)
        self.slots = Gauge(_PREFIX + "slots_held", "Grants whose disruption is not over.", registry=registry)
        self.learning = Gauge(_PREFIX + "learning", "1 while the fleet's model is being refitted.", registry=registry)
        self.learning_seconds = Counter(_PREFIX + "learning_cpu_seconds", "CPU spent refitting.", registry=registry)
        by_target = ["target_namespace", "daemonset"]
        self.skewed = Gauge(
            _PREFIX + "sample_skewed",
            "1 while the autoscaler's sample is not at the reference size.",
            [*by_target, "reason"],
            registry=registry,
        )
        self.shrinking_stopped = Gauge(
            _PREFIX + "shrinking_stopped",
            "1 while shrinking is stopped across the fleet.",
            by_target,
            registry=registry,
        )
        self._stranded = Gauge(
            _PREFIX + "pod_stranded",
            "1 for a daemon's pod that has no room, and for a DaemonSet whose pods a quota refuses.",
            [*by_target, "target_pod", "target_node", "cause", "lacks", "quota"],
            registry=registry,
        )
        self.webhooks_unreachable = Gauge(
            _PREFIX + "webhooks_unreachable", "1 while the API server fails to call the webhooks.", registry=registry
        )
        self.webhooks_missed = Gauge(
            _PREFIX + "webhooks_missed", "DaemonSets that a selector keeps from the webhooks.", registry=registry
        )
        self.certificate_expiry = Gauge(
            _PREFIX + "certificate_expiry_timestamp_seconds", "When the served certificate expires.", registry=registry
        )

    def show_stranded(self, stranded: Iterable[Stranded]) -> None:
        self._stranded.clear()
        for each in stranded:
            pod, node = (each.pod.name, each.pod.node) if each.pod else ("", "")
            self._stranded.labels(*each.workload, pod, node, each.cause, ",".join(each.lacks), each.quota).set(1)

    def count_request(self, method: str, status: int) -> None:
        self._requests.labels(method, str(status)).inc()

    def report_error(self, step: str, what: str, error: Exception) -> None:
        log.warning("%s: %s", what, error, exc_info=not isinstance(error, ApiError))
        self.errors.labels(step).inc()

    def audit(
        self,
        event: str,
        reason: str,
        subject: Subject,
        message: str = "",
        *,
        sizes: tuple[Sizes | None, Sizes | None] = (None, None),
        more: Mapping[str, object] | None = None,
    ) -> None:
        """Counts an event and writes its line. `sizes` are those before and after it."""
        self._events.labels(event, reason).inc()
        before, after = sizes
        line = {
            "time": format_time(time.time()),
            "event": event,
            "node": subject.node,
            "namespace": subject.namespace,
            "pod": subject.pod,
            "reason": reason,
            "message": message,
            "before": to_wire(before or {}),
            "after": to_wire(after or {}),
        }
        uid = {"podUid": subject.pod_uid} if subject.pod_uid else {}
        self._write_line({**line, **uid, **policy_fields(subject.policy), **(more or {})})
