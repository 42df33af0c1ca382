"""Scores daemonfit on a folder of traces, and checks the VPA baseline.

    python -m benchmarks.traces FOLDER

FOLDER holds `*.csv.gz` traces and, optionally, `vpa-reference.csv`. The exit status is 1 if a target is missed.
"""

import argparse
import csv
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from agent.model.quantity import HOUR
from agent.replay.input.trace import Trace
from agent.replay.methods import baselines
from agent.replay.methods.sizer import Requests
from agent.replay.output import HEADINGS, LABELS, by_workload, cpu_resizes_per_day, figures, scores_of
from agent.replay.play import DEFAULT_BIRTH, ROOMY, Method, Nodes, Player, play
from agent.replay.score import Score
from benchmarks.commands import print_table
from benchmarks.replay_speed import is_fast

Scores = dict[Method, Score]
Reference = dict[tuple[float, str], Requests]


class Case(NamedTuple):
    title: str
    nodes: Nodes
    most_cpu_ratio: float
    most_cpu_resizes: int | None = None


CASES = (
    Case("Every increase is granted at once", ROOMY, 0.72),
    Case("Tight nodes, with increases delayed by six hours", Nodes(tight=True, growth_delay=6 * HOUR), 0.95, 3),
)
MOST_RESIZES = 24


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=0, help="also time this many synthetic rows")
    args = parser.parse_args()
    if not (paths := sorted(args.folder.glob("*.csv.gz"))):
        parser.error(f"{args.folder} has no *.csv.gz")

    references = read_references(args.folder / "vpa-reference.csv")
    met = [run_case(case, paths, references if case.nodes == ROOMY else {}) for case in CASES]
    met += [is_fast(args.rows)] if args.rows else []
    return 0 if all(met) else 1


def run_case(case: Case, paths: Sequence[Path], references: dict[str, Reference]) -> bool:
    print(f"## {case.title}\n")
    played: dict[str, list[Player]] = {}
    checks: list[tuple[str, bool]] = []
    for path in paths:
        name = path.name.removesuffix(".csv.gz")
        print(f"replaying {name}", file=sys.stderr)
        with Trace() as trace, path.open("rb") as raw:
            trace.read(raw)
            played[name] = play(trace, nodes=case.nodes)
            if name in references:
                checks.append(check_vpa(name, trace, references[name]))

    whole = {name: scores_of(players) for name, players in played.items()}
    rows = [[name, LABELS[method], *figures(score)] for name in whole for method, score in whole[name].items()]
    print_table(["Trace", "Method", *HEADINGS], rows)
    checks = [*targets(case, whole), *checks]
    for name, players in played.items() if case.most_cpu_resizes else ():
        resizes, most = cpu_resizes_per_day(players) or 0, case.most_cpu_resizes
        checks.append((f"{name}, CPU resizes a day: {resizes:.1f}, at most {most}", resizes <= most))
    print_table(["Target", "Result"], [[text, "met" if met else "MISSED"] for text, met in checks])
    print(f"Memory reserved: {reserved_ratio(whole, 'memory_reserved'):.3f} of VPA's.\n")
    return halves_hold(played) and all(met for _, met in checks)


def reserved_ratio(traces: dict[str, Scores], measure: str) -> float:
    return geometric_mean(
        getattr(each[Method.DAEMONFIT], measure) / getattr(each[Method.VPA_PER_WORKLOAD], measure)
        for each in traces.values()
    )


def targets(case: Case, traces: dict[str, Scores]) -> list[tuple[str, bool]]:
    cpu = reserved_ratio(traces, "cpu_reserved")
    checks = [(f"CPU reserved: {cpu:.3f} of VPA's, at most {case.most_cpu_ratio}", cpu <= case.most_cpu_ratio)]
    for name, each in traces.items():
        own, peer = each[Method.DAEMONFIT], each[Method.VPA_PER_WORKLOAD]
        for what, figure, most, form in (
            ("CPU shortfall", own.cpu_shortfall or 0, peer.cpu_shortfall or 0, ".2%"),
            ("memory reserved", own.memory_reserved or 0, peer.memory_reserved or 0, ".2f"),
            ("memory shortfall", own.memory_shortfall, peer.memory_shortfall, "d"),
            ("resizes a day", own.resizes_per_day or 0, MOST_RESIZES, ".1f"),
        ):
            checks.append((f"{name}, {what}: {figure:{form}}, at most {most:{form}}", figure <= most))
    return checks


