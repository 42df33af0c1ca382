"""The agent's Prometheus metrics. Labels name DaemonSets and containers, never pods, so their number stays bounded."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agent import __version__
from agent.daemon.sampling.daemon import Daemon
from agent.model.quantity import CPU, MEMORY, Amounts, Resource
from agent.model.report import NodeReserve

WORKLOAD = ("namespace", "daemonset")
UNITS = {CPU: ("cpu", "cores", 1000), MEMORY: ("memory", "bytes", 1)}


class Counters:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.resizes = Counter("daemonfit_resizes", "Resizes sent.", (*WORKLOAD, "reason"), registry=registry)
        self.evictions = Counter("daemonfit_evictions", "Pods evicted.", (*WORKLOAD, "reason"), registry=registry)
        self.harms = Counter(
            "daemonfit_harms",
            "What went wrong for a daemon. Where suspect is true, daemonfit may be the cause.",
            (*WORKLOAD, "kind", "sized", "suspect"),
            registry=registry,
        )
        self.requests = Counter(
            "daemonfit_api_requests",
            "Requests to the API server; code 0 is no answer.",
            ("method", "code"),
            registry=registry,
        )
        self.checkpoint_failures = Counter(
            "daemonfit_checkpoint_failures", "Failed writes of the state file.", registry=registry
        )

    def count_request(self, method: str, status: int) -> None:
        self.requests.labels(method, str(status)).inc()


class NodeCollector(Collector):
    def __init__(
        self,
        daemons: Callable[[], Iterable[Daemon]],
        free: Callable[[], Amounts],
        reserve: Callable[[], NodeReserve | None],
        dropped_lines: Callable[[], int],
    ) -> None:
        self._daemons, self._free, self._reserve, self._dropped_lines = daemons, free, reserve, dropped_lines

    def collect(self) -> Iterator[Metric]:
        # Of two pods in a surge, the newer one's figures are given once it runs.
        ranked = sorted(self._daemons(), key=lambda daemon: (bool(daemon.probes), not daemon.outgoing))
        daemons = list({daemon.workload: daemon for daemon in ranked if daemon.pod}.values())
        build = GaugeMetricFamily("daemonfit_build_info", "The agent's version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        yield CounterMetricFamily(
            "daemonfit_audit_lines_dropped", "Lines lost to a blocked reader.", self._dropped_lines()
        )

        states = GaugeMetricFamily(
            "daemonfit_decision", "1 for the current decision's reason.", labels=[*WORKLOAD, "reason"]
        )
        fits = GaugeMetricFamily(
            "daemonfit_template_fits", "Whether the template's size would fit here.", labels=WORKLOAD
        )
        kills = CounterMetricFamily("daemonfit_oom_kills", "Kills for lack of memory.", labels=[*WORKLOAD, "container"])
        for daemon in daemons:
            for container in daemon.record.containers:
                kills.add_metric([*daemon.workload, container], daemon.kills[container])
            if entry := daemon.record.report:
                states.add_metric([*daemon.workload, entry.reason], 1)
                fits.add_metric(daemon.workload, entry.template_fits)
        yield from (states, fits, kills)
        for resource, (name, unit, scale) in UNITS.items():
            if resource in (free := self._free()):
                yield GaugeMetricFamily(
                    f"daemonfit_node_free_{name}_{unit}", "Not requested by any pod.", free[resource] / scale
                )
            yield from _container_metrics(daemons, resource)
        if reserve := self._reserve():
            yield from _reserve_metrics(reserve)


def _reserve_metrics(reserve: NodeReserve) -> Iterator[Metric]:
    yield GaugeMetricFamily(
        "daemonfit_node_reserve_bytes", "Memory that the daemons request and do not need.", reserve.kept[MEMORY]
    )
    yield GaugeMetricFamily(
        "daemonfit_node_largest_return_bytes",
        "The most that one daemon would take more, if it used its template's request.",
        reserve.largest_return[MEMORY],
    )
    yield GaugeMetricFamily(
        "daemonfit_node_applications_use_memory",
        "Whether applications have been seen to use the memory that they request.",
        reserve.applications_use_memory,
    )


def _container_metrics(daemons: list[Daemon], resource: Resource) -> Iterator[Metric]:
    name, unit, scale = UNITS[resource]
    labels = [*WORKLOAD, "container"]

    def gauge(what: str, description: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"daemonfit_container_{name}_{what}_{unit}", description, labels=[*labels, *more])

    stages = "By stage: template, recommended, requested or applied."
    requests, limits = gauge("request", stages, "stage"), gauge("limit", stages, "stage")
    usage = gauge("usage", "In the latest sample; for memory, the kubelet's working set.")
    need = gauge("need", "Memory that cannot be reclaimed, and the cache that is really needed.")
    for daemon in daemons:
        if entry := daemon.record.report:
            for stage in ("template", "recommended", "requested", "applied"):
                for container, size in getattr(entry, stage).items():
                    for family, amounts in ((requests, size.requests), (limits, size.limits)):
                        if resource in amounts:
                            family.add_metric([*daemon.workload, container, stage], amounts[resource] / scale)
        for container, probe in daemon.probes.items():
            sample = probe.latest
            if sample and resource == CPU and sample.cpu_millicores is not None:
                usage.add_metric([*daemon.workload, container], sample.cpu_millicores / scale)
            elif sample and resource == MEMORY and sample.memory:
                usage.add_metric([*daemon.workload, container], sample.memory.working_set)
                need.add_metric([*daemon.workload, container], daemon.record.containers[container].need_bytes)
    yield from (requests, limits, usage)
    if resource == MEMORY:
        yield need
