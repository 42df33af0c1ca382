"""One DaemonSet, `logs`, whose pod on node `a` has 100Mi and should have 400Mi."""

import json
from collections import Counter
from operator import attrgetter

from msgspec.structs import replace

from agent.coordinator.mirrors import LiveFleet
from agent.fleet.autoscaler import under_autoscaler
from agent.fleet.birth.pipeline import birth_of
from agent.fleet.queue import Applicant, Queue
from agent.fleet.state import Quota
from agent.model.daemon_set import DaemonSet, Placement
from agent.model.decision import Hold
from agent.model.namespace import LimitRange, LimitRule
from agent.model.node import Node
from agent.model.pod import TEMPLATE_ANNOTATION, Container, Pod, Workload
from agent.model.policy import ContainerPolicy, Policy
from agent.model.quantity import CPU, GI, MEMORY, MI
from agent.model.report import (
    DaemonReport,
    Disruption,
    DisruptionRequest,
    Grant,
    NodeFacts,
    NodeReport,
    ReportSpec,
    ReportStatus,
)
from agent.model.size import Size
from agent.model.wire import to_wire

NOW = 1_800_000_000.0
LOGS = Workload("ns", "logs")
NODE = Node(name="a", allocatable={CPU: 2000, MEMORY: 2 * GI})


def node(name="a", **fields):
    return replace(NODE, name=name, **fields)


def memory(mib):
    return {MEMORY: mib * MI}


def sizes(request, limit=500):
    return {"main": Size({CPU: 10} | memory(request), memory(limit))}


def pod(size=None, container=None, **fields):
    main = Container("main", (size or sizes(100))["main"], **{"running": True} | (container or {}))
    base = Pod(namespace="ns", name="logs-a", uid="old", node="a", workload=LOGS, revision="r1", containers=(main,))
    return replace(base, **fields)


def unschedulable(request, **fields):
    lacking = {"unschedulable_since": NOW - 60, "unschedulable_why": "0/1 nodes are available: 1 Insufficient memory."}
    return pod(sizes(request), **{"uid": "stuck", "created_at": NOW - 60} | lacking | fields)


def stuck(**fields):
    return unschedulable(300, annotations={TEMPLATE_ANNOTATION: json.dumps(to_wire(sizes(100)))}, **fields)


def app(mib):
    return pod(sizes(mib), uid="app", workload=None)


def queue(*mebibytes, **placement):
    """Pending applications that request this much each."""
    return Queue(Counter(Applicant({CPU: 0} | memory(each), Placement(**placement)) for each in mebibytes))


def policy(container=None, **fields):
    containers = {"*": ContainerPolicy(**{"reserve_percent": 0} | (container or {}))}
    return replace(Policy(namespace="ns", name="logs", target=LOGS, generation=1, containers=containers), **fields)


def daemon_set(template=None, **fields):
    return replace(DaemonSet(workload=LOGS, pod=pod(template), desired=3, scheduled=3, ready=3), **fields)


def entry(**fields):
    base = DaemonReport(
        namespace="ns",
        daemon_set="logs",
        pod="logs-a",
        pod_uid="old",
        revision="r1",
        template=sizes(100),
        applied=sizes(100),
        birth=sizes(400),
        held={CPU: 10} | memory(100),
        spare=memory(300),
    )
    return replace(base, **fields)


def asking(size=None, action=Disruption.EVICT, **fields):
    return entry(request=DisruptionRequest(action, size or sizes(400)), **fields)


def grant(**fields):
    base = Grant(
        namespace="ns",
        daemon_set="logs",
        pod="logs-a",
        pod_uid="old",
        action=Disruption.EVICT,
        sizes=sizes(400),
        granted_at=NOW - 10,
        expires_at=NOW + 50,
    )
    return replace(base, **fields)


def report(*entries, name="a", dry_run=False, facts=None, **status):
    spec = ReportSpec(dry_run=dry_run, node=facts or NodeFacts(), daemons=entries or (entry(),))
    return NodeReport(name=name, spec=spec, status=ReportStatus(**{key: (value,) for key, value in status.items()}))


def quota(requests=None, limits=None, scopes=()):
    return Quota("ns", Size(requests or {}, limits or {}), scopes)


def limit_range(**rule):
    return LimitRange("ns", "range", (LimitRule(**rule),))


def sized(newborn, known, now=NOW, site=None):
    """The sizes that the webhook gives, or None if it leaves the pod as it is."""
    birth = birth_of(newborn, known, now, site)
    return None if isinstance(birth, Hold) or birth.sizes == newborn.spec_sizes else birth.sizes


def survey(tracker, known, policies, now):
    """Takes a survey and adopts it, without the coordinator's thread."""
    tracker.adopt(tracker.prepare(known, under_autoscaler(policies), now)(), known)


def fleet(agents=LOGS, share=None, waiting=None, **given):
    """Each argument is one object of that collection, a list or a dict of them, or None. Each report has its node."""
    objects = {"policies": policy(), "daemon_sets": daemon_set(), "reports": report(), "nodes": None} | given
    keys = {"reports": attrgetter("name"), "nodes": attrgetter("name"), "daemon_sets": lambda _: str(LOGS)}
    collections = {}
    for kind, value in objects.items():
        items = value if isinstance(value, list) else [value] if value else []
        collections[kind] = value if isinstance(value, dict) else {keys.get(kind, id)(item): item for item in items}
    collections["nodes"] = {name: node(name) for name in collections["reports"]} | collections["nodes"]
    known = LiveFleet(**collections, agents=agents, max_daemon_share=share, queue=waiting or Queue())
    for each in known.reports.values():
        known.index(None, each)
    return known
