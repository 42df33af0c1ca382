"""The report as CSV: a row for each DaemonSet and instance type, and one for daemonfit's own requests."""

import csv
from typing import IO
from unicodedata import normalize

from agent.cli.failures import one_line
from agent.fleet.savings.document import Report
from agent.fleet.savings.tally import MEANS, ROOMS
from agent.model.quantity import CPU, MEMORY

UNITS = {CPU: "cpu_millicores", MEMORY: "memory_bytes"}
COUNTS = ("pods", "measured_pods", "pending_pods", "rescues", "kills")
HEADER = (
    *("namespace", "daemon_set", "instance_type", "policy", *COUNTS),
    *(f"{name}_{unit}" for unit in UNITS.values() for name in (*MEANS, *ROOMS)),
    "holds",
)
OWN_ROW = "(daemonfit's own requests)"
FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(report: Report, out: IO[str]) -> None:
    """Summing a column of freed, less that of added, gives the net room."""
    # Quoted, because some spreadsheets also split on semicolons.
    writer = csv.DictWriter(out, HEADER, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for part in report.daemon_sets:
        for instance_type, figures in part.instance_types.items():
            texts = {
                "namespace": part.namespace,
                "daemon_set": part.name,
                "instance_type": instance_type,
                "policy": part.policy or "",
                "holds": " ".join(f"{reason}:{pods}" for reason, pods in figures.holds.items()),
            }
            writer.writerow(
                {column: _as_text(text) for column, text in texts.items()}
                | {name: getattr(figures, name) for name in COUNTS}
                | {f"{name}_{unit}": getattr(figures, name)[r] for r, unit in UNITS.items() for name in MEANS + ROOMS}
            )
    cost = report.own_cost
    writer.writerow(
        {"daemon_set": OWN_ROW, "pods": cost.agents + cost.coordinators}
        | {f"{name}_{unit}": cost.requests[r] for r, unit in UNITS.items() for name in ("added", "would_add")}
    )


def _as_text(cell: str) -> str:
    cell = one_line(cell).strip()
    return f"'{cell}" if normalize("NFKC", cell).startswith(FORMULA_STARTS) else cell
