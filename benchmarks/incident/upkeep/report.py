"""The upkeep's output: Markdown tables, and the files that are kept of each seed."""

from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise

from benchmarks.incident import report
from benchmarks.incident.upkeep.count import LATECOMER, Counts
from benchmarks.incident.upkeep.script import describe
from benchmarks.incident.upkeep.targets import length

COUNTS_FILE = "upkeep.json"
COLUMNS = ("Step", "Net", "Node", "Pending", "Template", "Held", "Born with", "With daemonfit", "Twin")


def seed_table(counts):
    rows = [
        (
            describe(race.step),
            "on" if race.step.net else "off",
            race.kind,
            f"{race.step.crowds[race.kind].pending}: {race.layout.replicas} of {race.layout.request}",
            *("" if amount is None else f"{amount:.0f}" for amount in (race.twin.held, race.ours.held, race.ours.born)),
            *(_felt(race.step, outcome) for outcome in (race.ours, race.twin)),
        )
        for race in counts.races
    ]
    legend = "Memory is in MiB. The last two columns have the time down, and what became of applications."
    return f"Seed {counts.seed}. {legend}\n\n{report.table(COLUMNS, rows)}"


def _felt(step, outcome):
    down = (f"{'' if name == step.daemon else f'{name} '}{length(each)}" for name, each in outcome.absences.items())
    placed = [f"{number} placed"] if (number := outcome.kept.count(LATECOMER)) else []
    preempted = (f"**{name} preempted** ({number})" for name, number in Counter(outcome.preempted).items())
    return ", ".join([*down, *placed, *preempted])


def timeline(takes):
    """Every change to a pod during a step, by the clock of daemonfit's logs."""
    rows = []
    for take in takes:
        rows.append((take.looks[0].time, "all", f"**{describe(take.step)}**"))
        for before, after in pairwise(take.looks):
            names = {pod.name for pod in after.pods}
            rows += [(after.time, pod.node, f"{pod.name} is gone") for pod in before.pods if pod.name not in names]
            rows += [(after.time, pod.node, _state(pod)) for pod in after.pods if pod not in before.pods]
    stamped = [(f"{datetime.fromtimestamp(time, UTC):%H:%M:%S.%f}"[:-5], *rest) for time, *rest in rows]
    return report.table(("Time", "Node", "Event"), stamped)


def _state(pod):
    state = "ending" if pod.ending else "Ready" if pod.ready else "unschedulable" if pod.stuck else "starting"
    return f"{pod.name} is {state}, with {pod.request:.0f}Mi"


def keep(folder, takes, counts, files):
    story = f"{seed_table(counts)}\n\n{timeline(takes)}\n"
    report.write_files(folder, {COUNTS_FILE: report.as_json(counts), "upkeep.md": story, **files})


def kept_counts(folder):
    return report.kept_counts(folder, COUNTS_FILE, Counts)
