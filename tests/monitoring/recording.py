"""Synthetic histories of cAdvisor and kube-state-metrics, and ways to get them into a real server."""

import json
from collections import defaultdict
from contextlib import contextmanager

from agent.model.quantity import GI, MI
from tests.monitoring.server import program, running_prometheus, running_victoria_metrics
from tests.testbed.commands import run

HOUR, SCRAPE = 3600, 60
END = 1767225600
START = END - 6 * HOUR
HOSTILE = '=a"b\\.[red]<i>'


class Recording:
    """What cAdvisor and kube-state-metrics of one cluster would have exported."""

    def __init__(self, cluster, without=(), scrape=SCRAPE):
        self.cluster, self.without, self.scrape, self.series = cluster, without, scrape, []

    def add(self, metric, value, start=START, end=END, **labels):
        if not any(word in metric for word in self.without):
            samples = {at: value(at) if callable(value) else value for at in range(start, end + 1, self.scrape)}
            self.series.append(
                (metric, {name: text for name, text in labels.items() if text} | {"cluster": self.cluster}, samples)
            )

    def node(self, node, instance_type, cores, end=END):
        times = {"start": end - HOUR, "end": end}
        self.add("kube_node_labels", 1, node=node, label_node_kubernetes_io_instance_type=instance_type, **times)
        for resource, amount in {"cpu": cores, "memory": cores * 4 * GI, "pods": 110}.items():
            self.add("kube_node_status_allocatable", amount, node=node, resource=resource, **times)

    def pod(
        self, namespace, owner, node, suffix="", kind="DaemonSet", priority="", containers=("main",), qos="", **times
    ):
        pod = {"namespace": namespace, "pod": f"{owner}-{node}{suffix}", **times}
        self.add("kube_pod_owner", 1, owner_kind=kind, owner_name=owner, **pod)
        self.add("kube_pod_info", 1, node=node, priority_class=priority, **pod)
        for container in containers:
            self.add("kube_pod_container_info", 1, container=container, **pod)
        for each in ("BestEffort", "Burstable", "Guaranteed") if qos else ():
            self.add("kube_pod_status_qos_class", int(each == qos), qos_class=each, **pod)
        return pod

    def sizes(self, pod, kind="requests", container="main", prefix="", **amounts):
        for resource, amount in amounts.items():
            self.add(
                f"kube_pod_{prefix}container_resource_{kind}", amount, container=container, resource=resource, **pod
            )

    def use(self, pod, mebibytes, cores=0.02, cache=0, container="main", **more):
        labels = pod | {"container": container} | more

        def own(at):
            return (mebibytes(at) if callable(mebibytes) else mebibytes) * MI

        self.add("container_cpu_usage_seconds_total", lambda at: (at - START + HOUR) * cores, **labels)
        self.add("container_memory_working_set_bytes", lambda at: own(at) + cache * MI, **labels)
        self.add("container_memory_usage_bytes", lambda at: own(at) + cache * MI, **labels)
        self.add("container_memory_rss", own, **labels)
        self.add("container_memory_cache", cache * MI, **labels)
        self.add("container_memory_mapped_file", 0, **labels)

    def plain(self, namespace, owner, node, mebibytes, cache=0, **options):
        pod = self.pod(namespace, owner, node, **options)
        self.sizes(pod, cpu=0.1, memory=500 * MI)
        self.use(pod, mebibytes, cache=cache)
        return pod


def stairs(at):
    """Each edge lies within a step, since versions of Prometheus differ on whether a range holds its first instant."""
    return 100 + 50 * (max(at - START - 150, 0) // HOUR % 4)


def production():
    prod = Recording("prod")
    prod.node("a", "small", 2)
    prod.node("b", "large", 16)

    quiet = prod.plain("logging", "logs", "a", 100, cache=300)
    prod.use(quiet, 100, cache=300, job="second")
    prod.use(quiet, 5000, container="")
    prod.sizes(quiet, "limits", memory=GI)
    prod.sizes(prod.plain("logging", "logs", "b", 980), "limits", memory=GI)
    prod.plain("logging", "logs-reader", "a", 3000, kind="ReplicaSet")

    prod.plain("stairs", "stairs", "a", stairs)
    prod.plain("rollout", "joined", "a", 200, suffix="-z", end=END - 600)
    prod.plain("rollout", "joined", "a", 50, suffix="-b", start=END - 900)
    prod.plain("rollout", "newborn", "a", 50, start=END - 900)
    prod.pod("rollout", "unseen", "a")

    prod.plain("floors", "critical", "a", 50, priority="system-node-critical")
    prod.sizes(prod.plain("floors", "guaranteed", "a", 50), "limits", cpu=0.1, memory=500 * MI)
    prod.use(prod.pod("floors", "best-effort", "a"), 50)

    pod = prod.plain("shapes", "three", "a", 50)
    prod.sizes(pod, container="setup", prefix="init_", memory=200 * MI)
    prod.use(pod, 150, container="setup", end=START + 120)
    prod.sizes(pod, container="proxy", prefix="init_", cpu=0.05, memory=100 * MI)
    prod.use(pod, 20, container="proxy")

    prod.sizes(prod.plain("inits", "limits-only", "a", 50), "limits", "setup", "init_", memory=500 * MI)
    pod = prod.plain("inits", "zero-request", "a", 50)
    prod.sizes(pod, "limits", "setup", "init_", memory=500 * MI)
    prod.sizes(pod, "requests", "setup", "init_", memory=0)
    pod = prod.plain("inits", "burstable", "a", 50)
    prod.sizes(pod, "limits", cpu=0.1, memory=500 * MI)
    prod.add("kube_pod_init_container_info", 1, container="setup", **pod)

    pod = prod.plain("kills", "killed", "a", 100)
    prod.sizes(pod, "limits", memory=600 * MI)
    prod.add("kube_pod_container_status_restarts_total", lambda at: int(at > END - 2 * HOUR), container="main", **pod)
    last = {"container": "main", "reason": "OOMKilled", "start": END - 2 * HOUR + SCRAPE}
    prod.add("kube_pod_container_status_last_terminated_reason", 1, **pod, **last)

    pod = prod.plain("odd", HOSTILE, "a", 100)
    prod.add("container_memory_working_set_bytes", "NaN", container="broken", **pod)
    return prod


def with_one_pod(cluster, *without):
    recording = Recording(cluster, without)
    recording.plain("logging", "logs", "a", 100, cache=300)
    return recording


def exposition(recordings, prefix="", shift=0, per_second=1):
    lines = defaultdict(list)
    for metric, labels, samples in (series for recording in recordings for series in recording.series):
        if metric.startswith(prefix):
            text = ",".join(f"{name}={json.dumps(label)}" for name, label in labels.items())
            lines[metric] += [
                f"{metric}{{{text}}} {value} {(at + shift) * per_second}\n" for at, value in samples.items()
            ]
    return "".join(line for own in lines.values() for line in own)


@contextmanager
def in_prometheus(folder, recordings):
    (folder / "history").write_text(exposition(recordings) + "# EOF\n")
    run(program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "history", "data", cwd=folder)
    with running_prometheus(folder, {}, "--storage.tsdb.retention.time=100y") as prometheus:
        yield prometheus.url


@contextmanager
def in_victoria_metrics(folder, recordings):
    with running_victoria_metrics(folder) as server:
        server.take(
            json.dumps(
                {"metric": labels | {"__name__": metric}, "values": values, "timestamps": [at * 1000 for at in samples]}
            )
            for recording in recordings
            for metric, labels, samples in recording.series
            if "NaN" not in (values := list(samples.values()))
        )
        server.flush()
        yield server.url
