"""Reads a trace from its bytes, checks it, and keeps it ready to be played in order of time."""

import bz2
import gzip
import heapq
import logging
import lzma
import math
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice, pairwise, starmap
from statistics import median_low
from typing import Any, NamedTuple, Self, cast

import chardet

from agent.model.errors import UserError
from agent.model.quantity import MI
from agent.replay.input.rows import NOT_TEXT, Decimal, NodeSize, RowReader, Rows

READ_RECORDS = 512
SORTED_RECORDS = 2**16

Record = tuple[Any, ...]

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError)
CODE_PAGE = "cp1252"
"""It is the only one on offer: a few names among digits are too little to tell code pages apart."""
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", CODE_PAGE)
HEAD_BYTES = 2**16

log = logging.getLogger(__name__)

MAX_INSTANCES = 100_000
INTERVAL_ROWS = 32
"""An instance's interval is the median step between this many of its first rows."""
LONE_ROW_SECONDS = 60.0
LEAST_USUAL_BYTES = MI
"""Hardly any container needs less, so a trace whose mean is below this has another unit."""

Point = tuple[float, int, int, float, float]
"""The start of a sample's interval, its instance's number, its line, millicores and bytes."""
POINT = struct.Struct("dqqdd")


class Instance(NamedTuple):
    workload: str
    node: str


class Arrival(NamedTuple):
    """An instance's earliest row."""

    time: float
    node_size: NodeSize


class Outline:
    """A trace without its rows."""

    def __init__(self) -> None:
        self.instances: list[Instance] = []
        self.arrivals: list[Arrival] = []
        self.intervals: list[float] = []
        self.start, self.end = math.inf, -math.inf


class Trace(Outline):
    def __init__(self) -> None:
        super().__init__()
        self.row_counts: list[int] = []
        """By instance."""
        self.skipped_rows = 0
        self.repeated_rows = 0
        self._points = Spool(POINT.format)
        self._numbers: dict[tuple[str, str], int] = {}
        self._in_order = True
        self._memory_sum = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._points.close()

    def __len__(self) -> int:
        return len(self._points)

    def __iter__(self) -> Iterator[Point]:
        return iter(self._points) if self._in_order else self._points.in_order()

    def blocks(self, rows: int) -> Iterator[bytes]:
        """The same points, packed as `POINT`."""
        return self._points.blocks(rows, sort=not self._in_order)

    def outline(self) -> Outline:
        outline = Outline()
        vars(outline).update({name: getattr(self, name) for name in vars(outline)})
        return outline

    def read(
        self,
        raw: BufferedReader,
        decimal: Decimal | None = None,
        skip_missing: bool = False,
        encoding: str | None = None,
        on_rows: Callable[[Rows], None] | None = None,
    ) -> None:
        reader = None
        try:
            reader = RowReader(_open_text(raw, encoding), decimal, skip_missing)
            for rows in reader.in_bulk():
                self._take(rows)
                if on_rows:
                    on_rows(rows)
        except READ_ERRORS as error:
            raise _unreadable(error, (reader.lines_read if reader else 0) + 1) from None
        self.skipped_rows = reader.skipped
        if not self.instances:
            raise UserError("there are no samples below the header")
        self._survey()
        if 0 < (mean := self._memory_sum / len(self)) < LEAST_USUAL_BYTES:
            log.warning(
                "is memory_bytes in KiB, MiB or GiB? Its mean is %.6g bytes; write bytes, or a unit as in 40Mi", mean
            )

    def _take(self, rows: Rows) -> None:
        times, in_order = rows.times, sorted(rows.times)
        goes_on = times[0] >= self.end and in_order == list(times)
        numbers = list(map(self._numbers.get, zip(rows.workloads, rows.nodes, strict=True)))
        if not goes_on or None in numbers:
            keys = zip(rows.workloads, rows.nodes, strict=True)
            numbers = list(map(self._meet, keys, rows.lines, times, rows.node_sizes))
        self._in_order &= goes_on
        self._memory_sum += sum(rows.memory_bytes)
        self.start, self.end = min(self.start, in_order[0]), max(self.end, in_order[-1])
        # Without rounding, 0.007 cores would be a little more than 7m.
        millicores = [round(cores * 1e9) / 1e6 for cores in rows.cpu_cores]
        self._points.extend(zip(times, numbers, rows.lines, millicores, rows.memory_bytes, strict=True))

    def _meet(self, key: tuple[str, str], line: int, time: float, node_size: NodeSize) -> int:
        number = self._numbers.setdefault(key, len(self._numbers))
        if number == MAX_INSTANCES:
            too_many = f"more than {MAX_INSTANCES:,} pairs of workload and node"
            raise UserError(f"line {line}: {too_many}; replay fewer workloads at a time")
        if number == len(self.arrivals):
            self.instances.append(Instance(*key))
            self.arrivals.append(Arrival(time, node_size))
        elif time < self.arrivals[number].time:
            self.arrivals[number] = Arrival(time, node_size)
        return number

    def _survey(self) -> None:
        """Finds each instance's interval, and rows that share an instance and a time."""
        first_times: list[list[float]] = [[] for _ in self.instances]
        latest: list[Point] = [(math.nan, 0, 0, 0, 0)] * len(self.instances)
        counts = self.row_counts = [0] * len(self.instances)
        for point in self:
            time, number, line, _, _ = point
            before = latest[number]
            if before[0] != time:
                latest[number] = point
                counts[number] += 1
                if counts[number] <= INTERVAL_ROWS:
                    first_times[number].append(time)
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


