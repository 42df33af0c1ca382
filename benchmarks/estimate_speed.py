"""Times `daemonfit estimate` against a real VictoriaMetrics that holds a synthetic fleet.

python -m benchmarks.estimate_speed [--nodes 500] [--daemon-sets 10] [--days 7]
"""

import argparse
import json
import math
import random
import sys
import tempfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import psutil

from agent.model.pod import QoS
from agent.model.quantity import GI, MI
from agent.replay.input.prometheus import metrics
from agent.replay.processes import default_jobs
from benchmarks.commands import Cost, print_table, run_daemonfit
from tests.monitoring.server import running_victoria_metrics

END, STEP, DAY = 1767225600, 300, 86400
TARGET_SECONDS, TARGET_SAMPLES = 90, 500 * 10 * 7 * DAY // STEP
CURVES = 97
"""Pods share this many different histories, which saves time in making them and none in replaying them."""
SMALL, LARGE = {"cpu": 0.1, "memory": 128 * MI}, {"cpu": 1, "memory": GI}
SHAPES = (
    ("", SMALL, {"memory": GI}),
    ("", SMALL, {}),
    ("system-node-critical", SMALL, {}),
    ("", SMALL, LARGE),
    ("", {}, {}),
)
"""Priority class, requests and limits, which the DaemonSets take in turn."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--daemon-sets", type=int, default=10)
    parser.add_argument("--days", type=int, default=7)
    args = parser.parse_args()
    fleet = Fleet(args.days)
    with tempfile.TemporaryDirectory() as folder, running_victoria_metrics(Path(folder)) as server:
        print("filling the server", file=sys.stderr)
        for node in range(args.nodes):
            server.take(fleet.series(node, args.daemon_sets))
        server.flush()
        command = ["estimate", "--prometheus", server.url, "--end", str(END), "--range", f"{args.days}d", "-o", "json"]
        before = sum(psutil.Process(server.pid).cpu_times()[:2])
        cost, out = run_daemonfit(command)
        served = sum(psutil.Process(server.pid).cpu_times()[:2]) - before
    samples = json.loads(out)["estimate"]["samples"]
    assert samples == args.nodes * args.daemon_sets * args.days * DAY // STEP
    derived = f"{served:.1f}", f"{cost.cpu_seconds / default_jobs():.1f}", f"{cost.cpu_seconds / samples * 1e6:.0f}"
    headings = "Nodes", "Samples", *Cost.HEADINGS, "Server's CPU seconds", "CPU seconds a job", "CPU µs a sample"
    print_table(headings, [[f"{args.nodes:,}", f"{samples:,}", *cost.figures(), *derived]])
    seconds = cost.seconds * TARGET_SAMPLES / samples
    met = seconds <= TARGET_SECONDS
    print(f"At this rate {TARGET_SAMPLES:,} samples take {seconds:.0f} s.", end=" ")
    print(f"At most {TARGET_SECONDS} s: {'met' if met else 'MISSED'}")
    return 0 if met else 1


class Fleet:
    """Use has a daily swing and 15% of noise. The series are those that kube-prometheus-stack keeps."""

    def __init__(self, days: int) -> None:
        times, noise = range(END - days * DAY, END + 1, STEP), random.Random(1)
        self._times, self._count = json.dumps([time * 1000 for time in times]), len(times)
        self._curves = []
        for _ in range(CURVES):
            scale = noise.lognormvariate(0, 1)
            loads = [scale * (2 + math.sin(2 * math.pi * time / DAY)) * noise.lognormvariate(0, 0.15) for time in times]
            own = [round((40 + 10 * load) * MI) for load in loads]
            curve = {
                metrics.CPU_SECONDS: [round(total, 2) for total in accumulate(0.02 * load * STEP for load in loads)],
                metrics.RSS: own,
                metrics.WORKING_SET: [each + 20 * MI for each in own],
                metrics.USAGE: [each + 50 * MI for each in own],
                metrics.CACHE: [50 * MI] * len(own),
            }
            self._curves.append({metric: json.dumps(values) for metric, values in curve.items()})

    def series(self, number: int, daemon_sets: int) -> Iterator[str]:
        node = f"node-{number}"
        for resource, amount in {"cpu": 16, "memory": 64 * GI}.items():
            yield self._series(metrics.ALLOCATABLE, amount, node=node, resource=resource)
        for daemon in range(daemon_sets):
            priority, requests, limits = SHAPES[daemon % len(SHAPES)]
            pod = {"namespace": "daemons", "pod": f"daemon-{daemon}-{number:05}"}
            yield self._series(metrics.OWNER, 1, owner_kind="DaemonSet", owner_name=f"daemon-{daemon}", **pod)
            yield self._series(metrics.POD, 1, node=node, priority_class=priority, **pod)
            yield self._series(metrics.CONTAINER, 1, container="main", **pod)
            yield self._series(metrics.RESTARTS, 0, container="main", **pod)
            for qos in QoS:
                is_its_own = qos == (QoS.BURSTABLE if requests else QoS.BEST_EFFORT)
                yield self._series(metrics.QOS_CLASS, int(is_its_own), qos_class=qos, **pod)
            for metric, amounts in {metrics.REQUESTS: requests, metrics.LIMITS: limits}.items():
                for resource, amount in amounts.items():
                    yield self._series(metric, amount, container="main", resource=resource, **pod)
            for metric, values in self._curves[(number * daemon_sets + daemon) % CURVES].items():
                yield self._series(metric, values, container="main", **pod)

    def _series(self, metric: str, values: str | float, **labels: str) -> str:
        values = values if isinstance(values, str) else f"[{','.join([str(values)] * self._count)}]"
        return f'{{"metric":{json.dumps(labels | {"__name__": metric})},"values":{values},"timestamps":{self._times}}}'


if __name__ == "__main__":
    sys.exit(main())
