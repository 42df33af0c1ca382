"""`daemonfit status`: harm, health, orders and what needs attention, on one screen. It changes nothing."""

import asyncio
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import NamedTuple, TypeVar

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from agent.cli import flags
from agent.cli.failures import one_line
from agent.cli.kubectl import (
    add_cluster_arguments,
    add_home_argument,
    add_output_argument,
    connect,
    console,
    print_document,
)
from agent.cli.render import LEVEL_STYLES, ago, changes_line, harm_style, kubectl_flags, order_line, stranded_line
from agent.cli.snapshot import read_cluster
from agent.insight.changes import DaemonSetChanges
from agent.insight.checks import Command, inputs_of, run_checks
from agent.insight.findings import Finding, Level
from agent.insight.harm import RESTORES, Cause, DaemonSetHarm, Harms
from agent.insight.need import ShortReserve, UnmetNeed
from agent.insight.overview import (
    LEFT_OUT,
    OVERVIEW_INPUTS,
    SIZED,
    Governance,
    KillsAndRescues,
    Overview,
    overview_of,
)
from agent.insight.snapshot import NOTHING, Part, Scope, Snapshot
from agent.model.harm import KEPT_SECONDS
from agent.model.reason import OBSTACLES, Reason
from agent.model.wire import to_wire
from agent.model.wording import as_flag, count, duration, memory_and_cpu
from agent.sizing.split import describe_cover

HEIGHT, WIDTH, MARGIN = 23, 100, 12
"""The prompt takes the 24th line."""
LEADING = 6
"""The sections that lead get so many lines for each line of the others."""

_STATES = {SIZED: "sized", Reason.MODE_OFF: "only observed", LEFT_OUT: "left out", Reason.NO_POLICY: "without a policy"}
T = TypeVar("T")

_PROBLEM, _WARNING = LEVEL_STYLES[Level.PROBLEM], LEVEL_STYLES[Level.WARNING]


def add_arguments(parser: ArgumentParser) -> None:
    # DAEMONFIT_SINCE may hold the weeks that `report` takes, which must not stop this command.
    help = "also show what daemonfit changed in this time, such as 1h (default: only harm, of the last 24h)"
    parser.add_argument("--since", action=flags.WithoutVariable, type=_within_a_day, metavar="DURATION", help=help)
    add_cluster_arguments(parser, default="every namespace")
    add_home_argument(parser)
    add_output_argument(parser, "wide")


def _within_a_day(text: str) -> float:
    if not 0 < (seconds := flags.duration(text)) <= KEPT_SECONDS:
        raise ArgumentTypeError(f"{text!r} is not within the 24h that agents keep; `daemonfit report --since` has more")
    return seconds


def run(args: Namespace) -> int:
    namespace = None if args.all_namespaces else args.namespace
    scope = Scope(namespace=namespace, home=args.home, seconds=args.since or KEPT_SECONDS, flags=kubectl_flags(args))
    snapshot = asyncio.run(_read(args, scope))
    overview = overview_of(snapshot, run_checks(snapshot, Command.STATUS))
    if args.output in ("json", "yaml"):
        print_document(to_wire(overview), args.output)
        return 0
    same = [*(["-n", namespace] if namespace else []), *([f"--since={as_flag(args.since)}"] if args.since else [])]
    rest = None if args.output else shlex.join(["daemonfit", "status", "-o", "wide", *same, *scope.daemonfit_flags])
    _print_sections(console(), _sections(overview, snapshot.now, args.since, wide=rest is None), rest)
    return 0


async def _read(args: Namespace, scope: Scope) -> Snapshot:
    wanted = OVERVIEW_INPUTS | inputs_of(Command.STATUS) | (Part.CHANGES if args.since or args.output else NOTHING)
    async with connect(args) as client:
        # In an incident Events abound, and theirs is the first list to fail.
        return await read_cluster(client, wanted, scope, optional=Part.EVENTS)


class _Row(NamedTuple):
    """A row of several sentences."""

    sentences: list[Text]
    command: str | None = None
    """It is never wrapped or cut, so that it can be pasted."""
    brief: Text | None = None
    """This stands in for the row on a crowded screen."""


class _Section(NamedTuple):
    title: str
    rows: Sequence[Text | _Row]
    row_height: int = 1
    """On a crowded screen, a long row is cut to so many lines."""
    weight: int = 1
    """It then gets so many times the lines of a plain section."""


class _Lines(NamedTuple):
    whole: list[Text]
    short: list[Text]


