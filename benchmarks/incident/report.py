"""The incident benchmark's output: Markdown tables, and the files that are kept of each seed."""

import csv
from itertools import pairwise
from math import inf

import msgspec

from benchmarks.incident.count import Cause, Counts, Reading, Traffic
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
}


def seed_table(counts):
    rows = [(name, *(f"{figure(tally):,.0f}" for tally in counts.tallies.values())) for name, figure in ROWS.items()]
    return f"Seed {counts.seed}. {counts.story}\n\n{table(('', *counts.tallies), rows)}"


def verdict_table(verdicts):
    rows = [(each.target, each.measured, "met" if each.met else "**missed**") for each in verdicts]
    return table(("Target", "Measured", "Result"), rows)


def sizes_table(recording, counts):
    """Each daemon's memory when quiet, at its peak and at the end."""
    rows = []
    for node, tally in counts.tallies.items():
        for daemon in sorted(tally.quiet_use):
            own = [each for each in recording.readings if (each.node, each.daemon) == (node, daemon)]
            quiet = tally.quiet_use[daemon], tally.quiet_requests[daemon]
            peaks = max(each.held for each in own), max(each.limit for each in own)
            rows.append((node, daemon, *(f"{amount:.0f}" for amount in (*quiet, *peaks, tally.last_requests[daemon]))))
    return table(("Node", "Daemon", "Quiet use", "Quiet request", "Most held", "Highest limit", "Last request"), rows)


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
    tables = (seed_table(counts), timeline(recording, counts), sizes_table(recording, counts))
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
