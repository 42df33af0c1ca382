"""Chooses the shares of memory headroom by leaving one trace out at a time, and tries them on synthetic daemons.

    python -m benchmarks.headroom FOLDER

FOLDER holds at least two `*.csv.gz` traces. The exit status is 1 if the choice is not what daemonfit uses, or if a
synthetic fleet misses its target.
"""

import argparse
import math
import sys
from collections.abc import Collection, Iterable
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median_low

from agent.model.quantity import DAY
from agent.replay.input.trace import Trace
from agent.sizing.usage.demand import HEADROOM, HeadroomRule
from benchmarks.commands import print_table
from benchmarks.headroom_replay import Recording, Row
from benchmarks.headroom_synthetic import KINDS, synthetic_recording, synthetic_scores
from benchmarks.traces import memory_holds

FLAT = HeadroomRule(most_doubt_share=0, settled_share=0.1, most_tail_share=0, least=0)
"""The baseline: a tenth and the swing for noise, whatever the size, the age and the tail."""
SHARES = {
    "most_doubt_share": (0, 0.05, 0.1, 0.15, 0.2),
    "settled_share": (0.05, 0.075, 0.1),
    "most_tail_share": (0, 0.25, 0.5, 1),
}
GRID = [HeadroomRule(**dict(zip(SHARES, values, strict=True))) for values in product(*SHARES.values())]
PIECE_DAYS = 3
MOST_MEMORY = 0.85
"""Of VPA's, for what a node's own history calls for. The fleet's tail comes on top of that."""
HEADINGS = ["Memory against VPA", "Flat 10%", "Shortfall", "Flat 10%", "VPA"]


class Scored:
    """A trace as it is, and cut into pieces that each start without history, since few of its days are young."""

    def __init__(self, path: Path) -> None:
        print(f"replaying {path.name}", file=sys.stderr)
        with Trace() as trace, path.open("rb") as raw:
            trace.read(raw)
            rows = [Row(time - trace.start, number, cpu, memory) for time, number, _, cpu, memory in trace]
            workloads, intervals = [instance.workload for instance in trace.instances], trace.intervals
        # A piece's first day is not scored, so it overlaps with the piece before.
        starts = [day * DAY for day in range(0, math.ceil(rows[-1].time / DAY) - 1, PIECE_DAYS - 1)]
        pieces = (
            (row._replace(time=row.time - start) for row in rows if 0 <= row.time - start < PIECE_DAYS * DAY)
            for start in starts
        )
        self.whole, self.young = Recording([rows], workloads, intervals), Recording(pieces, workloads, intervals)


def memory(traces: Iterable[Scored], headroom: HeadroomRule) -> float:
    return geometric_mean(trace.whole.under(headroom).reserved / trace.whole.vpa.reserved for trace in traces)


def shortfall(traces: Iterable[Scored], headroom: HeadroomRule) -> float:
    """Every trace weighs the same, whatever its size. One is added since some have no shortfall."""
    return geometric_mean(
        each.under(headroom).short_days + 1 for trace in traces for each in (trace.whole, trace.young)
    )


def best(traces: Collection[Scored], most_growth: float) -> HeadroomRule:
    most = memory(traces, FLAT) * most_growth
    affordable = [each for each in GRID if memory(traces, each) <= most] or [FLAT]
    return min(affordable, key=lambda each: (shortfall(traces, each), memory(traces, each)))


def compared(recording: Recording, headroom: HeadroomRule) -> list[str]:
    outcomes = [recording.under(headroom), recording.under(FLAT), recording.vpa]
    ratios = [f"{each.reserved / recording.vpa.reserved:.3f}" for each in outcomes[:2]]
    return [*ratios, *(str(each.short_days) for each in outcomes)]


def rows_of(name: str, trace: Scored, headroom: HeadroomRule) -> list[list[str]]:
    return [[name, *compared(trace.whole, headroom)], [f"{name}, in pieces", *compared(trace.young, headroom)]]


def described(headroom: HeadroomRule) -> str:
    return ", ".join(f"{getattr(headroom, share) * 100:g}%" for share in SHARES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if len(paths := sorted(folder.glob("*.csv.gz"))) < 2:
        parser.error(f"{folder} has fewer than two *.csv.gz, so none can be left out")
    traces = {path.name.removesuffix(".csv.gz"): Scored(path) for path in paths}

    # Traces differ widely in what they save, so the budget is put as growth over the baseline.
    most_growth = MOST_MEMORY / memory(traces.values(), FLAT)
    winners = {name: best([traces[other] for other in traces if other != name], most_growth) for name in traces}
    print(f"## Held out: the best of {len(GRID)} on the other traces, for {most_growth - 1:.1%} more memory\n")
    rows = [[*row, described(winners[name])] for name in traces for row in rows_of(name, traces[name], winners[name])]
    print_table(["Trace", *HEADINGS, "Doubt, settled, tail"], rows)
    held_out = geometric_mean(memory([traces[name]], winners[name]) for name in traces)
    print(f"Together: {held_out:.3f} of VPA's memory.\n")

    choice = HeadroomRule(**{share: median_low(getattr(each, share) for each in winners.values()) for share in SHARES})
    reserved = memory(traces.values(), choice)
    print(f"## Their median, {described(choice)}: {reserved:.3f} of VPA's memory, at most {MOST_MEMORY}\n")
    print_table(["Trace", *HEADINGS], [row for name in traces for row in rows_of(name, traces[name], choice)])

    print("## Synthetic daemons, each alone, which had no part in the choice\n")
    print_table(["Kind", *HEADINGS], [[kind, *compared(synthetic_recording(kind), choice)] for kind in KINDS])
    print("## The same in the real replay, where they borrow their fleet's tail\n")
    fleets_hold = memory_holds("Kind", {kind: synthetic_scores(kind) for kind in KINDS})
    if choice != HEADROOM:
        print(f"daemonfit uses {described(HEADROOM)}", file=sys.stderr)
    return 0 if choice == HEADROOM and reserved <= MOST_MEMORY and fleets_hold else 1


if __name__ == "__main__":
    sys.exit(main())
