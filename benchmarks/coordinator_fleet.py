"""A synthetic fleet on a real API server. Its nodes and pods are only objects, and no controller runs."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable

import msgspec

from agent.coordinator.certificate import NAME
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.daemon_sets import parse_daemon_set, pod_manifest
from agent.kube.decoding import parse_metadata
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.quantity import DAY, HOUR
from agent.model.wire import format_time
from tests.cluster.kit import CHART
from tests.testbed import Cluster, network

HOME, NAMESPACE = "daemonfit", "system"
DAEMONS = [f"daemon-{number}" for number in range(10)]
PREEMPTING = DAEMONS[-3:]
"""The admission net lists these on every node where they are below their template."""
PRIORITY_CLASS = "daemons"
TEMPLATE = {"requests": {"cpu": "100m", "memory": "200Mi"}, "limits": {"memory": "1Gi"}}
HURT_SHARE = 0.02
FULL_EVERY = 7
"""One node in so many is full."""
WEBHOOK_PORT = 9643
WRITERS = 8


def node_name(index: int) -> str:
    return f"ip-10-0-{index // 250}-{index % 250}.compute.internal"


def cores_of(index: int) -> int:
    return (2, 4, 8, 16, 32, 48, 64, 96)[index % 8]


def pods_on(index: int) -> int:
    return random.Random(index).randint(10, 110)


def node(index: int) -> dict:
    cores, name = cores_of(index), node_name(index)
    labels = {f"example.com/label-{number}": f"value-{index % (number + 1)}" for number in range(25)}
    labels |= {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        INSTANCE_TYPE_LABEL: f"type-{cores}",
        "karpenter.sh/nodepool": f"pool-{index % 5}",
    }
    status = {
        "allocatable": {"cpu": str(cores), "memory": f"{4 * cores}Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": "v1.34.0"},
    }
    return {"metadata": {"name": name, "labels": labels}, "status": status}


def entry(index: int, daemon: str, rng: random.Random, now: float) -> dict:
    """It has figures of its own, so that little can be shared, and has had three changes in the last day."""
    cores, pods, own = cores_of(index), pods_on(index), random.Random(f"{index} {daemon}")
    need = (60 + (2 * pods, 6 * cores, 40)[DAEMONS.index(daemon) % 3]) * rng.lognormvariate(0, 0.15)

    def amounts(factor: float) -> dict:
        return {"cpu": f"{need * factor * rng.uniform(0.3, 0.4):.0f}m", "memory": f"{need * factor:.0f}Mi"}

    size, used, needed = {"main": TEMPLATE | {"requests": amounts(1.05)}}, amounts(0.85), amounts(1)
    times = [format_time(int(now - rng.uniform(0, HOUR) - hours * HOUR)) for hours in (30, 20, 9, 0)]
    steps = [{"main": {"requests": each}} for each in (needed, used)] * 2
    made = {
        "namespace": NAMESPACE,
        "daemonSet": daemon,
        "pod": f"{daemon}-{own.getrandbits(20):05x}",
        "podUid": f"{own.getrandbits(144):036x}",
        "revision": "5d9c7b6f4",
        "createdAt": format_time(now // DAY * DAY - 40 * DAY + index),
        "template": {"main": TEMPLATE},
        "used": {"main": used},
        "need": {"main": needed},
        "usual": {"main": {"memory": used["memory"]}},
        "reserve": {"main": {"cpu": "5m", "memory": f"{need / 10:.0f}Mi"}},
        "spikes": {"main": [5 * int(own.expovariate(1)) for _ in range(7)]},
        "podsSeen": pods,
        "group": f"type-{cores}",
        "recommended": {"main": TEMPLATE | {"requests": amounts(1.1)}},
        **dict.fromkeys(("requested", "applied", "birth"), size),
        "held": size["main"]["requests"],
        "spare": amounts(1),
        "reason": "RightSized",
        "message": f"usage calls for {need:.0f}Mi, which is close enough to the request",
        "sized": True,
        "onceSized": True,
        "watchedAt": times[0],
        "sizedAt": times[0],
        "changes": [
            {"reason": reason, "firstAt": at, "lastAt": at, "before": before, "after": after}
            for reason, at, before, after in zip(
                ("Shrink", "Grow", "Shrink"), times[1:], steps, steps[1:], strict=False
            )
        ],
    }
    if index % FULL_EVERY == 0:
        made |= {"tight": ["memory"], "spare": {"cpu": "0", "memory": "0"}, "templateFits": need * 1.05 >= 200}
    if rng.random() < HURT_SHARE:
        made["harms"] = [{"kind": "OOMKill", "firstAt": times[2], "lastAt": times[3], "count": 3, "sized": True}]
    return made


def report(index: int, node_uid: str, now: float) -> dict:
    name, rng = node_name(index), random.Random(index)
    facts = {"maxPods": 110, "runningPods": pods_on(index), "free": {"cpu": "1024m", "memory": "2Gi"}}
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node_uid}
    return {
        "apiVersion": paths.API_VERSION,
        "kind": "NodeReport",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"format": 1, "node": facts, "daemons": [entry(index, each, rng, now) for each in DAEMONS]},
    }


def daemon_set(name: str) -> dict:
    pod = {"containers": [{"name": "main", "image": "daemon", "resources": TEMPLATE}]}
    pod |= {"priorityClassName": PRIORITY_CLASS} if name in PREEMPTING else {}
    spec = {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    }
    metadata = {"namespace": NAMESPACE, "name": name}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec}


def install(cluster: Cluster) -> None:
    """Installs the chart with a cluster policy. Its Service leads to a process in the cluster's network."""
    # They would find every node dead, and make ten pods for each.
    for program in "kube-controller-manager", "kube-scheduler":
        cluster._control_plane._daemons.pop(program).kill()
    options = "--create-namespace", "--no-hooks", "--set=clusterPolicy.create=true"
    cluster.helm("install", "daemonfit", CHART, "-n", HOME, *options)
    cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    cluster.api("POST", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
    cluster.api("POST", paths.PRIORITY_CLASSES, {"metadata": {"name": PRIORITY_CLASS}, "value": 1000})
    metadata = {"namespace": HOME, "name": NAME, "labels": {"kubernetes.io/service-name": NAME}}
    endpoints = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata}
    endpoints |= {"addressType": "IPv4", "endpoints": [{"addresses": [network.GATEWAY], "conditions": {"ready": True}}]}
    cluster.apply(*map(daemon_set, DAEMONS), endpoints | {"ports": [{"name": "webhook", "port": WEBHOOK_PORT}]})


