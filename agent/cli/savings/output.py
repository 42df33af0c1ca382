"""Prints a fleet's report as text for a terminal of 100 columns, as CSV, as a page or as a document."""

import csv
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from io import TextIOWrapper
from unicodedata import normalize

import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from agent.cli.failures import one_line, printable
from agent.cli.flags import price
from agent.cli.kubectl import Answers, console, failure_lines, print_document
from agent.cli.savings import course, plot, wording
from agent.fleet.history.day import MEANS, ROOMS
from agent.insight.savings.document import NOTHING, Clusters, DaemonSetPart, Kind, Prices, Report, less, per_month
from agent.insight.savings.summary import FleetTally, together
from agent.model.quantity import CPU, MEMORY
from agent.model.wording import count

EXTRA_FORMATS = ("wide", "csv", "html")

TYPES_SHOWN = 6
WIDTH = 100
INDENT = "  "
HEADING_WIDTH = 10

CSV_UNITS = {CPU: "cpu_millicores", MEMORY: "memory_bytes"}
CSV_COUNTS = ("pods", "measured_pods", "pending_pods", "rescues", "kills")
CSV_HEADER = (
    *("namespace", "daemon_set", "instance_type", "policy", *CSV_COUNTS),
    *(f"{name}_{unit}" for unit in CSV_UNITS.values() for name in (*MEANS, *ROOMS)),
    "holds",
)
CSV_MONEY = ("net_per_month", "applied_per_month")
CSV_RESERVE = ("need", "reserve", "reserve_would_free")
"""Their columns come last, so that every other keeps its place."""
OWN_ROW = "(daemonfit's own requests)"
FORMULA_STARTS = ("=", "+", "-", "@")


def add_price_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--cpu-price", type=price, metavar="PRICE", help="of a core for an hour, in any currency")
    parser.add_argument("--memory-price", type=price, metavar="PRICE", help="of a GiB for an hour")


def read_prices(args: Namespace) -> Prices | None:
    cpu, memory = args.cpu_price, args.memory_price
    return None if cpu is None and memory is None else Prices(cpu_core_hour=cpu or 0, memory_gib_hour=memory or 0)


def print_report(fleet: FleetTally, format: str | None, prices: Prices | None) -> None:
    report = fleet.report(prices)
    _prepare_output(format)
    if format is None or format == "wide":
        _print_table(report, wide=format == "wide")
    elif format == "csv":
        _write_csv({"": report})
        _print_aside(list(_remarks(report)))
    elif format == "html":
        _print_page({"": (fleet, report)}, None)
    else:
        print_document(msgspec.to_builtins(report), format)


def print_clusters(fleets: Answers[FleetTally], format: str | None, prices: Prices | None) -> None:
    reports = {context: fleet.report(prices) for context, fleet in fleets.found.items()}
    clusters, aside = together(reports, fleets.failed, prices), failure_lines(fleets.failed)
    _prepare_output(format)
    if format is None or format == "wide":
        _print_summary(clusters, wide=format == "wide")
        return
    if format == "csv":
        _write_csv(reports)
        aside += [f"{context}: {remark}" for context, report in reports.items() for remark in _remarks(report)]
    elif format == "html":
        _print_page({context: (fleets.found[context], report) for context, report in reports.items()}, clusters)
    else:
        print_document(msgspec.to_builtins(clusters), format)
    _print_aside(aside)


def _prepare_output(format: str | None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if format in (None, "wide") else "utf-8", errors="backslashreplace")


def _remarks(report: Report) -> Iterator[str]:
    """Yields what the figures leave out, for which a CSV file has no place."""
    if report.harm and report.harm.daemon_sets:
        yield f"Harm: {report.harm.summary}; `daemonfit status` has more."
    yield from report.notes
    for part in report.daemon_sets:
        yield from (f"{part.namespace}/{part.name}: {f.message}" for f in part.findings if f.kind == Kind.CAVEAT)


def _print_aside(lines: list[str]) -> None:
    for line in lines:
        console(stderr=True).print(one_line(line), soft_wrap=True)


def _print_page(by_context: dict[str, tuple[FleetTally, Report]], clusters: Clusters | None) -> None:
    import jinja2  # Only a page needs it, and it is slow to import.

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    page = template.render(by_context=by_context, clusters=clusters, course=course, plot=plot, wording=wording)
    sys.stdout.write(printable(page) + "\n")


def _print_table(report: Report, *, wide: bool) -> None:
    out = console()
    _say(out, f"{wording.title(report)}: {wording.scope(report)}")
    _print_answer(out, wording.answer_for_report(report))
    parts = report.by_value
    if len(parts) > 1:
        ranked = [(f"{p.namespace}/{p.name}", wording.value_cells(report, p.net, p.net_per_month)) for p in parts]
        _print_section(out, "What recommended sizes would save or cost", wording.value_headings(report), ranked)
    if report.groups:
        _print_section(out, f"Room by {report.group_by}", *wording.group_rows(report))
    for part in parts:
        out.print()
        name = Text(one_line(f"{part.namespace}/{part.name}"), style="bold")
        out.print(name, f"({one_line(wording.governance(report, part))})", soft_wrap=True)
        _print_daemon_set(out, report, part, wide=wide)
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


