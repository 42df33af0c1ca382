"""Measures the coordinator and the commands against a real API server, which is filled with a synthetic fleet.

The commands are timed at each size. The coordinator and `pause` are timed at the largest, and at a tenth of it.
The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

import msgspec
import psutil

from agent.cli.coordinator import AUTOSCALERS
from agent.kube.client import load_credentials
from agent.kube.retrying_client import RetryingClient
from benchmarks.commands import judged, print_table
from benchmarks.coordinator_fleet import add_nodes, install
from benchmarks.coordinator_history import store_history
from benchmarks.coordinator_probe import Cost
from benchmarks.fleet_commands import MONTH, CommandCosts, pause_seconds, time_commands
from tests.testbed import Cluster
from tests.testbed.sandbox import PROJECT

MOST_MEBIBYTES, MOST_MILLISECONDS = 300, 20
MOST_SHARE, MOST_MONTH_SECONDS = 0.25, 3
SLACK = 1.25
"""A figure may grow this much more than its target says, since runs differ."""
OBJECT_LIMIT = 2**20
PROBE_SECONDS = 3600
NICENESS = 19


def p99(milliseconds: Iterable[float]) -> float:
    rising = sorted(milliseconds)
    return rising[int(0.99 * len(rising))]


async def fill(cluster: Cluster, indexes: range) -> None:
    async with RetryingClient(load_credentials(str(cluster.kubeconfig)), "benchmark") as client:
        await add_nodes(client, indexes)


def time_coordinator(cluster: Cluster, nodes: int, args: argparse.Namespace) -> Cost:
    """Also prints its table. It runs in the cluster's network, so that no relay stands before the API server."""
    rolled = min(args.rollout, nodes)
    probe = (sys.executable, "-m", "benchmarks.coordinator_probe", nodes, rolled, args.autoscaler)
    # In a real cluster the server has machines of its own, and takes no core from the coordinator.
    set_niceness_of_server(cluster, NICENESS)
    done = cluster._sandbox.namespaces.run("env", "--chdir", PROJECT, *probe, timeout=PROBE_SECONDS)
    set_niceness_of_server(cluster, os.nice(0))
    sys.stderr.writelines(line for line in done.stderr.splitlines(keepends=True) if "INFO" not in line)
    cost = msgspec.json.decode(done.stdout, type=Cost)
    rows = {
        "Peak RSS, with the child that fits rules": f"{cost.mebibytes:.0f} MiB",
        "Of that, the child": f"{cost.child_mebibytes:.0f} MiB",
        "CPU to start": f"{cost.start_cpu:.1f} s",
        "CPU for a refit": f"{cost.refit_cpu:.1f} s",
        "CPU without calls": f"{cost.resting_millicores:.0f}m",
        "CPU in the rollout": f"{cost.rollout_millicores:.0f}m",
        "The rollout": f"{rolled:,} nodes in {cost.rollout_seconds:.0f} s",
        "p99 at rest": f"{p99(each.took for each in cost.resting):.1f} ms",
        "p99 in the rollout": f"{p99(each.took for each in cost.rolling):.1f} ms",
        "The slowest call": f"{max(each.took for each in cost.resting + cost.rolling):.0f} ms",
        "p99 of the caller's own delay": f"{p99(each.late for each in cost.rolling):.1f} ms",
        "Median of calls that list the node's pods": f"{median(each.took for each in cost.listing):.1f} ms",
        "Entries of the admission net": f"{cost.netted:,}",
    }
    print_table([f"The coordinator, {nodes:,} nodes", ""], list(rows.items()))
    return cost


def coordinator_targets(small: Cost, large: Cost) -> dict[str, bool]:
    slowest = max(p99(call.took for call in calls) for each in (small, large) for calls in (each.resting, each.rolling))
    growth = max(getattr(large, name) / getattr(small, name) for name in ("start_cpu", "refit_cpu", "mebibytes"))
    return {
        f"The coordinator takes under {MOST_MEBIBYTES} MiB": large.mebibytes < MOST_MEBIBYTES,
        f"Its p99 is under {MOST_MILLISECONDS} ms": slowest < MOST_MILLISECONDS,
        "Its cost grows at most linearly": growth <= SLACK * large.nodes / small.nodes,
        "It sized every pod of the rollouts": not (small.unsized or large.unsized),
        "None of its steps failed": not (small.errors or large.errors),
    }


def command_targets(costs: list[CommandCosts]) -> dict[str, bool]:
    first, last = costs[0], costs[-1]
    share = max(spent / each.kubectl for each in costs for spent in each.commands.values())
    growth = max(spent / first.commands[command] for command, spent in last.commands.items())
    return {
        f"Each command takes at most {MOST_SHARE:.0%} of kubectl's CPU": share <= MOST_SHARE,
        "Their cost grows at most linearly": growth <= SLACK * last.nodes / first.nodes,
        f"`{MONTH}` takes at most {MOST_MONTH_SECONDS} s of CPU": last.month <= MOST_MONTH_SECONDS,
    }


def set_niceness_of_server(cluster: Cluster, niceness: int) -> None:
    for daemon in cluster._control_plane._daemons.values():
        for process in psutil.Process(daemon.process.pid).children(recursive=True):
            for thread in process.threads():
                os.setpriority(os.PRIO_PROCESS, thread.id, niceness)
            # Where the kernel schedules each session as a group, only the group's own value counts.
            if (group := Path(f"/proc/{process.pid}/autogroup")).exists():
                group.write_text(str(niceness))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[2000, 5000], help="(%(default)s)")
    parser.add_argument(
        "--rollout", type=int, default=600, help="the most nodes that it reaches, ten a second (%(default)s)"
    )
    parser.add_argument("--autoscaler", choices=AUTOSCALERS, default="karpenter", help="(%(default)s)")
    args = parser.parse_args()
    if max(args.nodes) < 300 or min(*args.nodes, args.rollout) < 1:
        parser.error("the largest fleet needs 300 nodes, and no number may be below 1")
    ends, started = (max(args.nodes) // 10, max(args.nodes)), time.monotonic()
    coordinator, commands, pauses, present = [], [], [], 0

    def progress(step: str) -> None:
        print(f"{time.monotonic() - started:.0f} s: {step}", file=sys.stderr)

    with Cluster([]) as cluster:
        install(cluster)
        for nodes in sorted({*ends, *args.nodes}):
            progress(f"filling the server to {nodes:,} nodes")
            asyncio.run(fill(cluster, range(present, nodes)))
            present, day_bytes = nodes, store_history(cluster, nodes)
            if nodes in ends:
                progress("running the coordinator")
                coordinator.append(time_coordinator(cluster, nodes, args))
                pauses.append(pause_seconds(cluster))
            if nodes in args.nodes:
                progress("running the commands")
                commands.append(time_commands(cluster, nodes))
    rows = [[f"{nodes:,}", f"{seconds:.2f}"] for nodes, seconds in zip(ends, pauses, strict=True)]
    print_table(["Nodes", "Seconds until `pause` has stored its order"], rows)
    print(f"A stored day has {day_bytes / 1024:.0f} KiB. Load average {os.getloadavg()[1]:.1f}, {os.cpu_count()} cores")
    progress("done")
    more = {
        "`pause` takes no longer in the large fleet": pauses[1] <= SLACK * pauses[0],
        "A stored day is under half of an object's limit": day_bytes < OBJECT_LIMIT / 2,
    }
    return int(not judged(coordinator_targets(*coordinator) | command_targets(commands) | more))


if __name__ == "__main__":
    sys.exit(main())
