"""What one run of the command line costs, with its worker processes, and a table to print that in."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from agent.model.quantity import MI
from tests.testbed.sandbox import PROJECT

MAIN = "import sys; from agent.cli.main import main; sys.exit(main(sys.argv[1:]))"
POLL_SECONDS = 0.5


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """Resident, summed over its processes, so that the pages that they share count several times."""

    HEADINGS = ("Seconds", "CPU seconds", "Peak MiB")

    def figures(self) -> list[str]:
        return [f"{self.seconds:.1f}", f"{self.cpu_seconds:.1f}", f"{self.peak_bytes / MI:.0f}"]


def run_daemonfit(arguments: Sequence[str], source: Path = PROJECT, worst_status: int = 0) -> tuple[Cost, bytes]:
    """Runs the code in `source`. Also returns its standard output."""
    started, cpu_before, peak = time.monotonic(), children_cpu_seconds(), 0
    with tempfile.TemporaryFile() as out:
        with subprocess.Popen([sys.executable, "-c", MAIN, *arguments], cwd=source, stdout=out) as process:
            parent = psutil.Process(process.pid)
            while process.returncode is None:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(each.memory_info().rss for each in (parent, *parent.children())))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
        if not 0 <= process.returncode <= worst_status:
            sys.exit(f"daemonfit {arguments[0]} ended with status {process.returncode}")
        out.seek(0)
        return Cost(time.monotonic() - started, children_cpu_seconds() - cpu_before, peak), out.read()


def children_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def judged(targets: Mapping[str, bool]) -> bool:
    """Prints whether each target is met, and says whether all are."""
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    print(flush=True)
    return all(targets.values())
