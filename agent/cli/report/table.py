"""The report for a terminal of 100 columns."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from agent.cli.failures import one_line
from agent.cli.kubectl import console
from agent.cli.report import answer, wording
from agent.cli.report.ranking import by_value
from agent.fleet.savings.document import Clusters, DaemonSetPart, Report
from agent.model.wording import count

TYPES_SHOWN = 6
WIDTH = 100
INDENT = "  "
HEADING_WIDTH = 10


def print_table(report: Report, wide: bool) -> None:
    out = console()
    _say(out, f"{wording.title(report)}: {wording.scope(report)}")
    _print_answer(out, answer.of_report(report))
    parts = by_value(report)
    if len(parts) > 1:
        ranked = [(f"{p.namespace}/{p.name}", wording.value_cells(report, p.net, p.net_per_month)) for p in parts]
        _print_section(out, "DaemonSets by the value of their room", wording.value_headings(report), ranked)
    if report.groups:
        _print_section(out, f"Room by {report.group_by}", *wording.group_rows(report))
    for part in parts:
        out.print()
        name = Text(one_line(f"{part.namespace}/{part.name}"), style="bold")
        out.print(name, f"({one_line(wording.governance(report, part))})", soft_wrap=True)
        _print_daemon_set(out, report, part, wide)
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


def print_summary(clusters: Clusters, wide: bool) -> None:
    out = console()
    _say(out, f"daemonfit report: {wording.clusters_scope(clusters)}")
    _print_answer(out, answer.of_clusters(clusters))
    _print_section(out, "Clusters", *wording.cluster_rows(clusters))
    out.print()
    for each in clusters.clusters:
        for remark in each.report.notes if each.report else [f"Not counted: {each.error}"]:
            _say(out, f"{each.context}: {remark}")
    for each in clusters.clusters if wide else ():
        if each.report:
            out.print(Text(f"\nContext {one_line(each.context)}", style="bold"), soft_wrap=True)
            print_table(each.report, wide)
    if not wide:
        _say(out, "-o wide adds each cluster's report.")


def _print_answer(out: Console, given: answer.Answer) -> None:
    out.print()
    for heading, text in given.lines.items():
        _say(out, text, heading.ljust(HEADING_WIDTH))
    for number, (text, how) in enumerate(given.steps, 1):
        lead = f"{'' if number > 1 else 'Next':{HEADING_WIDTH}}{number}. "
        _say(out, text, lead)
        out.print(Text(" " * len(lead) + one_line(how), style="cyan"), soft_wrap=True)
    if not given.steps:
        _say(out, "Nothing to do.", "Next".ljust(HEADING_WIDTH))


def _print_section(out: Console, title: str, headings: Sequence[str], rows: list[tuple[str, list[str]]]) -> None:
    out.print()
    out.print(Text(title, style="bold"))
    _print_rows(out, headings, [[one_line(label), *cells] for label, cells in rows])


def _print_daemon_set(out: Console, report: Report, part: DaemonSetPart, wide: bool) -> None:
    kinds = wording.breakdown(report, part)
    shown, rows = kinds if wide else kinds[:TYPES_SHOWN], []
    for resource, name in wording.SHOWN.items():
        rows.append([name, *wording.cells(part.total, resource)])
        below = wording.container_rows(part, resource) + [(k, wording.cells(each, resource)) for k, each in shown]
        rows += [[INDENT + one_line(label), *cells] for label, cells in below]
    _print_rows(out, wording.HEADINGS, rows)
    if hidden := len(kinds) - len(shown):
        _say(
            out,
            f"-o wide shows {count(hidden, 'more group' if report.group_by else 'more instance type')}.",
            INDENT,
        )
    _say(out, wording.basis(part.evidence), INDENT)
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
