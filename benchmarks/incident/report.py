"""The incident benchmark's output: Markdown tables, and the files that are kept of each seed."""

import csv
from itertools import pairwise
from math import inf

import msgspec

from benchmarks.incident.count import Cause, Counts, Traffic
from benchmarks.incident.course import Reading
from benchmarks.incident.script import KINDS, SIDES
from benchmarks.incident.targets import daemon_kills

COUNTS_FILE = "counts.json"


def _harms(tally, *causes, where=lambda harm: True):
    return sum(harm.cause in causes and where(harm) for harm in tally.harms)


def _restarts(cause):
    return lambda tally: _harms(tally, cause)


def _applications(*causes):
    return lambda tally: _harms(tally, *causes, where=lambda harm: harm.is_application)


ROWS = {
    "Requests": lambda tally: tally.requests,
    "Failed requests": lambda tally: tally.failed_requests,
    "Log lines": lambda tally: tally.lines,
    "Lost log lines": lambda tally: tally.lost_lines,
    **{f"Restarts: {cause}": _restarts(cause) for cause in Cause if cause != Cause.EVICTION},
    "Applications killed": _applications(Cause.NODE_MEMORY),
    "Applications evicted": _applications(Cause.EVICTION),
    "Daemons killed or evicted": daemon_kills,
    "Harms to bystanders": lambda tally: _harms(tally, *Cause, where=lambda harm: harm.is_bystander),
    "Daemon downtime, s": lambda tally: tally.downtime,
    "Applications placed, MiB": lambda tally: tally.placed,
    "Unrequested when quiet, MiB": lambda tally: tally.unrequested,
    "Daemons' use when quiet, MiB": lambda tally: sum(tally.quiet_use.values()),
    "Daemons' requests when quiet, MiB": lambda tally: sum(tally.quiet_requests.values()),
    "Daemons' requests at the end, MiB": lambda tally: sum(tally.last_requests.values()),
    "Resizes": lambda tally: tally.resizes,
    "The agent's API writes": lambda tally: sum(tally.writes.values()),
}


def seed_table(counts):
    rows = [(name, *(f"{figure(tally):,.0f}" for tally in counts.tallies.values())) for name, figure in ROWS.items()]
    for resource in sorted({resource for tally in counts.tallies.values() for resource in tally.writes}):
        rows.append((f"Of those: {resource}", *(tally.writes.get(resource, 0) for tally in counts.tallies.values())))
    overview = f"Seed {counts.seed}. {counts.story}\n\n{table(('', *counts.tallies), rows)}"
    return "\n\n".join((overview, *course_tables(counts)))


def verdict_table(verdicts):
    rows = [(each.target, each.measured, "met" if each.met else "**missed**") for each in verdicts]
    return table(("Target", "Measured", "Result"), rows)


def course_tables(counts):
    """A row for each daemon on each node with daemonfit, and a column for each phase."""
    memory, cpu, phases = [], [], []
    for kind in KINDS:
        ours, twin = (counts.tallies[kind.node(side)].courses for side in SIDES)
        for daemon, course in ours.items():
            template = course.template
            phases = ["Quiet", *(f"Incident {n}" for n in range(1, len(course.phases) - 1)), "End"]
            above = f"{course.seconds_above:.0f}" + (f" ({twin[daemon].seconds_above:.0f})" if daemon in twin else "")
            cells = (_memory_cell(each, template) if each else "down" for each in course.phases)
            memory.append((daemon, kind.name, _size(template, None), *cells, above))
            cells = (f"{each.cpu:.0f}/{each.cpu_request:.0f}" if each else "down" for each in course.phases)
            cpu.append((daemon, kind.name, f"{template.cpu_request:.0f}", *cells, course.resizes))
    if memory:
        yield "Memory in MiB: each phase's highest working set/request, and (limit) where that is not the template's."
        yield table(("Daemon", "Node", "Template", *phases, "Seconds above request (twin)"), sorted(memory))
        yield "CPU in millicores: each phase's mean use/highest request."
        yield table(("Daemon", "Node", "Template", *phases, "Resizes of CPU or memory"), sorted(cpu))


def _memory_cell(figures, template):
    return f"{figures.working_set:.0f}/{_size(figures, template.limit)}"


def _size(figures, usual_limit):
    return f"{figures.request:.0f}" + (f" ({figures.limit or inf:.0f})" if figures.limit != usual_limit else "")


def timeline(recording, counts):
    """The script's steps, and what followed on each node."""
    rows = [(time - recording.began, "all", step) for time, step in recording.steps]
    for node, tally in counts.tallies.items():
        for harm in tally.harms:
            rows.append((harm.second, node, f"{harm.workload}{', a bystander' * harm.is_bystander}: {harm.cause}"))
        for before, after in pairwise(recording.traffic[node]):
            if failed := after.failed_requests - before.failed_requests:
                rows.append((after.time - recording.began, node, f"failed requests: {failed}"))
    for (node, daemon), spans in recording.outages.items():
        for since, until in spans:
            length = f"for {until - since:.0f} s" if until < inf else "to the end"
            rows.append((since - recording.began, node, f"{daemon} is down {length}"))
    rows.sort(key=lambda row: row[0])
    return table(("Second", "Node", "Event"), [(f"{second:.0f}", *rest) for second, *rest in rows])


def keep(folder, recording, counts, files):
    """Writes one seed's evidence, with those further files, whose texts are given by name."""
    tables = (seed_table(counts), timeline(recording, counts))
    write_files(folder, {COUNTS_FILE: as_json(counts), "timeline.md": "\n\n".join(tables) + "\n", **files})
    _write_series(folder / "daemons.csv", Reading._fields[1:], recording.readings, recording.began)
    traffic = [(each.time, node, *each[1:]) for node, series in recording.traffic.items() for each in series]
    _write_series(folder / "traffic.csv", ("node", *Traffic._fields[1:]), traffic, recording.began)


def kept_counts(folder, name=COUNTS_FILE, kind=Counts):
    """The counts of every seed that was kept anywhere below the folder."""
    return [msgspec.json.decode(path.read_bytes(), type=kind) for path in sorted(folder.rglob(name))]


def as_json(counts):
    return msgspec.json.format(msgspec.json.encode(counts)).decode()


def write_files(folder, texts):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text)


def table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _write_series(path, columns, rows, began):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("second", *columns))
        for time, *cells in rows:
            writer.writerow(f"{cell:.1f}" if isinstance(cell, float) else cell for cell in (time - began, *cells))
