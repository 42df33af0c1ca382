"""What a replay gives back: its summary, as JSON and in words, its progress, and each row's size."""

import csv
import math
import re
import tempfile
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from string import punctuation
from typing import IO, Self

import msgspec
from msgspec import Struct
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from agent.model.quantity import HOUR
from agent.model.wording import count, duration
from agent.replay.input.rows import Rows
from agent.replay.input.trace import Spool, Trace
from agent.replay.methods.sizer import Requests
from agent.replay.play import Method, Nodes, Player
from agent.replay.score import Score, ratio, score, scored_days, unscored_seconds

FORMAT_VERSION = 1

LABELS = {
    Method.DAEMONFIT: "daemonfit",
    Method.VPA_PER_WORKLOAD: "VPA per workload",
    Method.VPA_PER_NODE: "VPA per node, no floors",
    Method.KRR: "KRR",
    Method.STATIC: "One static size",
    Method.ORACLE: "Hindsight oracle",
}
HEADINGS = ("CPU reserved", "CPU shortfall", "Memory reserved", "Memory shortfall", "Resizes a day")
LEGEND = (
    "Reserved: requests over use. CPU shortfall: samples above the request. "
    "Memory shortfall: instance-days with a sample above the request. Resizes are per instance."
)

ROWS_PER_UPDATE = 4096
LOG_SECONDS = 5
TABLE_WIDTH = 80

SIZES_HEADER = ("time", "workload", "node", "cpu_request_cores", "memory_request_bytes")
_FORMULA = re.compile(r"[=@]|[+-](?![\d.,]+$)")


class WorkloadSummary(Struct, frozen=True):
    instances: int
    scores: dict[Method, Score]


class Summary(Struct, frozen=True, kw_only=True):
    """As JSON this is a published format: add fields freely, and change none without a new version."""

    format_version: int = FORMAT_VERSION
    trace: str
    rows: int
    skipped_rows: int
    repeated_rows: int
    similar_names: list[list[str]]
    """Names that differ only in case or in punctuation at their ends, and were kept apart."""
    scored_rows: int
    instances: int
    length_seconds: float
    unscored_seconds: float
    birth_cpu_cores: float
    birth_memory_bytes: int
    tight_nodes: bool = False
    growth_delay_seconds: float = 0
    cpu_resizes_per_day: float | None = None
    """Of daemonfit's resizes, those that move the CPU request."""
    scores: dict[Method, Score]
    workloads: dict[str, WorkloadSummary]

    def as_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self).decode()) + "\n"


def summarize(name: str, trace: Trace, players: Sequence[Player], birth: Requests, nodes: Nodes) -> Summary:
    return Summary(
        trace=name,
        rows=len(trace),
        skipped_rows=trace.skipped_rows,
        repeated_rows=trace.repeated_rows,
        similar_names=[group for names in zip(*trace.instances, strict=True) for group in _similar(names)],
        scored_rows=sum(player.use.samples for player in players),
        instances=len(players),
        length_seconds=trace.end - trace.start,
        unscored_seconds=unscored_seconds(trace.end - trace.start),
        birth_cpu_cores=birth.millicores / 1000,
        birth_memory_bytes=round(birth.memory_bytes),
        tight_nodes=nodes.tight,
        growth_delay_seconds=nodes.growth_delay,
        cpu_resizes_per_day=cpu_resizes_per_day(players),
        scores=scores_of(players),
        workloads={name: WorkloadSummary(len(group), scores_of(group)) for name, group in by_workload(players).items()},
    )


def scores_of(players: Sequence[Player]) -> dict[Method, Score]:
    uses = [player.use for player in players]
    return {method: score(uses, [player.tallies[method] for player in players]) for method in Method}


def cpu_resizes_per_day(players: Sequence[Player]) -> float | None:
    resizes = sum(player.tallies[Method.DAEMONFIT].cpu_resizes for player in players)
    return ratio(resizes, scored_days([player.use for player in players]))


def by_workload(players: Sequence[Player]) -> dict[str, list[Player]]:
    """`play` returns them in order of workload."""
    return {name: list(group) for name, group in groupby(players, key=lambda player: player.instance.workload)}


