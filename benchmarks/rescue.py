"""How fast a climb the agent rescues, on a real node with its default settings.

A container with a 128Mi limit climbs to 600 MiB, beside the same pod without a policy.
"""

import argparse
import sys
import time

from benchmarks.commands import judged
from tests.cluster.kit import Daemonfit, Namespace, container, daemon_set, policy, restarts
from tests.testbed import IMAGE, Cluster, NodeSpec, wait_for

NODE = "node"
TOP_MEBIBYTES = 600
TARGET_RATE = 50

CLIMB = """
import os, sys, time
rate, top, at_start = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "start"
while not at_start and not os.path.exists("/tmp/go"):
    time.sleep(0.05)
held, began = [], time.monotonic()
for mebibyte in range(top):
    time.sleep(max(began + mebibyte / rate - time.monotonic(), 0))
    held.append(b"x" * 2**20)
print(round(top / (time.monotonic() - began)), flush=True)
time.sleep(3600)
"""


def one_run(space, name, rate, managed, at_start):
    """The rate in MiB/s that the container really reached, or None if it was killed."""
    main = container(requests={"cpu": "100m", "memory": "64Mi"}, limits={"memory": "128Mi"})
    arguments = (str(rate), str(TOP_MEBIBYTES), "start" if at_start else "signal")
    main |= {"image": IMAGE, "command": ["python3", "-c", CLIMB, *arguments]}
    # Each run has a DaemonSet of its own, so that the agent knows nothing of the climb beforehand.
    space.apply(*([policy(name, maxLimit={"memory": "2Gi"})] if managed else []), daemon_set([NODE], main, name=name))
    pod = space.pod(NODE, name, ready=not at_start, where=lambda pod: pod["status"]["phase"] == "Running")
    if not at_start:
        time.sleep(3)
        space.kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/go")

    def outcome():
        now = space.pod(NODE, name, ready=False)
        if restarts(now) or "terminated" in now["status"]["containerStatuses"][0]["state"]:
            return "killed"
        return str(space.cluster.api("GET", f"{space.path}/pods/{pod['metadata']['name']}/log")).strip()

    result = wait_for(outcome, 120, "the climb to end", 0.5)
    space.kubectl("delete", "--ignore-not-found", "--cascade=foreground", f"daemonset/{name}", f"sizingpolicy/{name}")
    return None if result == "killed" else int(result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help=f"at {TARGET_RATE} MiB/s (%(default)s)")
    parser.add_argument("--other-runs", type=int, default=5, help="of every other row (%(default)s)")
    parser.add_argument("--rates", type=int, nargs="*", default=[100, 200, 400, 600, 800], help="MiB/s")
    args = parser.parse_args()
    rows = [(TARGET_RATE, False, False, args.other_runs), (TARGET_RATE, True, False, args.runs)]
    rows += [(TARGET_RATE, True, True, args.runs), *((rate, True, False, args.other_runs) for rate in args.rates)]

    killed = 0
    with Cluster([NodeSpec(NODE, 8)]) as cluster:
        daemonfit = Daemonfit(cluster)
        daemonfit.install(agent_args=())
        space = Namespace(cluster, "default")
        print("| Climb | Starts | daemonfit | Survived | Rate reached |\n|---|---|---|---|---|")
        for row, (rate, managed, at_start, runs) in enumerate(rows):
            results = [one_run(space, f"climb-{row}-{run}", rate, managed, at_start) for run in range(runs)]
            reached = [result for result in results if result]
            killed += runs - len(reached) if managed and rate == TARGET_RATE else 0
            cells = (
                f"{rate} MiB/s",
                "with the container" if at_start else "from rest",
                "yes" if managed else "no",
                f"{len(reached)} of {runs}",
                f"{min(reached)} to {max(reached)} MiB/s" if reached else "-",
            )
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(not judged({f"Every climb at {TARGET_RATE} MiB/s is rescued": not killed}))


if __name__ == "__main__":
    sys.exit(main())
