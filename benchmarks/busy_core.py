"""How long an idle daemon's periodic work takes once applications fill its core, beside its unsized twin's.

Daemons and applications are pinned to one core, so the rest of the machine goes on working. Exits with 1 if the
work takes over twice as long.
"""

import argparse
import math
import os
import sys
import time
from statistics import mean
from typing import NamedTuple

from agent.model.quantity import CPU, parse_quantity
from benchmarks.incident.play import CONTROL, install
from benchmarks.incident.report import table, verdict_table
from benchmarks.incident.script import SIDES, WITH, WITHOUT
from benchmarks.incident.targets import Verdict
from tests.cluster.kit import Namespace, container, daemon_set, millicores, policy
from tests.testbed import IMAGE, Cluster, NodeSpec

NODES = [*(NodeSpec(side, labels={"side": side}) for side in SIDES), CONTROL]
TEMPLATE_MILLICORES = 500
HOG_MILLICORES = 1000
GRACE_SECONDS = 30
MEASURED_SECONDS = 40
MOST_TIMES_SLOWER = 2
AGENT_ARGS = ("--warmup=30s",)
"""Samples and the cooldown keep their defaults."""
SHRINK_SECONDS = 240

PERIODIC = """
import os, sys, time
os.sched_setaffinity(0, {int(sys.argv[1])})
while True:
    due = (time.time() // 2 + 1) * 2
    time.sleep(max(due - time.time(), 0))
    until = time.thread_time() + 0.015
    while time.thread_time() < until:
        pass
    print(due, time.time() - due, flush=True)
"""
HOG = """
import os, sys, time
os.sched_setaffinity(0, {int(sys.argv[1])})
print(began := time.time(), flush=True)
while time.time() < began + float(sys.argv[2]):
    pass
"""


class Latency(NamedTuple):
    node: str
    quiet_millicores: float
    busy_millicores: float
    seconds: dict[str, float]
    """By side: the mean time from when the work is due until it is done."""

    @property
    def times_slower(self) -> float:
        return self.seconds[WITH] / self.seconds[WITHOUT]


def pinned(program, *arguments, millicores, image=IMAGE):
    command = ["python3", "-S", "-c", program, *map(str, (max(os.sched_getaffinity(0)), *arguments))]
    return container(requests={"cpu": f"{millicores}m", "memory": "32Mi"}, image=image, command=command)


def application(name, node, main):
    spec = {"containers": [main], "nodeName": node, "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


def measure(cluster, *, release, for_containers):
    image = install(cluster, SIDES, release=release, agent_args=AGENT_ARGS)
    return [_one(cluster, image, for_containers, full=full) for full in (False, True)]


def latency_table(latencies):
    rows = []
    for each in latencies:
        requests = (f"{amount:.0f}m" for amount in (each.quiet_millicores, each.busy_millicores))
        times = (f"{1000 * each.seconds[side]:.0f}" for side in SIDES)
        rows.append((each.node, *requests, *times, f"{each.times_slower:.2f}"))
    return table(("The node's CPU", "Request when quiet", "When busy", "Work, ms", "The twin's, ms", "Ratio"), rows)


def verdict(latencies):
    slowest = max(each.times_slower for each in latencies)
    return Verdict("Periodic work takes at most twice as long", f"{slowest:.2f} times", slowest <= MOST_TIMES_SLOWER)


def _one(cluster, image, for_containers, *, full):
    with Namespace(cluster, f"{WITH}-{full:d}") as ours, Namespace(cluster, f"{WITHOUT}-{full:d}") as twins:
        spaces = dict(zip(SIDES, (ours, twins), strict=True))
        for side, space in spaces.items():
            space.apply(daemon_set([side], pinned(PERIODIC, millicores=TEMPLATE_MILLICORES, image=image)))
        quiet = _shrunk(ours, for_containers)
        for side, space in spaces.items() if full else ():
            rest = {"cpu": f"{_free_millicores(cluster, side) - HOG_MILLICORES}m"}
            space.apply(application("filler", side, container(requests=rest)))
        hog = pinned(HOG, 2 * (GRACE_SECONDS + MEASURED_SECONDS), millicores=HOG_MILLICORES, image=image)
        for side, space in spaces.items():
            space.apply(application("hog", side, hog))
        for side, space in spaces.items():
            space.pod(side, "hog")
        time.sleep(GRACE_SECONDS + MEASURED_SECONDS)
        since = _log(ours, WITH, "hog")[0][0] + GRACE_SECONDS
        seconds = {
            side: mean([took for due, took in _log(space, side, "daemon") if due >= since] or [math.inf])
            for side, space in spaces.items()
        }
        return Latency("all requested" if full else "with room", millicores(quiet), millicores(ours.pod(WITH)), seconds)


def _shrunk(space, for_containers):
    """Memory is left out, since the cooldown after its shrink would hold CPU's up."""
    space.apply(policy(controlledResources=["cpu"], **for_containers))
    try:
        return space.pod(WITH, where=lambda pod: millicores(pod) < TEMPLATE_MILLICORES, timeout=SHRINK_SECONDS)
    except AssertionError as failure:
        failure.add_note("The daemon keeps its request while its core is busy, so the machine has to be idle.")
        raise


def _free_millicores(cluster, node):
    allocatable = cluster.api("GET", f"/api/v1/nodes/{node}")["status"]["allocatable"]
    pods = cluster.api("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={node}")["items"]
    requests = (each["resources"].get("requests", {}) for pod in pods for each in pod["spec"]["containers"])
    return parse_quantity(CPU, allocatable["cpu"]) - sum(parse_quantity(CPU, each.get("cpu", "0")) for each in requests)


def _log(space, node, name):
    text = space.kubectl("logs", space.pod(node, name)["metadata"]["name"]).stdout
    return [[float(word) for word in line.split()] for line in text.splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    version = parser.add_mutually_exclusive_group()
    version.add_argument("--release", action="store_true", help="run the latest release, not this checkout")
    version.add_argument("--reserve-percent", type=int, metavar="N", help="the policy's reservePercent")
    args = parser.parse_args()
    for_containers = {} if args.reserve_percent is None else {"reservePercent": args.reserve_percent}
    with Cluster(NODES) as cluster:
        latencies = measure(cluster, release=args.release, for_containers=for_containers)
    found = verdict(latencies)
    print(latency_table(latencies), verdict_table([found]), sep="\n\n")
    return int(not found.met)


if __name__ == "__main__":
    sys.exit(main())