def _print_summary(clusters: Clusters, *, wide: bool) -> None:
    out = console()
    _say(out, f"daemonfit report: {wording.clusters_scope(clusters)}")
    _print_answer(out, wording.answer_for_clusters(clusters))
    _print_section(out, "Clusters", *wording.cluster_rows(clusters))
    out.print()
    for each in clusters.clusters:
        for remark in each.report.notes if each.report else [f"Not counted: {each.error}"]:
            _say(out, f"{each.context}: {remark}")
    for each in clusters.clusters if wide else ():
        if each.report:
            out.print(Text(f"\nContext {one_line(each.context)}", style="bold"), soft_wrap=True)
            _print_table(each.report, wide=True)
    if not wide:
        _say(out, "-o wide adds each cluster's report.")


def _print_answer(out: Console, given: wording.Answer) -> None:
    out.print()
    if given.harm:
        _say(out, given.harm, "Harm".ljust(HEADING_WIDTH))
    for each in given.hurt:
        _say(out, f"{each.daemon_set}: {each.what}", " " * HEADING_WIDTH)
        _say(out, each.verdict, " " * HEADING_WIDTH + INDENT)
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


def _print_daemon_set(out: Console, report: Report, part: DaemonSetPart, *, wide: bool) -> None:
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
    _say(out, wording.events(report, part), INDENT)
    for finding in part.findings:
        _say(out, finding.message, INDENT + "- ")
        if finding.policy_line:
            out.print(Text(3 * INDENT + finding.policy_line, style="cyan"), soft_wrap=True)


def _print_rows(out: Console, headings: Sequence[str], rows: Iterable[list[str]]) -> None:
    """Prints a table whose figures are never cut or wrapped. A label that is too long gets a line of its own."""
    above, _, below = zip(*(heading.upper().rpartition(" ") for heading in ("", *headings)), strict=True)
    head = [above, below] if any(above) else [below]
    lines = [*head, *rows]
    first, *widths = (max(map(cell_len, column)) for column in zip(*lines, strict=True))
    gap = "  " if len(INDENT) + first + sum(widths) + 2 * len(widths) <= WIDTH else " "
    first = min(first, max(WIDTH - len(INDENT) - sum(widths) - len(widths), HEADING_WIDTH))
    for number, (label, *cells) in enumerate(lines):
        if cell_len(label) > first:
            out.print(Text(INDENT + label), soft_wrap=True)
            label = ""
        padded = [label + " " * (first - cell_len(label)), *map(str.rjust, cells, widths)]
        out.print(Text((INDENT + gap.join(padded)).rstrip(), style="dim" if number < len(head) else ""), soft_wrap=True)


def _say(out: Console, text: str, lead: str = "") -> None:
    for number, line in enumerate(Text(one_line(text)).wrap(out, max(min(out.width, WIDTH) - len(lead), 20))):
        out.print((" " * len(lead) if number else lead) + line.plain.rstrip(), soft_wrap=True)


def _write_csv(by_context: Mapping[str, Report]) -> None:
    """Writes a row for each DaemonSet and instance type, and one for daemonfit's own requests.

    Summing a column of freed, less that of added, gives the net room. Further columns follow the usual ones.
    """
    first = next(iter(by_context.values()))
    wanted = {"group": first.group_by, "context": any(by_context)} | dict.fromkeys(CSV_MONEY, first.prices)
    header = [*CSV_HEADER, *(column for column, is_wanted in wanted.items() if is_wanted)]
    header += [f"{name}_{unit}" for unit in CSV_UNITS.values() for name in CSV_RESERVE]
    # Quoted, because some spreadsheets also split on semicolons.
    writer = csv.DictWriter(
        sys.stdout, header, extrasaction="ignore", lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writeheader()
    for context, report in by_context.items():
        writer.writerows(row | {"context": _as_text(context)} for row in _csv_rows(report))


def _csv_rows(report: Report) -> Iterator[dict[str, object]]:
    for part in report.daemon_sets:
        for kind, figures in (part.groups if report.group_by else part.instance_types).items():
            texts = {
                "namespace": part.namespace,
                "daemon_set": part.name,
                "group" if report.group_by else "instance_type": kind,
                "policy": part.policy or "",
                "holds": " ".join(f"{reason}:{pods}" for reason, pods in figures.holds.items()),
            }
            nets = less(figures.would_free, figures.would_add), less(figures.freed, figures.added)
            yield (
                {column: _as_text(text) for column, text in texts.items()}
                | {name: getattr(figures, name) for name in CSV_COUNTS}
                | {
                    f"{name}_{unit}": getattr(figures, name)[r]
                    for r, unit in CSV_UNITS.items()
                    for name in MEANS + ROOMS + CSV_RESERVE
                }
                | {column: per_month(net, report.prices) for column, net in zip(CSV_MONEY, nets, strict=True)}
            )
    cost = report.own_cost
    yield {
        "daemon_set": OWN_ROW,
        "pods": cost.agents + cost.coordinators,
        **{f"{name}_{unit}": cost.requests[r] for r, unit in CSV_UNITS.items() for name in ("added", "would_add")},
        **dict.fromkeys(CSV_MONEY, per_month(less(NOTHING, cost.requests), report.prices)),
    }


def _as_text(cell: str) -> str:
    cell = one_line(cell).strip()
    return f"'{cell}" if normalize("NFKC", cell).startswith(FORMULA_STARTS) else cell