def halves_hold(played: dict[str, list[Player]]) -> bool:
    """Scores every other workload apart, which shows how much the result owes to the choice of workloads."""
    halves = {}
    for name, players in played.items():
        groups = list(by_workload(players).values())
        for first, label in enumerate(("odd", "even")[: len(groups)]):
            halves[f"{name}, {label}"] = scores_of([player for group in groups[first::2] for player in group])
    return memory_holds("Workloads", halves)


def memory_holds(heading: str, scored: dict[str, Scores]) -> bool:
    """Prints each case beside VPA. The target is no more shortfall of memory, for less of it."""
    rows, all_met = [], True
    for name, each in scored.items():
        own, peer = each[Method.DAEMONFIT], each[Method.VPA_PER_WORKLOAD]
        cpu, memory = (reserved_ratio({name: each}, measure) for measure in ("cpu_reserved", "memory_reserved"))
        checks = {"memory": memory < 1, "shortfall": own.memory_shortfall <= peer.memory_shortfall}
        missed = " and ".join(what for what, met in checks.items() if not met)
        all_met &= not missed
        of_cpu = [f"{cpu:.3f}", f"{own.cpu_shortfall or 0:.2%}", f"{peer.cpu_shortfall or 0:.2%}"]
        of_memory = [f"{memory:.3f}", str(own.memory_shortfall), str(peer.memory_shortfall)]
        rows.append([name, *of_cpu, *of_memory, f"MISSED: {missed}" if missed else "met"])
    print_table(
        [heading, "CPU against VPA", "Shortfall", "VPA", "Memory against VPA", "Shortfall", "VPA", "Memory"], rows
    )
    return all_met


def read_references(path: Path) -> dict[str, Reference]:
    references: dict[str, Reference] = defaultdict(dict)
    if not path.exists():
        print(f"there is no {path}, so the VPA baseline is not checked", file=sys.stderr)
        return references
    for row in csv.DictReader(path.read_text().splitlines()):
        target = Requests(int(row["target_millicores"]), int(row["target_bytes"]))
        references[row["file"]][float(row["time"]), row["workload"]] = target
    return references


def check_vpa(name: str, trace: Trace, reference: Reference) -> tuple[str, bool]:
    """Compares the model's targets with those that the real recommender gave."""
    recommenders = {instance.workload: baselines.Recommender() for instance in trace.instances}
    pods = [
        baselines.VpaSizer(DEFAULT_BIRTH, interval, recommenders[instance.workload])
        for instance, interval in zip(trace.instances, trace.intervals, strict=True)
    ]
    pending = sorted(reference, reverse=True)
    pairs: list[tuple[Requests, Requests]] = []

    def compare_until(now: float) -> None:
        while pending and pending[-1][0] <= now:
            when, workload = key = pending.pop()
            advice = recommenders[workload].recommendation(when)
            pairs.append((advice.target if advice else Requests(0, 0), reference[key]))

    for now, number, _, millicores, memory_bytes in trace:
        compare_until(now)
        pods[number].step(now, millicores, memory_bytes)
    compare_until(math.inf)

    memory = sum(own.memory_bytes == real.memory_bytes for own, real in pairs)
    apart = [abs(cpu_bucket(own.millicores) - cpu_bucket(real.millicores)) for own, real in pairs]
    text = (
        f"{name}, VPA model against the real one's {len(pairs)} targets: memory equal in {memory}, "
        f"CPU in the same bucket in {apart.count(0)} and in the next in {apart.count(1)}"
    )
    return text, memory == len(pairs) and max(apart) <= 1


def cpu_bucket(target: float) -> int:
    edge = target / (1 + baselines.MARGIN)
    return round(math.log(edge * (baselines.BUCKET_RATIO - 1) / baselines.FIRST_CPU_BUCKET + 1, baselines.BUCKET_RATIO))


if __name__ == "__main__":
    sys.exit(main())
