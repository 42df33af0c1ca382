"""Times `daemonfit replay` beside the first release, on the given traces or on a synthetic one.

    python -m benchmarks.replay_speed [TRACE...] [--rows 1000000] [--check TRACE...]

`--check` instead compares each trace's sizes with those of a full step on every row.
"""

import argparse
import compileall
import math
import random
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from agent.model.quantity import DAY, MI
from agent.replay.input.trace import Trace
from agent.replay.methods import daemonfit
from agent.replay.methods.sizer import Requests
from agent.replay.play import play
from agent.replay.processes import default_jobs
from benchmarks.commands import Cost, print_table, run_daemonfit
from tests.replay.traces import step_in_full
from tests.testbed.releases import FIRST, release_source
from tests.testbed.sandbox import PROJECT

TARGET = 4
SYNTHETIC_INSTANCES = 200


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", type=Path, nargs="*", metavar="TRACE")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--check", type=Path, nargs="+", metavar="TRACE")
    args = parser.parse_args()
    if args.check:
        met = [has_the_full_steps_sizes(path) for path in args.check]
    else:
        met = [is_fast_on(path.resolve(), path.name) for path in args.traces] or [is_fast(args.rows)]
    return 0 if all(met) else 1


def is_fast(rows: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write_synthetic(trace := Path(folder, "synthetic.csv"), rows)
        return is_fast_on(trace, f"{rows:,} rows of {SYNTHETIC_INSTANCES} instances")


def is_fast_on(trace: Path, title: str) -> bool:
    jobs, command = default_jobs(), ["replay", str(trace), "--quiet", "--json"]
    for source in PROJECT, (release := release_source(FIRST)):
        compileall.compile_dir(source / "agent", quiet=1)  # As pip does, or a short trace would time the compiler.
    before, _ = run_daemonfit(command, release)
    costs = {f"--jobs {each}": run_daemonfit([*command, "--jobs", str(each)])[0] for each in sorted({1, jobs})}
    table = [
        [name, *cost.figures(), f"{before.seconds / cost.seconds:.1f}"]
        for name, cost in ({f"Release {FIRST}": before} | costs).items()
    ]
    print_table([title, *Cost.HEADINGS, "Times as fast"], table)
    met = before.seconds >= TARGET * costs[f"--jobs {jobs}"].seconds
    print(f"At least {TARGET} times as fast: {'met' if met else 'MISSED'}")
    return met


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


def has_the_full_steps_sizes(path: Path) -> bool:
    fast: list[Requests] = []
    full: list[Requests] = []
    with Trace() as trace, path.open("rb") as raw:
        trace.read(raw)
        play(trace, on_size=lambda _, size: fast.append(size), jobs=default_jobs())
        with patch.object(daemonfit.DaemonfitSizer, "step", step_in_full):
            play(trace, on_size=lambda _, size: full.append(size))
    differing = sum(one != other for one, other in zip(fast, full, strict=True))
    print(f"{path.name}: {differing:,} of {len(full):,} sizes differ", flush=True)
    return not differing


if __name__ == "__main__":
    sys.exit(main())