def _print_sections(out: Console, sections: list[_Section], rest: str | None) -> None:
    """However much is wrong, it fits one screen, and the command `rest` shows the rest. Without one, all is shown."""
    width = max(min(out.width, WIDTH) - MARGIN, 20)

    def wrapped(sentences: list[Text], command: str | None = None) -> list[Text]:
        first, *others = sentences[0].wrap(out, width - 2) if sentences[0].cell_len > width else sentences[:1]
        others += [line for each in sentences[1:] for line in each.wrap(out, width - 2)]
        others += [Text.assemble("to stop it: ", (command, "cyan"))] if command else []
        return [first, *(Text.assemble("  ", line) for line in others)]

    def lines_of(row: Text | _Row, height: int) -> _Lines:
        sentences, command, brief = row if isinstance(row, _Row) else ([row], None, row)
        whole = wrapped(sentences, command)
        return _Lines(whole, _cut(wrapped([brief]), height, width) if brief else whole)

    most = HEIGHT + 1 if rest else None
    every = [[lines_of(row, section.row_height) for row in section.rows[:most]] for section in sections]
    shown = [[line for row in rows for line in row.whole] for rows in every]
    # The sections' limits fall together until all fit.
    limit = HEIGHT * LEADING
    while rest and limit and sum(map(len, shown)) > HEIGHT:
        limits = (max(limit * section.weight // LEADING, 2) for section in sections)
        shown = [_within(*each, width, rest) for each in zip(limits, sections, every, strict=True)]
        limit -= 1
    for section, lines in zip(sections, shown, strict=True):
        for number, line in enumerate(lines):
            line.rstrip()
            out.print(Text.assemble((("" if number else section.title).ljust(MARGIN), "bold"), line), soft_wrap=True)


def _within(limit: int, section: _Section, every: list[_Lines], width: int, rest: str) -> list[Text]:
    """Fits a section to so many lines, first by cutting its long rows and then by leaving out its last ones."""
    rows = [row.whole for row in every]
    if sum(map(len, rows)) > limit:
        rows = [row.short for row in every]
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


def _sections(overview: Overview, now: float, since: float | None, *, wide: bool) -> list[_Section]:
    def rows(found: list[T] | None, word: Callable[[T], Text], empty: str) -> list[Text]:
        return _unknown() if found is None else list(map(word, found)) or [Text(empty)]

    def changed(each: DaemonSetChanges) -> Text:
        return _row(f"{each.daemon_set}: {changes_line(each, now, now - (since or 0))}")

    orders = rows(overview.orders, lambda each: _row(order_line(each, now), _WARNING), "nothing is paused or pinned")
    stranded = rows(overview.stranded, lambda each: _row(stranded_line(each, now), _PROBLEM), "no pod")
    changes = rows(overview.changes, changed, f"nothing in the last {duration(since)}") if since else []
    return [
        _Section("Harm", _harms(overview.harm, now, wide=wide), weight=LEADING),
        _Section("Changed", changes, weight=LEADING),
        _Section("Health", list(map(_finding, overview.health)), row_height=2),
        _Section("Coverage", _coverage(overview.coverage, wide=wide)),
        _Section("Orders", orders, row_height=2),
        _Section("Stranded", stranded, row_height=2),
        _Section("Unmet need", rows(overview.unmet_need, _need, "none")),
        _Section("Reserve", _reserves(overview.short_reserves), row_height=2),
        _Section("Recent", _recent(overview, now)),
        _Section("Unchecked", [_row(gap, _WARNING) for gap in overview.unchecked]),
    ]


def _harms(harms: Harms | None, now: float, *, wide: bool) -> Sequence[Text | _Row]:
    """One command stops it all. Those for each DaemonSet would not leave room to name the DaemonSets."""
    if harms is None:
        return _unknown()

    def row(each: DaemonSetHarm) -> _Row:
        verdict = each.verdict + (f" ({each.evidence})" if wide and each.evidence else "")
        said = [_row(f"{each.daemon_set}: {each.describe(now)}", harm_style(each)), _row(verdict)]
        blame = (
            "maybe by daemonfit"
            if each.suspected
            else "by policy"
            if each.cause == Cause.POLICY
            else "not by daemonfit"
        )
        brief = _row(f"{each.daemon_set}, {blame}: {each.describe(now)}", harm_style(each))
        return _Row(said, each.stop if wide or not harms.stop else None, brief)

    is_ongoing = any(each.ongoing for each in harms.daemon_sets)
    lead = _Row([_row(harms.summary, _PROBLEM * is_ongoing)], harms.stop)
    note = [Text(f"`restore` {RESTORES}", "dim")] if wide and any(each.stop for each in harms.daemon_sets) else []
    return [lead, *map(row, harms.daemon_sets), *note]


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


def _recent(overview: Overview, now: float) -> list[Text]:
    """Where every agent counts harm, the OOM kills are left to that section, so that there is one figure for them."""
    if (recent := overview.recent) is None:
        return _unknown()
    every, has_kills = recent.daemon_sets, overview.harm is None or overview.harm.uncounted_pods > 0
    if not has_kills:
        every = [replace(each, kills=0) for each in every if each.rescues]
    totals = _counts(sum(each.kills for each in every), sum(each.rescues for each in every))
    totals = totals or ("no OOM kill or rescue" if has_kills else "no rescue")
    if recent.since:
        lead = f"{totals} since {recent.since[:16]}Z"
    else:
        lead = f"{totals} seen, but there is no recent history"
        lead += f"; {count(recent.undated_kills, 'kill')} ever" if has_kills and recent.undated_kills else ""
    return [Text(lead), *(_kills_and_rescues(each, now) for each in every)]


def _kills_and_rescues(own: KillsAndRescues, now: float) -> Text:
    text = f"{own.daemon_set}: {_counts(own.kills, own.rescues)}"
    if last := own.latest:
        text += f"; {last.reason} {ago(last.time, now)} on {last.node}"
    return _row(text, _WARNING * bool(own.kills))


def _counts(kills: int, rescues: int) -> str:
    return " and ".join(count(number, noun) for number, noun in ((kills, "OOM kill"), (rescues, "rescue")) if number)
