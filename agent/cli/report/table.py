"""The report for a terminal of 100 columns."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from agent.cli.failures import one_line
from agent.cli.kubectl import console
from agent.cli.report import wording
from agent.fleet.savings.document import DaemonSetPart, Report
from agent.fleet.wording import long_count

TYPES_SHOWN = 6
WIDTH = 100
INDENT = "  "


def print_table(report: Report, wide: bool) -> None:
    out = console()
    _say(out, f"{wording.title(report)}: {wording.scope(report)}")
    for part in report.daemon_sets:
        out.print()
        name = Text(one_line(f"{part.namespace}/{part.name}"), style="bold")
        out.print(name, f"({one_line(wording.governance(report, part))})", soft_wrap=True)
        _print_daemon_set(out, part, len(part.instance_types) if wide else TYPES_SHOWN)
    out.print()
    out.print(Text("Room across the fleet", style="bold"))
    rows = [
        [f"{name}, {label}", *cells]
        for resource, name in wording.SHOWN.items()
        for label, cells in wording.room_rows(report, resource)
    ]
    _print_rows(out, wording.ROOM_HEADINGS, rows)
    out.print()
    for line in (wording.own_cost(report), *report.notes, wording.LEGEND):
        _say(out, line)


def _print_daemon_set(out: Console, part: DaemonSetPart, most: int) -> None:
    types = list(part.instance_types.items())
    shown = types[:most] if len(types) > 1 or types[0][0] else []
    rows = []
    for resource, name in wording.SHOWN.items():
        rows.append([name, *wording.cells(part.total, resource)])
        rows += [
            [INDENT + (one_line(kind) or wording.NO_INSTANCE_TYPE), *wording.cells(figures, resource)]
            for kind, figures in shown
        ]
    _print_rows(out, wording.HEADINGS, rows)
    if len(types) > most:
        _say(out, f"-o wide shows {long_count(len(types) - most, 'more instance type')}.", INDENT)
    _say(out, wording.events(part.total), INDENT)
    for finding in part.findings:
        _say(out, finding.message, INDENT + "- ")
        if finding.policy_line:
            out.print(Text(3 * INDENT + finding.policy_line, style="cyan"), soft_wrap=True)


def _print_rows(out: Console, headings: Sequence[str], rows: Iterable[list[str]]) -> None:
    """Never cut or wrapped, so that a figure is always whole."""
    above, _, below = zip(*(heading.upper().rpartition(" ") for heading in ("", *headings)), strict=True)
    head = [above, below] if any(above) else [below]
    lines = [*head, *rows]
    first, *widths = (max(map(cell_len, column)) for column in zip(*lines, strict=True))
    gap = "  " if len(INDENT) + first + sum(widths) + 2 * len(widths) <= WIDTH else " "
    for number, (label, *cells) in enumerate(lines):
        padded = [label + " " * (first - cell_len(label)), *map(str.rjust, cells, widths)]
        out.print(Text((INDENT + gap.join(padded)).rstrip(), style="dim" if number < len(head) else ""), soft_wrap=True)


def _say(out: Console, text: str, lead: str = "") -> None:
    for number, line in enumerate(Text(one_line(text)).wrap(out, max(min(out.width, WIDTH) - len(lead), 20))):
        out.print((" " * len(lead) if number else lead) + line.plain.rstrip(), soft_wrap=True)