async def add_nodes(client: Client, indexes: range) -> None:
    """Each has its report, and an agent's pod that is Ready."""
    agents = parse_daemon_set(await client.get(paths.daemon_set(HOME, "daemonfit-agent")))

    async def add(index: int) -> None:
        name, uid = node_name(index), parse_metadata(await client.post(paths.NODES, node(index))).uid
        await client.patch(paths.node(name), {"spec": {"taints": None}})  # Admission has marked it as not ready.
        await client.post(paths.REPORTS, report(index, uid, time.time()), fieldValidation="Ignore")
        pod = pod_manifest(agents, name)
        pod["spec"]["nodeName"] = name
        created = parse_metadata(await client.post(paths.pods(HOME), pod, fieldValidation="Ignore"))
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        await client.patch(f"{paths.pod(HOME, created.name)}/status", {"status": running})

    await for_each(indexes, add)
    for each in msgspec.json.decode(await client.get(paths.DAEMON_SETS))["items"]:
        metadata = each["metadata"]
        await set_counts(client, paths.daemon_set(metadata["namespace"], metadata["name"]), indexes.stop, indexes.stop)


async def set_counts(client: Client, path: str, nodes: int, updated: int) -> None:
    """Writes a DaemonSet's status, as its controller would."""
    counts = dict.fromkeys(("desiredNumberScheduled", "currentNumberScheduled", "numberReady"), nodes)
    generation = parse_metadata(await client.get(path)).generation
    status = counts | {"updatedNumberScheduled": updated, "observedGeneration": generation}
    await client.patch(f"{path}/status", {"status": status})


async def for_each(indexes: Iterable[int], work: Callable[[int], Awaitable[None]]) -> None:
    """Works on a few at a time."""
    left = iter(indexes)

    async def worker() -> None:
        for index in left:
            await work(index)

    await asyncio.gather(*(worker() for _ in range(WRITERS)))
