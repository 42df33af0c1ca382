"""A checked trace, ready to be played in order of time."""

import logging
import math
from collections.abc import Callable, Iterator
from io import BufferedReader
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple, Self

from agent.model.errors import UserError
from agent.replay.input.cells import Decimal
from agent.replay.input.rows import NodeSize, Row, RowReader
from agent.replay.input.spool import Spool
from agent.replay.input.text import CODE_PAGE, READ_ERRORS, open_text

log = logging.getLogger(__name__)

MAX_INSTANCES = 100_000
INTERVAL_ROWS = 32
"""An instance's interval is the median step between this many of its first rows."""
LONE_ROW_SECONDS = 60.0


class Instance(NamedTuple):
    workload: str
    node: str


class Arrival(NamedTuple):
    """An instance's earliest row."""

    time: float
    node_size: NodeSize


Point = tuple[float, int, int, float, float]
"""The start of a sample's interval, its instance's number, its line, millicores and bytes."""


class Trace:
    def __init__(self) -> None:
        self.instances: list[Instance] = []
        self.arrivals: list[Arrival] = []
        self.intervals: list[float] = []
        self.start, self.end = math.inf, -math.inf
        self.skipped_rows = 0
        self.repeated_rows = 0
        self._points = Spool("dqqdd")
        self._in_order = True
        self._first_beyond_ascii: tuple[int, str] | None = None
        """The line and the name."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._points.close()

    def __len__(self) -> int:
        return len(self._points)

    def __iter__(self) -> Iterator[Point]:
        return iter(self._points) if self._in_order else self._points.in_order()

    def read(
        self,
        raw: BufferedReader,
        decimal: Decimal | None = None,
        skip_missing: bool = False,
        on_row: Callable[[Row], None] | None = None,
        encoding: str | None = None,
    ) -> None:
        reader = None
        try:
            text = open_text(raw, encoding)
            reader = RowReader(text, decimal, skip_missing)
            self._take(iter(reader), on_row)
        except READ_ERRORS as error:
            cause = "the file is cut short" if isinstance(error, EOFError) else f"cannot go on reading: {error}"
            remedy = "; pass the file's --encoding" if isinstance(error, UnicodeError) else ""
            raise UserError(f"line {(reader.lines_read if reader else 0) + 1}: {cause}{remedy}") from None
        if text.is_guess and self._first_beyond_ascii:
            doubt = "line %d: read %r as %s, which is a guess; if the name is wrong, pass the file's --encoding"
            log.warning(doubt, *self._first_beyond_ascii, CODE_PAGE)
        self.skipped_rows = reader.skipped
        if not self.instances:
            raise UserError("there are no samples below the header")
        self._survey()

    def _take(self, rows: Iterator[Row], on_row: Callable[[Row], None] | None) -> None:
        numbers: dict[tuple[str, str], int] = {}
        for row in rows:
            number = numbers.setdefault((row.workload, row.node), len(numbers))
            if number == MAX_INSTANCES:
                too_many = f"more than {MAX_INSTANCES:,} pairs of workload and node"
                raise UserError(f"line {row.line}: {too_many}; replay fewer workloads at a time")
            if number == len(self.arrivals):
                self.arrivals.append(Arrival(row.time, row.node_size))
                beyond_ascii = ((row.line, name) for name in (row.workload, row.node) if not name.isascii())
                self._first_beyond_ascii = self._first_beyond_ascii or next(beyond_ascii, None)
            elif row.time < self.arrivals[number].time:
                self.arrivals[number] = Arrival(row.time, row.node_size)
            # Without rounding, 0.007 cores would be a little more than 7m.
            self._points.append(row.time, number, row.line, round(row.cpu_cores * 1000, 6), row.memory_bytes)
            if row.time < self.end:
                self._in_order = False
                self.start = min(self.start, row.time)
            elif row.time > self.end:
                self.start, self.end = min(self.start, row.time), row.time
            if on_row:
                on_row(row)
        self.instances = [Instance(*key) for key in numbers]

    def _survey(self) -> None:
        """Finds each instance's interval, and rows that share an instance and a time."""
        first_times: list[list[float]] = [[] for _ in self.instances]
        latest: dict[int, Point] = {}
        for point in self:
            time, number, line, _, _ = point
            before = latest.get(number)
            if before is None or before[0] != time:
                latest[number] = point
                if len(times := first_times[number]) < INTERVAL_ROWS:
                    times.append(time)
            elif before[3:] == point[3:]:
                self.repeated_rows += 1
            else:
                workload, node = self.instances[number]
                raise UserError(
                    f"line {line}: {workload} on {node} has other values for the same time on line {before[2]};"
                    " add up a pod's containers, or give each its own workload"
                )
        steps = [[after - before for before, after in pairwise(times)] for times in first_times]
        usual = median_low([median_low(each) for each in steps if each] or [LONE_ROW_SECONDS])
        # A single step may be a gap.
        self.intervals = [median_low(each if len(each) > 1 else [*each, usual]) for each in steps]
