"""Simulates what Karpenter and Cluster Autoscaler buy beside daemonfit, naive resizing and no resizing.

    python -m benchmarks.autoscalers [--hours 12] [--seeds 3]

The agent's step, births, the choice of samples and learning are daemonfit's own code. The autoscalers and the
scheduler are models. The exit status is 1 if a node was bought too small while a coordinator ran.
"""

import argparse
import sys
from functools import partial

from agent.model.policy import Autoscaler
from benchmarks import autoscalers_world as sim
from benchmarks.autoscalers_resizers import Daemonfit, Naive
from benchmarks.autoscalers_world import HOUR, TEMPLATE, TICK, Resizer, Tally, World

AUTOSCALERS = {
    "Karpenter": (sim.Karpenter, Autoscaler.KARPENTER),
    "Cluster Autoscaler, nodes in name order": (sim.ClusterAutoscaler, Autoscaler.CLUSTER_AUTOSCALER),
    "Cluster Autoscaler, nodes in any order": (sim.UnorderedClusterAutoscaler, Autoscaler.CLUSTER_AUTOSCALER),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hours", type=float, default=12)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if args.hours < 1 or args.seeds < 1:
        parser.error("--hours and --seeds must be at least 1")
    print(f"Simulated: {args.seeds} seeds of {args.hours:g} hours, one DaemonSet with a template of {TEMPLATE}Mi.")
    missed = False
    for title, (model, autoscaler) in AUTOSCALERS.items():
        methods = {
            "no resizing": Resizer,
            "naive resizing": Naive,
            "daemonfit": partial(Daemonfit, autoscaler),
            "daemonfit, learned reference": partial(Daemonfit, autoscaler, learned=True),
            "daemonfit, outages": partial(Daemonfit, autoscaler, outages=True),
            "daemonfit, learned reference, outages": partial(Daemonfit, autoscaler, learned=True, outages=True),
        }
        print(f"\n{title:40} bought  too small  consolidated  useless  no room  planned  requested  GiB-hours")
        for name, method in methods.items():
            tally = Tally()
            for seed in range(1, args.seeds + 1):
                World(seed, model, method(), tally).run(args.hours)
            missed |= name.startswith("daemonfit") and not name.endswith("outages") and tally.too_small > 0
            print(
                f"  {name:38} {tally.bought:6} {tally.too_small:10} {tally.consolidations:13} {tally.useless:8}"
                f" {tally.short_ticks / tally.daemon_ticks:8.1%}"
                f" {tally.planned_overhead / tally.bought:6.0f}Mi {tally.requested / tally.daemon_ticks:8.0f}Mi"
                f" {tally.capacity * TICK / HOUR / 1024:10.0f}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
