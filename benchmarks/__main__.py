"""Runs the benchmarks of speed and cost, one after the other. The exit status is 1 if one misses a target or fails."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.commands import judged
from benchmarks.incident.report import kept_counts


def passes(module: str, *arguments: str) -> bool:
    return subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments]).returncode == 0


def writes_a_third() -> bool:
    """Plays one seed's incidents with the latest release and with this code. Only the agents' API writes are judged."""

    def writes(*version: str) -> int:
        with tempfile.TemporaryDirectory() as logs:
            passes("incident", "--seeds=2", f"--logs={logs}", *version)
            return sum(sum(each.writes.values()) for run in kept_counts(Path(logs)) for each in run.tallies.values())

    theirs, ours = writes("--release"), writes()
    return judged({f"At most a third of the release's API writes, {ours} against {theirs}": 0 < 3 * ours <= theirs})


BENCHMARKS = {
    "coordinator": partial(passes, "coordinator"),
    "agent": partial(passes, "agent_cost", "quiet"),
    "agent-cgroup-v2": partial(passes, "agent_cost", "quiet", "--cgroup-v2"),
    "rescue": partial(passes, "rescue", "--rates"),
    "estimate": partial(passes, "estimate_speed"),
    "replay": partial(passes, "replay_speed"),
    "api-writes": writes_a_third,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    names, met = parser.parse_args().names or BENCHMARKS, {}
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}")
    for name in names:
        print(f"## {name}\n", flush=True)
        met[name] = BENCHMARKS[name]()
    return int(not judged(met))


if __name__ == "__main__":
    sys.exit(main())
