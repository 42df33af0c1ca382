"""`daemonfit status`: health, coverage, orders and what needs attention, on one screen. It changes nothing."""

import asyncio
import shlex
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from itertools import accumulate, chain
from typing import NamedTuple, TypeVar

from rich.console import Console
from rich.text import Text

from agent.cli.failures import one_line
from agent.cli.kubectl import (
    add_cluster_arguments,
    add_home_argument,
    add_output_argument,
    connect,
    console,
    print_document,
)
from agent.cli.render import LEVEL_STYLES, ago, kubectl_flags, order_line
from agent.cli.snapshot import read_cluster
from agent.insight.checks import Command, inputs_of, run_checks
from agent.insight.findings import Finding, Level
from agent.insight.need import ShortReserve, UnmetNeed
from agent.insight.overview import (
    LEFT_OUT,
    OVERVIEW_INPUTS,
    SIZED,
    Governance,
    KillsAndRescues,
    Overview,
    Recent,
    StrandedPod,
    overview_of,
)
from agent.insight.snapshot import Part, Scope, Snapshot
from agent.insight.stranded import describe_absence
from agent.model.reason import OBSTACLES, Reason
from agent.model.wire import parse_time, to_wire
from agent.model.wording import count, duration, memory_and_cpu
from agent.sizing.split import describe_cover

HEIGHT, WIDTH, MARGIN = 23, 100, 12
"""The prompt takes the 24th line."""

_STATES = {SIZED: "sized", Reason.MODE_OFF: "only observed", LEFT_OUT: "left out", Reason.NO_POLICY: "without a policy"}
T = TypeVar("T")

_PROBLEM, _WARNING = LEVEL_STYLES[Level.PROBLEM], LEVEL_STYLES[Level.WARNING]


def add_arguments(parser: ArgumentParser) -> None:
    add_cluster_arguments(parser, default="every namespace")
    add_home_argument(parser)
    add_output_argument(parser, "wide")


def run(args: Namespace) -> int:
    namespace = None if args.all_namespaces else args.namespace
    snapshot = asyncio.run(_read(args, namespace))
    overview = overview_of(snapshot, run_checks(snapshot, Command.STATUS))
    if args.output in ("json", "yaml"):
        print_document(to_wire(overview), args.output)
    else:
        scope = [*(["-n", namespace] if namespace else []), *kubectl_flags(args)]
        scope += [f"--daemonfit-namespace={args.home}"] if args.home else []
        rest = None if args.output else shlex.join(["daemonfit", "status", "-o", "wide", *scope])
        _print_sections(console(), _sections(overview, time.time(), wide=rest is None), rest)
    return 0


async def _read(args: Namespace, namespace: str | None) -> Snapshot:
    wanted, scope = OVERVIEW_INPUTS | inputs_of(Command.STATUS), Scope(namespace=namespace, home=args.home)
    async with connect(args) as client:
        # In an incident Events abound, and theirs is the first list to fail.
        return await read_cluster(client, wanted, scope, optional=Part.EVENTS)


class _Section(NamedTuple):
    title: str
    rows: list[Text]
    row_height: int = 1
    """On a crowded screen, a long row is cut to so many lines."""


def _print_sections(out: Console, sections: list[_Section], rest: str | None) -> None:
    """However much is wrong, it fits one screen, and the command `rest` shows the rest. Without one, all is shown."""
    width = max(min(out.width, WIDTH) - MARGIN, 20)

    def wrapped(row: Text) -> list[Text]:
        first, *others = row.wrap(out, width - 2) if row.cell_len > width else [row]
        return [first, *(Text.assemble("  ", line) for line in others)]

    every = [[wrapped(row) for row in section.rows[: HEIGHT + 1 if rest else None]] for section in sections]
    shown = [list(chain(*rows)) for rows in every]
    # Every section gets the same limit, which falls until all fit.
    limit = HEIGHT
    while rest and sum(map(len, shown)) > HEIGHT:
        shown = [_within(limit, section, rows, width, rest) for section, rows in zip(sections, every, strict=True)]
        limit -= 1
    for section, lines in zip(sections, shown, strict=True):
        for number, line in enumerate(lines):
            line.rstrip()
            out.print(Text.assemble((("" if number else section.title).ljust(MARGIN), "bold"), line), soft_wrap=True)


def _within(limit: int, section: _Section, rows: list[list[Text]], width: int, rest: str) -> list[Text]:
    """Fits a section to so many lines, first by cutting its long rows and then by leaving out its last ones."""
    if sum(map(len, rows)) > limit:
        rows = [_cut(row, section.row_height, width) for row in rows]
    if sum(map(len, rows)) <= limit:
        return list(chain(*rows))
    kept = sum(height < limit for height in accumulate(map(len, rows)))
    more = f"and {len(section.rows) - kept:,} more: "
    return [*chain(*rows[:kept]), Text(more + (rest if len(more + rest) <= width else "add -o wide"), "dim")]


