"""A month of history for the stand-in's fleet, and what it costs to store and to read."""

import argparse
import asyncio
import json
import random
import resource
import subprocess
import sys
import time
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from agent.fleet.history.day import KEPT_DAYS, Day, PodTraits, day_of
from agent.fleet.history.recorder import Recorder
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import parse_day
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.kube.paths import DAEMON_SETS
from agent.model.quantity import DAY
from benchmarks.coordinator_api import DAEMONS, StandIn, history_path, node, report
from tests.fleet.history.months import day_data

MAIN = "import sys; from agent.cli.main import main; sys.exit(main())"
REPLACED_SHARE = 0.4
MOST_REPORT_SECONDS = 3
RUNS = 3


class Stored(NamedTuple):
    largest_bytes: int
    """Of an object as JSON, where its data is in base64."""
    total_bytes: int
    nodes_today: int
    report_cpu: float


def seed(api: StandIn, replaced: int) -> None:
    """One day is recorded by the product's code, and stands for each of the days before today."""
    now, rng = time.time(), random.Random(3)
    daemon_sets = (parse_daemon_set(json.dumps(api.get(f"{DAEMON_SETS}/{name}")).encode()) for name in DAEMONS)
    traits = {each.workload: PodTraits.of_daemon_set(each, []) for each in daemon_sets}
    recorder = Recorder(Day(number=day_of(now) - 1), now - DAY)
    for index in range(api.nodes + replaced):
        whole = parse_node(json.dumps(node(index)).encode()), parse_report(json.dumps(report(index, rng)).encode())
        recorder.visit(whole[0], whole[1].spec, traits, now if index >= 2 * replaced else now - DAY / 2, last=True)
    head, series = recorder.so_far(now)
    day = replace(head, series=tuple(series))
    for number in range(day_of(now) - KEPT_DAYS, day_of(now)):
        api.fill_history(number, day_data(replace(day, number=number, through=(number + 1) * DAY)))


def nodes_today(api: StandIn) -> int:
    day = parse_day(json.dumps(api.get(history_path(day_of(time.time())))).encode())
    return sum(each.peaks["nodes"][1] for each in day.series if not each.daemon_set) if day else 0


async def measure_stored(api: StandIn, daemonfit: list[str]) -> Stored:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [*daemonfit, "report", f"--since={KEPT_DAYS}d", "--output=json"]
    done = await asyncio.to_thread(subprocess.run, command, stdout=subprocess.PIPE, check=True)
    if not all(part["evidence"]["weeklyCycleSeen"] for part in json.loads(done.stdout)["daemonSets"]):
        raise SystemExit("the report did not use the history")
    sizes = [len(json.dumps(api.get(history_path(day)))) for day in range(KEPT_DAYS + 1)]
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return Stored(max(sizes), sum(sizes), nodes_today(api), spent)


async def time_report(nodes: int) -> list[float]:
    api = StandIn(nodes)
    seed(api, round(REPLACED_SHARE * nodes))
    async with api.serving() as (_, kubeconfig):
        daemonfit = [sys.executable, "-c", MAIN, f"--kubeconfig={kubeconfig}"]
        return [(await measure_stored(api, daemonfit)).report_cpu for _ in range(RUNS)]


def main() -> int:
    parser = argparse.ArgumentParser(description=f"Times `daemonfit report --since {KEPT_DAYS}d` alone.")
    parser.add_argument("--nodes", type=int, default=5000, help="(%(default)s)")
    if (nodes := parser.parse_args().nodes) < 1:
        parser.error("it takes at least one node")
    spent = asyncio.run(time_report(nodes))
    print(f"Synthetic fleet of {nodes:,} nodes, {len(DAEMONS)} daemons a node, stand-in API server")
    print(f"report --since {KEPT_DAYS}d: {', '.join(f'{each:.2f}' for each in spent)} s of CPU")
    return int(median(spent) > MOST_REPORT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
