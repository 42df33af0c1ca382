"""Simulates what Karpenter and Cluster Autoscaler buy, with and without daemonfit.

    python -m benchmarks.autoscalers [--hours 3] [--seeds 1] [--only Karpenter]

The agent's pass, births, the choice of samples and learning are daemonfit's own code. The autoscalers and the
scheduler are models. The exit status is 1 if a node was too small or spare while a coordinator ran.
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from functools import partial

from agent.model.policy import Autoscaler
from benchmarks.autoscalers_daemonfit import Daemonfit, Split
from benchmarks.autoscalers_fleet import POOLS, SMALL
from benchmarks.autoscalers_models import ClusterAutoscaler, Karpenter
from benchmarks.autoscalers_world import Resizer, Tally, World

MODELS: dict[Autoscaler, type[Karpenter | ClusterAutoscaler]] = {
    Autoscaler.KARPENTER: Karpenter,
    Autoscaler.CLUSTER_AUTOSCALER: ClusterAutoscaler,
}
MODES: dict[Autoscaler, dict[str, Callable[[], Resizer]]] = {
    Autoscaler.KARPENTER: {
        "default": partial(Daemonfit, Autoscaler.KARPENTER),
        "Learned": partial(Daemonfit, Autoscaler.KARPENTER, learned=True),
        "split": Split,
    },
    Autoscaler.CLUSTER_AUTOSCALER: {"default": partial(Daemonfit, Autoscaler.CLUSTER_AUTOSCALER)},
}
HEADINGS = (
    f"{'':18}{'':59}|   small nodes   |   whole fleet   |   with no coordinator\n"
    "{:18} bought too small spare consolidated useless no room    plan"
    "|  saving ceiling |  saving ceiling | bought too small spare"
)


def saving_and_ceiling(tally: Tally, without: Tally, pools: Iterable[str]) -> tuple[float, float]:
    """The ceiling is the saving if all the room that the daemons gave up were used, and no node were fuller."""
    cost, at_templates, before = (
        sum(each[pool] for pool in pools) for each in (tally.cost, tally.cost_at_templates, without.cost)
    )
    return 1 - cost / before, 1 - cost / at_templates


def row(name: str, tally: Tally, without: Tally) -> str:
    usual, outages = tally.attended, tally.outages
    savings = ("{:8.1%}{:8.1%} ".format(*saving_and_ceiling(tally, without, pools)) for pools in ([SMALL], POOLS))
    return (
        f"  {name:16}{usual.bought:7}{usual.too_small:10}{usual.spare:6}{usual.consolidations:13}{usual.useless:8}"
        f"{tally.short / tally.daemons:8.2%}{usual.most_planned:7.0%} |{'|'.join(savings)}"
        f"|{outages.bought:7}{outages.too_small:10}{outages.spare:6}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hours", type=int, default=3, help="to measure for, after two hours of learning")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", type=Autoscaler, choices=list(MODELS))
    args = parser.parse_args()
    if args.hours < 1 or args.seeds < 1:
        parser.error("--hours and --seeds must be at least 1")

    def simulate(autoscaler: Autoscaler, mode: Callable[[], Resizer]) -> Tally:
        tally = Tally()
        for seed in range(1, args.seeds + 1):
            World(seed, MODELS[autoscaler], mode(), tally, args.hours).run()
        return tally

    print(f"Simulated. Seeds: {args.seeds}. Hours measured in each: {args.hours}.")
    missed = False
    for autoscaler in [args.only] if args.only else MODELS:
        without = simulate(autoscaler, Resizer)
        print("", HEADINGS.format(autoscaler), row("no daemonfit", without, without), sep="\n")
        for name, mode in MODES[autoscaler].items():
            tally = simulate(autoscaler, mode)
            missed |= tally.attended.too_small + tally.attended.spare > 0
            print(row(name, tally, without), flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