def _similar(names: Sequence[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        groups.setdefault(name.casefold().strip(punctuation), []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def figures(score: Score) -> list[str]:
    """Returns a score's figures in the order of `HEADINGS`."""
    return [
        _figure(score.cpu_reserved, ".2f"),
        _figure(score.cpu_shortfall, ".2%"),
        _figure(score.memory_reserved, ".2f"),
        str(score.memory_shortfall),
        _figure(score.resizes_per_day, ".1f"),
    ]


def describe_trace(summary: Summary) -> str:
    return (
        f"{count(summary.rows, 'row')}, {count(len(summary.workloads), 'workload')}, "
        f"{count(summary.instances, 'instance')}, {duration(summary.length_seconds)} "
        f"(scored after {duration(summary.unscored_seconds)})"
    )


def notes(summary: Summary) -> list[str]:
    own, vpa = summary.scores[Method.DAEMONFIT], summary.scores[Method.VPA_PER_WORKLOAD]
    cpu, memory = ratio(own.cpu_reserved, vpa.cpu_reserved), ratio(own.memory_reserved, vpa.memory_reserved)
    lines = []
    if cpu and memory:
        lines.append(
            f"daemonfit reserves {cpu:.2f} times the CPU and {memory:.2f} times the memory of VPA per workload."
        )
    lines.append("A trace has no templates, so these figures are without a reserve for bursts (reservePercent: 0).")
    if summary.tight_nodes:
        resizes = _figure(summary.cpu_resizes_per_day, ".1f")
        lines.append(f"daemonfit decides as on tight nodes, and moves a CPU request {resizes} times a day.")
    if summary.growth_delay_seconds:
        lines.append(f"Every increase but the oracle's waits for {duration(summary.growth_delay_seconds)}.")
    if not summary.scored_rows:
        lines.append("Nothing could be scored: an instance's first sample never is.")
    elif summary.unscored_seconds < HOUR:
        lines.append("The trace is so short that scoring starts within daemonfit's warm-up; try 4 hours or more.")
    if summary.skipped_rows:
        lines.append(f"Left out: {count(summary.skipped_rows, 'row')} with a missing reading.")
    if summary.repeated_rows:
        lines.append(f"Counted once: {count(summary.repeated_rows, 'repeated row')}.")
    lines += [f"Kept apart, although alike: {' and '.join(map(repr, names))}." for names in summary.similar_names[:5]]
    return lines


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


class RowProgress:
    """A bar on standard error or, where that is no terminal, a line now and then."""

    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, highlight=False)
        columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn()
        hidden = quiet or not self._console.is_terminal
        self._bar = Progress(*columns, console=self._console, transient=True, disable=hidden, refresh_per_second=4)
        self._task = self._bar.add_task("", total=None)
        self._logged_at = time.monotonic()
        self.begin("Reading", None)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, verb: str, total: int | None) -> None:
        self._verb, self._total, self._rows = verb, total, 0
        self._bar.reset(self._task, total=total, description=verb)

    def advance(self, rows: int) -> None:
        self._rows += rows
        if self._rows % ROWS_PER_UPDATE >= rows:
            return
        text = f"{self._verb} row {self._rows - self._rows % ROWS_PER_UPDATE:,}"
        text += f" of {self._total:,}" if self._total else ""
        self._bar.update(self._task, completed=self._rows, description=text)
        if self._bar.disable and time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            self._console.print(text)


def print_summary(summary: Summary) -> None:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in HEADINGS:
        table.add_column(heading.replace(" ", "\n", 1), justify="right")
    for method, each in summary.scores.items():
        table.add_row(LABELS[method], *figures(each), style="bold" if method == Method.DAEMONFIT else None)
    console = Console(highlight=False, markup=False, emoji=False, width=TABLE_WIDTH)
    console.print(f"{summary.trace}: {describe_trace(summary)}", soft_wrap=True)
    console.print(table)
    for line in (*notes(summary), LEGEND):
        console.print(line, soft_wrap=True)


class SizeLog:
    """Writes daemonfit's size during each input row, in the input's order."""

    def __init__(self) -> None:
        self._labels = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115 - closed on exit
        self._label_writer = csv.writer(self._labels)
        self._sizes = Spool("qqq")
        self._last_line: float = 0
        """Infinite once sizes have come out of order."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._labels.close()
        self._sizes.close()

    def add_rows(self, rows: Rows) -> None:
        labels = (map(_as_text, column) for column in (rows.time_texts, rows.workloads, rows.nodes))
        self._label_writer.writerows(zip(*labels, strict=True))

    def add_size(self, line: int, requests: Requests) -> None:
        self._last_line = line if line > self._last_line else math.inf
        self._sizes.append(line, *requests)

    def write(self, out: IO[str]) -> None:
        self._labels.seek(0)
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(SIZES_HEADER)
        sizes = self._sizes.in_order() if self._last_line == math.inf else self._sizes
        writer.writerows(
            (*label, _cores(millicores), memory_bytes)
            for label, (_, millicores, memory_bytes) in zip(csv.reader(self._labels), sizes, strict=True)
        )


@lru_cache(maxsize=2**14)
def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


@lru_cache(maxsize=2**14)
def _cores(millicores: int) -> str:
    return str(millicores / 1000)
