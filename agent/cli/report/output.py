"""Prints a fleet's report in the format that was asked for."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.resources import files
from io import TextIOWrapper

import jinja2
import msgspec

from agent.cli.failures import one_line, printable
from agent.cli.flags import price
from agent.cli.kubectl import Answers, console, failure_lines, print_document
from agent.cli.report import answer, plot, ranking, wording
from agent.cli.report.spreadsheet import write_csv, write_reports
from agent.cli.report.table import print_summary, print_table
from agent.fleet.savings.clusters import together
from agent.fleet.savings.document import Clusters, Kind, Prices, Report
from agent.fleet.savings.summary import FleetTally

EXTRA_FORMATS = ("wide", "csv", "html")


def add_price_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--cpu-price", type=price, metavar="PRICE", help="of a core for an hour, in any currency")
    parser.add_argument("--memory-price", type=price, metavar="PRICE", help="of a GiB for an hour")


def read_prices(args: Namespace) -> Prices | None:
    cpu, memory = getattr(args, "cpu_price", None), getattr(args, "memory_price", None)
    return None if cpu is None and memory is None else Prices(cpu_core_hour=cpu or 0, memory_gib_hour=memory or 0)


def print_report(fleet: FleetTally, format: str | None, prices: Prices | None = None) -> None:
    report = fleet.report(prices)
    _prepare_output(format)
    if format is None or format == "wide":
        print_table(report, wide=format == "wide")
    elif format == "csv":
        write_csv(report, sys.stdout)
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
        print_summary(clusters, wide=format == "wide")
        return
    if format == "csv":
        write_reports(reports, sys.stdout)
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
    """They say what the figures leave out, and a CSV file has no place for them."""
    yield from report.notes
    for part in report.daemon_sets:
        yield from (f"{part.namespace}/{part.name}: {f.message}" for f in part.findings if f.kind == Kind.CAVEAT)


def _print_aside(lines: list[str]) -> None:
    for line in lines:
        console(stderr=True).print(one_line(line), soft_wrap=True)


def _print_page(by_context: dict[str, tuple[FleetTally, Report]], clusters: Clusters | None) -> None:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    helpers = {"answer": answer, "plot": plot, "ranking": ranking, "wording": wording}
    sys.stdout.write(printable(template.render(by_context=by_context, clusters=clusters, **helpers)) + "\n")
