"""The status, for people. However much is wrong, it fits one screen."""

from collections import Counter
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from agent.cli.doctor.text import STYLES
from agent.cli.explain.text import order_line, short_of
from agent.cli.failures import one_line
from agent.fleet.diagnosis.findings import Finding, Level
from agent.fleet.overview.governance import LEFT_OUT, SIZED, Governance
from agent.fleet.overview.mishaps import Mishaps
from agent.fleet.overview.need import UnmetNeed
from agent.fleet.overview.screen import RecentMishaps, Screen, StrandedPod
from agent.model.reason import OBSTACLES, Reason
from agent.model.wire import parse_time
from agent.model.wording import count, duration

HEIGHT, WIDTH, MARGIN = 23, 100, 12
"""The prompt takes the 24th line."""

_STATES = {SIZED: "sized", Reason.MODE_OFF: "only observed", LEFT_OUT: "left out", Reason.NO_POLICY: "without a policy"}
_UNKNOWN = Text("not known", "dim")
_PROBLEM, _WARNING = STYLES[Level.PROBLEM], STYLES[Level.WARNING]


class _Section(NamedTuple):
    title: str
    rows: list[Text]
    lead: Text | None = None
    """Above the rows, and never left out."""
    row_height: int = 1
    """The lines that a long row may take at the cost of other rows."""


def print_screen(out: Console, screen: Screen, now: float, rest: str | None) -> None:
    """`rest` is the command that shows what does not fit. Without it, everything is shown."""
    sections = _sections(screen, now, whole=rest is None)
    width = max(min(out.width, WIDTH) - MARGIN, 20)
    for section, lines in zip(sections, _fitted(out, sections, width, rest), strict=True):
        for number, line in enumerate(lines):
            line.rstrip()
            out.print(Text.assemble((("" if number else section.title).ljust(MARGIN), "bold"), line), soft_wrap=True)


def _fitted(out: Console, sections: list[_Section], width: int, rest: str | None) -> list[list[Text]]:
    """The tallest section gives up a row until all fit. Lines that are left go to the ends of long rows."""

    def wrapped(row: Text) -> list[Text]:
        first, *others = row.wrap(out, width - 2) if row.cell_len > width else [row]
        return [first, *(Text.assemble("  ", line) for line in others)]

    shown = [[wrapped(row) for row in each.rows[: HEIGHT if rest else None]] for each in sections]

    def height(index: int) -> int:
        section, rows = sections[index], shown[index]
        own = sum(min(len(row), section.row_height) for row in rows)
        return bool(section.lead) + own + (len(rows) < len(section.rows))

    every = range(len(sections))
    while rest and sum(map(height, every)) > HEIGHT:
        shown[max(reversed(every), key=height)].pop()
    spare, fitted = HEIGHT - sum(map(height, every)), []
    for section, rows in zip(sections, shown, strict=True):
        lines: list[Text] = []
        for row in [wrapped(section.lead), *rows] if section.lead else rows:
            owed = min(len(row), section.row_height if rows else 1)
            kept = min(len(row), owed + spare) if rest else len(row)
            spare -= kept - owed
            lines += row if kept == len(row) else [*row[: kept - 1], _cut(row[kept - 1 :], width)]
        if hidden := len(section.rows) - len(rows):
            more = f"and {hidden:,} more: {rest}"
            lines.append(Text(more if len(more) <= width else f"and {hidden:,} more: add -o wide", "dim"))
        fitted.append(lines)
    return fitted


def _cut(lines: list[Text], width: int) -> Text:
    lines[0].rstrip()
    cut = Text.assemble(lines[0], lines[1][1:], "…")
    cut.truncate(width, overflow="ellipsis")
    return cut


def _sections(screen: Screen, now: float, whole: bool) -> list[_Section]:
    def listing(title: str, rows: list[Text] | None, empty: str) -> _Section:
        return _Section(title, rows or [], _UNKNOWN if rows is None else None if rows else Text(empty))

    orders, stranded, need = screen.orders, screen.stranded, screen.unmet_need
    sections = [
        _Section("Health", list(map(_finding, screen.health)), row_height=2),
        _coverage(screen.coverage, whole),
        listing(
            "Orders",
            None if orders is None else [_row(order_line(each, now), _WARNING) for each in orders],
            "nothing is paused or pinned",
        )._replace(row_height=2),
        listing("Stranded", None if stranded is None else [_stranded(each, now) for each in stranded], "no pod"),
        listing("Unmet need", None if need is None else list(map(_need, need)), "none"),
        _recent(screen.recent, now),
    ]
    return [*sections, _Section("Unchecked", [_row(gap, _WARNING) for gap in screen.unchecked])]


def _row(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def _finding(finding: Finding) -> Text:
    level = (finding.level.ljust(max(map(len, Level)) + 1), STYLES[finding.level])
    return Text.assemble(level, one_line(f"{finding.check}: {finding.message}"))


def _coverage(coverage: list[Governance] | None, whole: bool) -> _Section:
    if coverage is None:
        return _Section("Coverage", [], _UNKNOWN)
    states = Counter(_STATES.get(each.state, "with a broken policy") for each in coverage)
    if generated := sum(each.state == SIZED and bool(each.cluster_policy) for each in coverage):
        source = f" ({generated:,} by a cluster policy)"
    else:
        source = ""
    parts = [f"{states.pop('sized', 0):,} of {count(len(coverage), 'DaemonSet')} sized{source}"]
    parts += [f"{number:,} {state}" for state, number in states.most_common()]
    rows = [_row(f"{each.daemon_set}: {each.state}: {each.message}") for each in coverage if each.state != SIZED]
    return _Section("Coverage", rows if whole else [], Text(", ".join(parts)))


def _stranded(pod: StrandedPod, now: float) -> Text:
    waited = duration(max(now - parse_time(pod.since), 0))
    return _row(f"{pod.namespace}/{pod.pod} has had no room for {waited} on {pod.node}", _PROBLEM)


def _need(need: UnmetNeed) -> Text:
    short = f"{short_of(need.short)} short ({need.reason})"
    worst = f"up to {short}, worst on {need.node}" if need.pods > 1 else f"{short} on {need.node}"
    return _row(f"{need.daemon_set}: {count(need.pods, 'pod')}, {worst}", _WARNING * (need.reason in OBSTACLES))


def _recent(recent: RecentMishaps | None, now: float) -> _Section:
    if recent is None:
        return _Section("Recent", [], _UNKNOWN)
    every = recent.daemon_sets
    totals = _counts(sum(each.kills for each in every), sum(each.rescues for each in every)) or "no OOM kill or rescue"
    if recent.since:
        lead = f"{totals} since {recent.since[:16]}Z"
    else:
        lead = f"{totals} seen, but there is no recent history"
        lead += f"; {count(recent.undated_kills, 'kill')} ever" if recent.undated_kills else ""
    return _Section("Recent", [_mishaps(each, now) for each in every], Text(lead))


def _mishaps(mishaps: Mishaps, now: float) -> Text:
    text = f"{mishaps.daemon_set}: {_counts(mishaps.kills, mishaps.rescues)}"
    if last := mishaps.latest:
        text += f"; {last.reason} {duration(max(now - parse_time(last.time), 0))} ago on {last.node}"
    return _row(text, _WARNING * bool(mishaps.kills))


def _counts(kills: int, rescues: int) -> str:
    return " and ".join(count(number, noun) for number, noun in ((kills, "OOM kill"), (rescues, "rescue")) if number)