def _cut(lines: list[Text], height: int, width: int) -> list[Text]:
    if len(lines) <= height:
        return lines
    last = lines[height - 1].copy()
    last.rstrip()
    last = Text.assemble(last, lines[height][1:], "…")
    last.truncate(width, overflow="ellipsis")
    return [*lines[: height - 1], last]


def _sections(overview: Overview, now: float, *, wide: bool) -> list[_Section]:
    def rows(found: list[T] | None, word: Callable[[T], Text], empty: str) -> list[Text]:
        return _unknown() if found is None else list(map(word, found)) or [Text(empty)]

    orders = rows(overview.orders, lambda each: _row(order_line(each, now), _WARNING), "nothing is paused or pinned")
    return [
        _Section("Health", list(map(_finding, overview.health)), row_height=2),
        _Section("Coverage", _coverage(overview.coverage, wide=wide)),
        _Section("Orders", orders, row_height=2),
        _Section("Stranded", rows(overview.stranded, lambda each: _stranded(each, now), "no pod"), row_height=2),
        _Section("Unmet need", rows(overview.unmet_need, _need, "none")),
        _Section("Reserve", _reserves(overview.short_reserves), row_height=2),
        _Section("Recent", _recent(overview.recent, now)),
        _Section("Unchecked", [_row(gap, _WARNING) for gap in overview.unchecked]),
    ]


def _unknown() -> list[Text]:
    return [Text("not known", "dim")]


def _row(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def _finding(finding: Finding) -> Text:
    level = (finding.level.ljust(max(map(len, Level)) + 1), LEVEL_STYLES[finding.level])
    return Text.assemble(level, one_line(f"{finding.check}: {finding.message}"))


def _coverage(coverage: list[Governance] | None, *, wide: bool) -> list[Text]:
    if coverage is None:
        return _unknown()
    states = Counter(_STATES.get(each.state, "with a broken policy") for each in coverage)
    if generated := sum(each.state == SIZED and bool(each.cluster_policy) for each in coverage):
        source = f" ({generated:,} by a cluster policy)"
    else:
        source = ""
    parts = [f"{states.pop('sized', 0):,} of {count(len(coverage), 'DaemonSet')} sized{source}"]
    parts += [f"{number:,} {state}" for state, number in states.most_common()]
    rows = [_row(f"{each.daemon_set}: {each.state}: {each.message}") for each in coverage if each.state != SIZED]
    return [Text(", ".join(parts)), *(rows if wide else ())]


def _stranded(pod: StrandedPod, now: float) -> Text:
    if pod.since:
        waited = duration(max(now - parse_time(pod.since), 0))
        what = f"{pod.namespace}/{pod.pod} has had no room for {waited} on {pod.node}"
    else:
        what = describe_absence(pod.daemon_set, pod.node_count, pod.nodes)
    return _row(f"{what}: {pod.message}; {pod.remedy}", _PROBLEM)


def _need(need: UnmetNeed) -> Text:
    short = f"{memory_and_cpu(need.short)} short ({need.reason})"
    worst = f"up to {short}, worst on {need.node}" if need.pods > 1 else f"{short} on {need.node}"
    return _row(f"{need.daemon_set}: {count(need.pods, 'pod')}, {worst}", _WARNING * (need.reason in OBSTACLES))


def _reserves(short: list[ShortReserve] | None) -> list[Text]:
    if not short:
        return _unknown() if short is None else []
    remedy = "make room so that the daemons can take it, or raise reservePercent"
    nodes = (_row(f"{each.node}: {describe_cover(each.kept, each.largest_return)}") for each in short)
    return [_row(f"falls short on {count(len(short), 'node')}; {remedy}", _WARNING), *nodes]


def _recent(recent: Recent | None, now: float) -> list[Text]:
    if recent is None:
        return _unknown()
    every = recent.daemon_sets
    totals = _counts(sum(each.kills for each in every), sum(each.rescues for each in every)) or "no OOM kill or rescue"
    if recent.since:
        lead = f"{totals} since {recent.since[:16]}Z"
    else:
        lead = f"{totals} seen, but there is no recent history"
        lead += f"; {count(recent.undated_kills, 'kill')} ever" if recent.undated_kills else ""
    return [Text(lead), *(_kills_and_rescues(each, now) for each in every)]


def _kills_and_rescues(own: KillsAndRescues, now: float) -> Text:
    text = f"{own.daemon_set}: {_counts(own.kills, own.rescues)}"
    if last := own.latest:
        text += f"; {last.reason} {ago(last.time, now)} on {last.node}"
    return _row(text, _WARNING * bool(own.kills))


def _counts(kills: int, rescues: int) -> str:
    return " and ".join(count(number, noun) for number, noun in ((kills, "OOM kill"), (rescues, "rescue")) if number)
