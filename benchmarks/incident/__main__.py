"""Does an incident on a full node hurt a bystander? Real daemons under load, beside twins without daemonfit.

With --upkeep: does a rollout on a full node lose a daemon, or preempt an application?

Exits with 1 if a target is missed, and with 2 if a seed could not be played.
"""

import argparse
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.incident import report
from benchmarks.incident.count import count
from benchmarks.incident.play import NODE_SPECS, play
from benchmarks.incident.script import HOLD_SECONDS, write_script
from benchmarks.incident.targets import verdicts, verdicts_against
from benchmarks.incident.upkeep import count as upkeep_count
from benchmarks.incident.upkeep import play as upkeep_play
from benchmarks.incident.upkeep import report as upkeep_report
from benchmarks.incident.upkeep import script as upkeep_script
from benchmarks.incident.upkeep import targets as upkeep_targets
from tests.testbed import Cluster


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5], help="(%(default)s)")
    parser.add_argument("--jobs", type=int, default=1, help="seeds at a time; incidents take 10 GiB each (%(default)s)")
    script = parser.add_mutually_exclusive_group()
    script.add_argument("--short", action="store_true", help="only each seed's incident of several troubles, as in CI")
    script.add_argument("--upkeep", action="store_true", help="no incidents: rollouts, a quota, an upgrade and outages")
    version = parser.add_mutually_exclusive_group()
    version.add_argument("--release", action="store_true", help="run the latest release, not this checkout")
    version.add_argument("--reserve-percent", type=int, metavar="N", help="every policy's reservePercent")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep each seed's counts and evidence in DIR/seed-N")
    parser.add_argument("--sum", type=Path, nargs="+", metavar="DIR", help="play nothing, and judge what --logs kept")
    parser.add_argument("--against", type=Path, metavar="DIR", help="compare resizes with what --logs kept there")
    parser.add_argument(
        "--hold",
        type=int,
        default=HOLD_SECONDS,
        metavar="SECONDS",
        help="keep the incident of several troubles at its peak for this long, to try the commands (%(default)s)",
    )
    args = parser.parse_args()
    if args.hold < HOLD_SECONDS:
        parser.error(f"--hold must be at least {HOLD_SECONDS}")
    if args.upkeep and (args.against or args.hold != HOLD_SECONDS):
        parser.error("--against and --hold are for incidents, and --upkeep has none")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not 0 <= (args.reserve_percent or 0) <= 100:
        parser.error("--reserve-percent must be from 0 to 100")
    for folder in args.sum or ():
        if not any(kept_counts(folder)):
            parser.error(f"there is no {report.COUNTS_FILE} or {upkeep_report.COUNTS_FILE} below {folder}")
    if args.against:
        seeds = [counts.seed for counts in kept_counts(*args.sum)[0]] if args.sum else args.seeds
        if not any(counts.seed in seeds for counts in report.kept_counts(args.against)):
            parser.error(f"none of these seeds has a {report.COUNTS_FILE} below {args.against}")
    return args


def kept_counts(*folders):
    """Those of the incidents, and those of the upkeep."""
    return [[counts for folder in folders for counts in each.kept_counts(folder)] for each in (report, upkeep_report)]


def play_incidents(seed, folder, args):
    def progress(step):
        print(f"{time.strftime('%X')} seed {seed}: {step}", file=sys.stderr)

    script = replace(write_script(seed, short=args.short), hold_seconds=args.hold)
    with Cluster(NODE_SPECS) as cluster:
        progress(cluster.exports)
        recording, files = play(
            cluster, script, release=args.release, reserve_percent=args.reserve_percent, progress=progress
        )
    counts = count(recording)
    if folder:
        report.keep(folder, recording, counts, files)
    return counts


def play_upkeep(seed, folder, args):
    script = upkeep_script.write_script(seed, has_net=not args.release)
    with Cluster(upkeep_play.NODE_SPECS) as cluster:
        takes, files = upkeep_play.play(cluster, script, release=args.release, reserve_percent=args.reserve_percent)
    counts = upkeep_count.count(script, takes)
    if folder:
        upkeep_report.keep(folder, takes, counts, files)
    return counts


def one_seed(seed, args):
    """Returns its counts, or None if it could not be played."""
    began = time.monotonic()
    try:
        counts = (play_upkeep if args.upkeep else play_incidents)(seed, args.logs and args.logs / f"seed-{seed}", args)
    except Exception:
        print(f"seed {seed} could not be played:", traceback.format_exc(), file=sys.stderr)
        return None
    print(f"seed {seed} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return counts


def judge(incidents, upkeep, against=None):
    """Prints the tables, and says whether every target is met."""
    tables, found = [*map(report.seed_table, incidents), *map(upkeep_report.seed_table, upkeep)], []
    if incidents:
        found += verdicts(incidents)
        found += verdicts_against(incidents, report.kept_counts(against)) if against else []
    if upkeep:
        tables.append(report.table(("Figure", "Measured"), upkeep_targets.figures(upkeep).items()))
        found += upkeep_targets.verdicts(upkeep)
    print(*tables, report.verdict_table(found), sep="\n\n")
    return all(verdict.met for verdict in found)


def main():
    args = parse_arguments()
    if args.sum:
        return int(not judge(*kept_counts(*args.sum), args.against))
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = list(pool.map(lambda seed: one_seed(seed, args), dict.fromkeys(args.seeds)))
    played = [counts for counts in runs if counts]
    met = judge([], played) if args.upkeep else judge(played, [], args.against)
    return 2 if len(played) < len(runs) else int(not met)


if __name__ == "__main__":
    sys.exit(main())
