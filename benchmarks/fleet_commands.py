"""What the commands take on the large fleet of `benchmarks.coordinator`, beside kubectl."""

import json
import subprocess
import sys
import time
from statistics import median
from typing import NamedTuple

from agent.fleet.history.day import KEPT_DAYS
from agent.kube import paths
from agent.model.control import CONTROL_NAME
from benchmarks.commands import MAIN, children_cpu_seconds, print_table, run_daemonfit
from benchmarks.coordinator_fleet import DAEMONS, HOME, NAMESPACE
from tests.testbed import Cluster, wait_for
from tests.testbed.sandbox import PROJECT

TARGET = f"{NAMESPACE}/{DAEMONS[0]}"
KUBECTL = "get nodes,nodereports -o json"
COMMANDS = ("status", "doctor", "report", f"explain -n {NAMESPACE} ds/{DAEMONS[0]}", "export")
MONTH = f"report --since {KEPT_DAYS}d -o json"
PAUSES = 5


class CommandCosts(NamedTuple):
    """In CPU seconds."""

    nodes: int
    kubectl: float
    commands: dict[str, float]
    month: float


def time_commands(cluster: Cluster, nodes: int) -> CommandCosts:
    """Also prints their table."""
    before = children_cpu_seconds()
    cluster.kubectl(*KUBECTL.split())
    kubectl, spent = children_cpu_seconds() - before, {}
    rows = [[f"`kubectl {KUBECTL}`", "", f"{kubectl:.1f}", "", "1"]]
    for command in (*COMMANDS, MONTH):
        # doctor rightly finds that no coordinator runs.
        arguments = [*command.split(), f"--kubeconfig={cluster.kubeconfig}"]
        cost, out = run_daemonfit(arguments, worst_status=int(command == "doctor"))
        if not out:
            sys.exit(f"daemonfit {command} printed nothing")
        spent[command] = cost.cpu_seconds
        rows.append([f"`{command}`", *cost.figures(), f"{cost.cpu_seconds / kubectl:.2f}"])
    if sum(each["evidence"]["weeklyCycleSeen"] for each in json.loads(out)["daemonSets"]) < len(DAEMONS):
        sys.exit("the report did not use the history")
    print_table([f"{nodes:,} nodes", "Seconds", "CPU seconds", "Peak MiB", "Share of kubectl's CPU"], rows)
    month = spent.pop(MONTH)
    return CommandCosts(nodes, kubectl, spent, month)


def pause_seconds(cluster: Cluster) -> float:
    """Returns the median time until the order is stored. The wait for the agents, which follows, is cut short."""
    maps, times = paths.config_maps(HOME), []
    command = [sys.executable, "-c", MAIN, "pause", TARGET, f"--kubeconfig={cluster.kubeconfig}"]
    for _ in range(PAUSES):
        started = time.monotonic()
        with subprocess.Popen(command, cwd=PROJECT, stdout=subprocess.DEVNULL) as process:
            try:
                query = f"{maps}?fieldSelector=metadata.name={CONTROL_NAME}"
                wait_for(lambda query=query: cluster.api("GET", query)["items"], 120, "the order", 0.02)
                times.append(time.monotonic() - started)
            finally:
                process.kill()
        cluster.api("DELETE", f"{maps}/{CONTROL_NAME}")
    return median(times)
