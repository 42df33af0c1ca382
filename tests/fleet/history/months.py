"""Fleets as the API has them, and their days as the product's recorder keeps them."""

import time

from msgspec.structs import replace

from agent.fleet.history.day import Day, PodTraits, day_of
from agent.fleet.history.recorder import Recorder
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import as_data, history_name, packed
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.wire import format_time
from tests.cli import fake_cluster
from tests.kube.objects import encoded

DAY = 86400
POOL = "karpenter.sh/nodepool"
CONFIG_MAPS = "/api/v1/namespaces/daemonfit/configmaps"


def size(mebibytes, cpu=100, limit=None):
    limits = {"memory": f"{limit}Mi"} if limit else {}
    return {"requests": {"cpu": f"{cpu}m", "memory": f"{mebibytes}Mi"}, "limits": limits}


def entry(need, template=500, applied=None, name="logs", containers=("main",), cpu=100, limits=(None, None), **more):
    """`limits` are the template's and the recommended one."""

    def each(value):
        return dict.fromkeys(containers, value)

    running = each(size(applied or template, limit=limits[0]))
    return {
        "namespace": "logging",
        "daemonSet": name,
        "pod": "pod",
        "podUid": "uid",
        "template": each(size(template, limit=limits[0])),
        "used": each(size(need * 9 // 10, cpu)["requests"]),
        "need": each(size(need, cpu)["requests"]),
        "recommended": each(size(need, cpu, limits[1])),
        "requested": running,
        "applied": running,
        "reason": "NoPolicy",
    } | more


def keeping(reserve, need, **more):
    """An entry whose recommended memory has a reserve above the need."""
    whole = entry(need + reserve, **more)
    kept = {name: {"memory": f"{reserve}Mi"} for name in whole["recommended"]}
    return entry(need, **more) | {"recommended": whole["recommended"], "reserve": kept}


def sizing(**settings):
    """The policies of a fleet whose every container has these settings."""
    return [fake_cluster.sizer(resourcePolicy={"containerPolicies": [{"containerName": "*", **settings}]})]


def daemon_set(template=500, name="logs", containers=("main",), limit=None, **spec):
    listed = [{"name": each, "image": each, "resources": size(template, limit=limit)} for each in containers]
    whole = fake_cluster.daemon_set(name, **spec)
    whole["spec"]["template"]["spec"]["containers"] = listed
    return whole


class Machine:
    """A Node and its report."""

    def __init__(self, name, *entries, created_at=1, kind="small", pool="general", gibibytes=16):
        self.node = fake_cluster.node(name, labels={INSTANCE_TYPE_LABEL: kind, POOL: pool})
        self.node["status"]["allocatable"] |= {"memory": f"{gibibytes}Gi", "cpu": str(gibibytes // 4)}
        self.node["metadata"] |= {"uid": name, "creationTimestamp": format_time(created_at)}
        self.report = fake_cluster.report(name, *entries)
        self.report["metadata"]["creationTimestamp"] = format_time(created_at)
        self.report["spec"]["node"] = {"allocatable": self.node["status"]["allocatable"], "instanceType": kind}
        del self.node["status"]["allocatable"]["pods"]

    def parsed(self):
        return parse_node(encoded(self.node)), parse_report(encoded(self.report))


def machines(needs, prefix="node", created_at=1, **more):
    return [Machine(f"{prefix}-{n}", entry(need, **more), created_at=created_at) for n, need in enumerate(needs)]


def recorded(days_ago, fleet, daemon_sets=None, half_a_day=()):
    """A whole day or, for today, an hour. Those in `half_a_day` go in the middle of it."""
    now = time.time()
    number = day_of(now) - days_ago
    start, end = (number * DAY, (number + 1) * DAY) if days_ago else (now - 3600, now)
    parsed = [parse_daemon_set(encoded(each)) for each in daemon_sets or [daemon_set()]]
    traits = {each.workload: PodTraits.of_daemon_set(each, []) for each in parsed}
    recorder, every = Recorder(Day(number=number), start), [each.parsed() for each in (*fleet, *half_a_day)]
    for node, report in every:
        recorder.visit(node, report.spec, traits, start)
    recorder.end_round([])
    for index, (node, report) in enumerate(every):
        recorder.visit(node, report.spec, traits, end if index < len(fleet) else (start + end) / 2)
    day, series = recorder.so_far(end)
    return replace(day, series=tuple(series))


def day_data(day):
    return as_data(packed(day, day.series))


def serve(fake, fleet, days=(), daemon_sets=None, policies=()):
    daemon_sets = daemon_sets or [daemon_set()]
    fake.answers |= {
        fake_cluster.NODES: [each.node for each in fleet],
        fake_cluster.REPORTS: [each.report for each in fleet],
        fake_cluster.DAEMON_SETS: daemon_sets,
        fake_cluster.POLICIES: list(policies),
        "/api/v1/pods": [],
        "/api/v1/limitranges": [],
        CONFIG_MAPS: [{"metadata": {"name": history_name(day.number)}, "binaryData": day_data(day)} for day in days],
    }