def _open_text(raw: BufferedReader, encoding: str | None) -> TextIOWrapper:
    stream = BufferedReader(_unpacked(raw), HEAD_BYTES)
    head = stream.peek()
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError("this is a spreadsheet or a zip archive; save or unpack it as CSV")
    if encoding is None:
        encoding = chardet.detect(head, include_encodings=ENCODINGS, compat_names=False)["encoding"]
        if encoding is None:
            raise UserError(f"line 1: {NOT_TEXT}")
        if encoding == CODE_PAGE:  # Nearly any bytes fit it.
            log.warning("the trace is not Unicode, so it is read as %s; if a name is wrong, pass --encoding", encoding)
    return TextIOWrapper(stream, "utf-8" if encoding == "ascii" else encoding, newline="")


def _unpacked(raw: BufferedReader) -> BufferedReader:
    """Goes by content, not by name: browsers unpack `.gz` files and keep the name."""
    start = raw.peek(6)
    if start.startswith(b"\x1f\x8b"):
        return cast(BufferedReader, gzip.GzipFile(fileobj=raw))
    if start.startswith(b"BZh"):
        return cast(BufferedReader, bz2.BZ2File(raw))
    if start.startswith(b"\xfd7zXZ"):
        return cast(BufferedReader, lzma.LZMAFile(raw))
    return raw


def _unreadable(error: Exception, line: int) -> UserError:
    """Says why reading has stopped at or after `line`."""
    if isinstance(error, EOFError):
        return UserError(f"line {line}: the file is cut short")
    if not isinstance(error, UnicodeError):
        return UserError(f"line {line}: cannot go on reading: {error}")
    cause = str(error)
    if isinstance(error, UnicodeDecodeError):
        line += error.object.count(b"\n", 0, error.start)  # A whole block is decoded ahead of the lines.
        cause = f"byte {error.object[error.start]:#04x} cannot be decoded"
    return UserError(f"line {line}: {cause}; pass the file's --encoding, such as utf-8 or cp1251")


class Spool:
    """Keeps fixed-size records in a temporary file, so that memory does not grow with a trace's length.

    Append everything first, then read as often as needed.
    """

    def __init__(self, layout: str) -> None:
        self._layout = struct.Struct(layout)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Record]:
        return self._read(0, self._count)

    def append(self, *fields: float) -> None:
        self._file.write(self._layout.pack(*fields))
        self._count += 1

    def extend(self, records: Iterable[Record]) -> None:
        self._count += self._file.write(self._packed(records)) // self._layout.size

    def blocks(self, records: int, sort: bool) -> Iterator[bytes]:
        """Still packed, which is how they reach another process fastest."""
        if not sort:
            return self._blocks(0, self._count, records)
        ordered = self.in_order()
        return iter(lambda: self._packed(islice(ordered, records)), b"")

    def in_order(self) -> Iterator[Record]:
        """Sorts runs that fit in memory where they lie, and merges them."""
        runs = [(start, min(start + SORTED_RECORDS, self._count)) for start in range(0, self._count, SORTED_RECORDS)]
        for start, end in runs:
            records = sorted(self._read(start, end))
            self._file.seek(start * self._layout.size)
            self._file.write(self._packed(records))
        return heapq.merge(*(self._read(start, end) for start, end in runs))

    def close(self) -> None:
        self._file.close()

    def _packed(self, records: Iterable[Record]) -> bytes:
        return b"".join(starmap(self._layout.pack, records))

    def _read(self, start: int, end: int) -> Iterator[Record]:
        return chain.from_iterable(map(self._layout.iter_unpack, self._blocks(start, end, READ_RECORDS)))

    def _blocks(self, start: int, end: int, records: int) -> Iterator[bytes]:
        for first in range(start, end, records):
            self._file.seek(first * self._layout.size)
            yield self._file.read(min(records, end - first) * self._layout.size)
