"""The overhead, for people."""

from rich.console import Console
from rich.text import Text

from agent.cli.overhead.survey import Basis, Overhead, Totals
from agent.cli.wording import plain_table
from agent.model.quantity import RESOURCES, Amounts, excess
from agent.model.wording import cpu_and_memory

_WORDS = {
    Basis.DRY_RUN: "dry run",
    Basis.DRY_RUN_AND_RULE: "dry run + rule",
    Basis.TEMPLATE: "template",
    Basis.TEMPLATE_AND_RULE: "template + rule",
    Basis.LIVE: "live",
    Basis.PEERS: "peers",
    Basis.RULE: "rule",
    Basis.BIRTH: "as born",
}


def print_overhead(out: Console, overhead: Overhead) -> None:
    allocatable, stages = overhead.allocatable, _stages(overhead.total)
    out.print(Text(f"Requests of daemons on {overhead.subject}, as CPU / memory", "bold"))
    out.print(f"Allocatable {cpu_and_memory(allocatable)}, {overhead.max_pods} pods\n")
    table = plain_table("DAEMON", "TEMPLATE", "BIRTH", "SETTLED", "FROM")
    for column in table.columns[1:4]:
        column.no_wrap = True
    for row in overhead.daemons:
        basis = f"{_WORDS[row.birth_basis]}; {_WORDS[row.settled_basis]}"
        table.add_row(f"{row.namespace}/{row.name}", *map(cpu_and_memory, _stages(row)), basis)
    table.add_row("Total", *map(cpu_and_memory, stages), style="bold")
    table.add_row("Share of the node", *(_shares(stage, allocatable) for stage in stages))
    table.add_row("Left for other pods", *(cpu_and_memory(excess(allocatable, stage)) for stage in stages))
    out.print(table)
    if overhead.absent:
        out.print(Text("\nNot on this node", "bold"))
        absent = plain_table("", "")
        for each in overhead.absent:
            absent.add_row(f"{each.namespace}/{each.name}", each.why)
        out.print(absent)
    if overhead.notes:
        out.print("", *(f"{note}." for note in overhead.notes), sep="\n")


def _stages(totals: Totals) -> tuple[Amounts, ...]:
    return totals.template, totals.birth, totals.settled


def _shares(amounts: Amounts, allocatable: Amounts) -> str:
    return " / ".join(f"{amounts[r] / allocatable[r]:.1%}" if allocatable.get(r) else "-" for r in RESOURCES)
