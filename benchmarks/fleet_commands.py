"""The CPU that the commands take for a large fleet on a real API server, beside kubectl's. The nodes are objects."""

import argparse
import asyncio
import os
import random
import sys
import time
from collections.abc import Iterator

from agent.kube import paths
from agent.kube.client import Client, load_credentials
from agent.kube.retrying_client import RetryingClient
from agent.model.quantity import HOUR
from agent.model.wire import format_time
from benchmarks.commands import children_cpu_seconds, print_table, run_daemonfit
from benchmarks.coordinator_api import CONTAINERS, DAEMONS, NAMESPACE, node, policy, report
from tests.cluster.kit import CHART
from tests.testbed import Cluster

COMMANDS = ("status", "status --since 1h", "doctor", "report", f"explain {NAMESPACE}/{DAEMONS[0]}", "export")
TARGET = 0.25
HURT_SHARE = 0.02


def lived_in_report(index: int, now: float) -> dict:
    """Each daemon has had three changes in the last day, and some have had restarts that were not daemonfit's doing."""
    rng = random.Random(index)
    made = report(index, rng)
    for entry in made["spec"]["daemons"]:
        times = [format_time(int(now - rng.uniform(0, HOUR) - hours * HOUR)) for hours in (30, 20, 9, 0)]
        sizes = [{"main": {"requests": entry[name]["main"]}} for name in ("need", "used")] * 2
        entry |= {"sized": True, "onceSized": True, "watchedAt": times[0], "sizedAt": times[0]}
        entry |= {"usual": {"main": {"memory": entry["used"]["main"]["memory"]}}, "reserve": {"main": {"cpu": "5m"}}}
        entry["changes"] = [
            {"reason": reason, "firstAt": at, "lastAt": at, "before": before, "after": after}
            for reason, at, before, after in zip(
                ("Shrink", "Grow", "Shrink"), times[1:], sizes, sizes[1:], strict=False
            )
        ]
        if rng.random() < HURT_SHARE:
            entry["harms"] = [{"kind": "OOMKill", "firstAt": times[2], "lastAt": times[3], "count": 3, "sized": True}]
    return {
        "apiVersion": paths.API_VERSION,
        "kind": "NodeReport",
        "metadata": {"name": made["metadata"]["name"]},
        "spec": made["spec"],
    }


def daemon_set(name: str) -> dict:
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": CONTAINERS}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": spec,
    }


def install(cluster: Cluster) -> None:
    cluster.kubectl("apply", "-f", CHART / "crds")
    cluster.kubectl("wait", "--for=condition=Established", "-f", CHART / "crds")
    cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    policies = ({"apiVersion": paths.API_VERSION, "kind": "SizingPolicy"} | policy(name) for name in DAEMONS)
    cluster.apply(*map(daemon_set, DAEMONS), *policies)


async def add_nodes(cluster: Cluster, indexes: Iterator[int]) -> None:
    async def add(client: Client) -> None:
        for index in indexes:
            # The taint keeps the DaemonSets from making pods that nothing would run.
            made = node(index) | {"spec": {"taints": [{"key": "benchmark", "effect": "NoSchedule"}]}}
            made["metadata"] = {key: made["metadata"][key] for key in ("name", "labels")}
            await client.post(paths.NODES, made)
            await client.post(paths.REPORTS, lived_in_report(index, time.time()), fieldValidation="Ignore")

    async with RetryingClient(load_credentials(str(cluster.kubeconfig)), "benchmark") as client:
        await asyncio.gather(*(add(client) for _ in range(8)))


def kubectl_cpu_seconds(cluster: Cluster) -> float:
    before = children_cpu_seconds()
    cluster.kubectl("get", "nodes,nodereports", "-o", "json")
    return children_cpu_seconds() - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[2000, 5000], help="%(default)s")
    args = parser.parse_args()
    missed, present = False, 0
    with Cluster([]) as cluster:
        install(cluster)
        for nodes in sorted(args.nodes):
            asyncio.run(add_nodes(cluster, iter(range(present, nodes))))
            present, kubectl = nodes, kubectl_cpu_seconds(cluster)
            rows = [["`kubectl get nodes,nodereports -o json`", f"{kubectl:.1f}", "", "1"]]
            for command in COMMANDS:
                cost, _ = run_daemonfit([*command.split(), f"--kubeconfig={cluster.kubeconfig}"])
                rows.append([f"`{command}`", *cost.figures()[1:], f"{cost.cpu_seconds / kubectl:.2f}"])
                missed |= cost.cpu_seconds > TARGET * kubectl
            print_table([f"{nodes:,} nodes", "CPU seconds", "Peak MiB", "Share of kubectl's CPU"], rows)
    print(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
