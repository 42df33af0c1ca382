"""Does an incident on a full node hurt a bystander? Real daemons under load, beside twins without daemonfit.

Exits with 1 if a target is missed, and with 2 if a seed could not be played.
"""

import argparse
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.incident import report
from benchmarks.incident.count import count
from benchmarks.incident.play import NODE_SPECS, play
from benchmarks.incident.script import write_script
from benchmarks.incident.targets import verdicts
from tests.testbed import Cluster


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5], help="(%(default)s)")
    parser.add_argument("--jobs", type=int, default=1, help="seeds at a time; each takes 10 GiB (%(default)s)")
    parser.add_argument("--short", action="store_true", help="only each seed's incident of several troubles, as in CI")
    parser.add_argument(
        "--upkeep", action="store_true", help="add an agent's restart, a rollout and a birth without the coordinator"
    )
    version = parser.add_mutually_exclusive_group()
    version.add_argument("--release", action="store_true", help="run the latest release, not this checkout")
    version.add_argument("--reserve-percent", type=int, metavar="N", help="every policy's reservePercent")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep each seed's counts and evidence in DIR/seed-N")
    parser.add_argument("--sum", type=Path, nargs="+", metavar="DIR", help="play nothing, and judge what --logs kept")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not 0 <= (args.reserve_percent or 0) <= 100:
        parser.error("--reserve-percent must be from 0 to 100")
    for folder in args.sum or ():
        if not report.kept_counts(folder):
            parser.error(f"there is no {report.COUNTS_FILE} below {folder}")
    return args


def one_seed(seed, args):
    """Returns its counts, or None if it could not be played."""
    began = time.monotonic()
    script = write_script(seed, short=args.short, upkeep=args.upkeep)
    try:
        with Cluster(NODE_SPECS) as cluster:
            recording, files = play(cluster, script, release=args.release, reserve_percent=args.reserve_percent)
    except Exception:
        print(f"seed {seed} could not be played:", traceback.format_exc(), file=sys.stderr)
        return None
    counts = count(recording)
    if args.logs:
        report.keep(args.logs / f"seed-{seed}", recording, counts, files)
    print(f"seed {seed} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return counts


def main():
    args = parse_arguments()
    if args.sum:
        runs = [counts for folder in args.sum for counts in report.kept_counts(folder)]
    else:
        with ThreadPoolExecutor(args.jobs) as pool:
            runs = list(pool.map(lambda seed: one_seed(seed, args), dict.fromkeys(args.seeds)))
    played = [counts for counts in runs if counts]
    found = verdicts(played) if played else []
    print(*map(report.seed_table, played), report.verdict_table(found), sep="\n\n")
    return 2 if len(played) < len(runs) else int(not all(verdict.met for verdict in found))


if __name__ == "__main__":
    sys.exit(main())
