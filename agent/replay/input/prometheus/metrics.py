"""The series that an estimate reads, and what each exporter calls their labels."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

OWNER = "kube_pod_owner"
POD = "kube_pod_info"
QOS_CLASS = "kube_pod_status_qos_class"
OVERHEAD = "kube_pod_overhead_memory_bytes"
CONTAINER = "kube_pod_container_info"
REQUESTS = "kube_pod_container_resource_requests"
LIMITS = "kube_pod_container_resource_limits"
INIT_CONTAINER = "kube_pod_init_container_info"
INIT_REQUESTS = "kube_pod_init_container_resource_requests"
INIT_LIMITS = "kube_pod_init_container_resource_limits"
RESTARTS = "kube_pod_container_status_restarts_total"
LAST_TERMINATED = "kube_pod_container_status_last_terminated_reason"
INIT_RESTARTS = "kube_pod_init_container_status_restarts_total"
INIT_LAST_TERMINATED = "kube_pod_init_container_status_last_terminated_reason"
ALLOCATABLE = "kube_node_status_allocatable"
NODE_LABELS = "kube_node_labels"

SCHEDULED = "kube_pod_resource_request"
"""This one is kube-scheduler's, which few scrape."""

CPU_SECONDS = "container_cpu_usage_seconds_total"
WORKING_SET = "container_memory_working_set_bytes"
USAGE = "container_memory_usage_bytes"
RSS = "container_memory_rss"
CACHE = "container_memory_cache"
MAPPED = "container_memory_mapped_file"
ACTIVE_FILE = "container_memory_total_active_file_bytes"

INSTANCE_TYPE = "label_node_kubernetes_io_instance_type"
OWNED_BY_DAEMON_SET = 'owner_kind="DaemonSet"'
REAL_CONTAINER = 'container!="",container!="POD"'
"""cAdvisor also has series for a pod as a whole, and for its sandbox."""
SIZED_RESOURCE = 'resource=~"cpu|memory"'

KUBE_STATE, CADVISOR = "kube-state-metrics", "cadvisor"
IDENTITY = ("namespace", "pod", "container", "node")
RENAMEABLE = (*IDENTITY, "resource", "owner_kind", "owner_name", "priority_class", "reason", INSTANCE_TYPE)
EXPORTED = "exported_"
"""Without `honor_labels`, the scrape target's own labels push a series's aside, under this prefix."""
NAME = "[a-zA-Z_][a-zA-Z0-9_]*"
_STRING = r'"(?:[^"\\]|\\.)*"'


def exporter(metric: str) -> str:
    return "kube-state-metrics" if metric.startswith("kube_") else "the kubelet's cAdvisor (/metrics/cadvisor)"


class Rename(NamedTuple):
    usual: str
    actual: str
    exporter: str | None = None
    """None for whichever has the label."""


class Naming(Struct, frozen=True):
    """Holds the names that one exporter's series have for the labels in our queries."""

    actual: dict[str, str] = {}
    """By usual name."""
    absent: tuple[str, ...] = ()
    """Labels that mark the series of a second scrape, in which the usual names mean something else."""

    def translate(self, query: str, selector: str) -> str:
        """The user's `selector` is in the server's own terms already."""
        if not self.actual:
            return query
        kept = [re.escape(selector) + "}"] if selector else []
        return re.sub("|".join([*kept, _STRING, NAME]), lambda word: self.actual.get(word[0], word[0]), query)

    def usual(self, labels: dict[str, str]) -> dict[str, str]:
        return labels | {usual: labels[actual] for usual, actual in self.actual.items() if actual in labels}


def exporter_of(query: str) -> str:
    """Returns the exporter whose series a query reads. No query joins the two."""
    first = re.search(r"\b(kube|container)_\w+\{", query)
    return KUBE_STATE if first and first[1] == "kube" else CADVISOR


def unexported(labels: Iterable[str]) -> list[str]:
    return [f'{label}=""' for label in labels]
