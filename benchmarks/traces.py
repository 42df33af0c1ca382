"""Scores daemonfit on a folder of traces, checks the VPA baseline, and measures the replay's speed and memory.

    python benchmarks/traces.py FOLDER [--rows 1000000]

FOLDER holds `*.csv.gz` traces and, optionally, `vpa-reference.csv`. The exit status is 1 if a target is missed.
"""

import argparse
import csv
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from agent.model.quantity import MI
from agent.replay.input.trace import Trace
from agent.replay.methods import vpa
from agent.replay.methods.sizer import DAY, HOUR, Requests
from agent.replay.output.wording import HEADINGS, LABELS, figures
from agent.replay.play import DEFAULT_BIRTH, ROOMY, Method, Nodes, Player, play
from agent.replay.score import Score
from agent.replay.summary import by_workload, cpu_resizes_per_day, scores_of

SYNTHETIC_INSTANCES = 200
REPLAY = """import sys
from agent.cli.main import main
assert main(["replay", sys.argv[1], "--quiet", "--json"]) == 0"""
READ_CSV = """import csv, sys
for row in csv.DictReader(open(sys.argv[1])):
    float(row["cpu_cores"]), int(row["memory_bytes"])"""
REPORT_PEAK = "\nopen(sys.argv[2], 'w').write(open('/proc/self/status').read())"

Scores = dict[Method, Score]
Reference = dict[tuple[float, str], Requests]


class Case(NamedTuple):
    title: str
    nodes: Nodes
    most_cpu_ratio: float
    most_memory_ratio: float
    most_cpu_resizes: int | None = None


CASES = (
    Case("Every increase is granted at once", ROOMY, 0.72, 0.85),
    Case("Tight nodes, with increases delayed by six hours", Nodes(tight=True, growth_delay=6 * HOUR), 0.95, 0.90, 3),
)
MOST_RESIZES = 24


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000, help="synthetic rows to time; 0 skips that")
    args = parser.parse_args()
    if not (paths := sorted(args.folder.glob("*.csv.gz"))):
        parser.error(f"{args.folder} has no *.csv.gz")

    references = read_references(args.folder / "vpa-reference.csv")
    met = [run_case(case, paths, references if case.nodes == ROOMY else {}) for case in CASES]
    if args.rows:
        print_cost(args.rows)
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
    print_halves(case, played)
    return all(met for _, met in checks)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def reserved_ratio(traces: dict[str, Scores], measure: str) -> float:
    return geometric_mean(
        getattr(each[Method.DAEMONFIT], measure) / getattr(each[Method.VPA_PER_WORKLOAD], measure)
        for each in traces.values()
    )


def targets(case: Case, traces: dict[str, Scores]) -> list[tuple[str, bool]]:
    cpu, memory = reserved_ratio(traces, "cpu_reserved"), reserved_ratio(traces, "memory_reserved")
    checks = [
        (f"CPU reserved: {cpu:.3f} of VPA's, at most {case.most_cpu_ratio}", cpu <= case.most_cpu_ratio),
        (f"Memory reserved: {memory:.3f} of VPA's, at most {case.most_memory_ratio}", memory <= case.most_memory_ratio),
    ]
    for name, each in traces.items():
        own, peer = each[Method.DAEMONFIT], each[Method.VPA_PER_WORKLOAD]
        for what, figure, most, form in (
            ("CPU shortfall", own.cpu_shortfall or 0, peer.cpu_shortfall or 0, ".2%"),
            ("memory shortfall", own.memory_shortfall, peer.memory_shortfall, "d"),
            ("resizes a day", own.resizes_per_day or 0, MOST_RESIZES, ".1f"),
        ):
            checks.append((f"{name}, {what}: {figure:{form}}, at most {most:{form}}", figure <= most))
    return checks


def print_halves(case: Case, played: dict[str, list[Player]]) -> None:
    """The same targets on every other workload: how much the result owes to the choice of workloads."""
    groups = {name: list(by_workload(players).values()) for name, players in played.items()}
    rows = []
    for first, label in enumerate(("Odd", "Even")):
        half = {
            name: scores_of([player for group in each[first::2] or each for player in group])
            for name, each in groups.items()
        }
        ratios = [f"{reserved_ratio(half, measure):.3f}" for measure in ("cpu_reserved", "memory_reserved")]
        rows.append([label, *ratios, "; ".join(text for text, met in targets(case, half)[2:] if not met) or "none"])
    print_table(["Workloads", "CPU against VPA", "Memory against VPA", "Other targets missed"], rows)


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
    recommenders = {instance.workload: vpa.Recommender() for instance in trace.instances}
    pods = [
        vpa.VpaSizer(DEFAULT_BIRTH, interval, recommenders[instance.workload])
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
    edge = target / (1 + vpa.MARGIN)
    return round(math.log(edge * (vpa.BUCKET_RATIO - 1) / vpa.FIRST_CPU_BUCKET + 1, vpa.BUCKET_RATIO))


def print_cost(rows: int) -> None:
    table = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "synthetic.csv")
        for count in (rows // 10, rows):
            write_synthetic(path, count)
            for label, program in (("Only parsing, with Python's csv", READ_CSV), ("daemonfit replay", REPLAY)):
                table.append([label, f"{count:,}", *measure(program, path)])
    print_table([f"{SYNTHETIC_INSTANCES} instances", "Rows", "Seconds", "CPU seconds", "Peak MiB"], table)


def write_synthetic(path: Path, rows: int) -> None:
    noise = random.Random(1)
    scales = [noise.lognormvariate(0, 1) for _ in range(SYNTHETIC_INSTANCES)]
    with path.open("w") as out:
        out.write("time,workload,node,cpu_cores,memory_bytes\n")
        for row in range(rows):
            step, number = divmod(row, SYNTHETIC_INSTANCES)
            load = scales[number] * (2 + math.sin(2 * math.pi * step * 300 / DAY)) * noise.lognormvariate(0, 0.15)
            memory = round((40 + 30 * load) * MI)
            out.write(f"{step * 300},daemon-{number % 10},node-{number // 10},{0.05 * load:.6f},{memory}\n")


def measure(program: str, trace: Path) -> list[str]:
    """The child reports its own peak: the kernel's count for it would include this process, from before the exec."""
    status, started = trace.with_name("status"), time.monotonic()
    arguments = [sys.executable, "-c", program + REPORT_PEAK, str(trace), str(status)]
    cpu_before = children_cpu_seconds()
    subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
    peak_kib = next(int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith("VmHWM"))
    return [f"{time.monotonic() - started:.1f}", f"{children_cpu_seconds() - cpu_before:.1f}", f"{peak_kib / 1024:.0f}"]


def children_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


if __name__ == "__main__":
    sys.exit(main())
