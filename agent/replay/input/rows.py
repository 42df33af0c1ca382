"""Reads the rows of a trace from CSV text, with numbers and times as people and spreadsheets write them.

A cell that cannot be parsed raises a ValueError whose text completes a sentence about the cell.
"""

import csv
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache, partial
from itertools import islice, repeat
from operator import itemgetter
from typing import IO, NamedTuple, TypeVar
from unicodedata import normalize

from msgspec import Struct
from msgspec.structs import astuple

from agent.model.errors import UserError
from agent.model.quantity import parse_number

LARGEST_CORES = 1e6
LARGEST_BYTES = 2.0**60
LARGEST_SECONDS = 1e11
"""The year 5138. A larger time is a count of milliseconds, microseconds or nanoseconds."""

_SPACERS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d*)?")
_MILLI = re.compile(r"[\d\s.,]+m\s*")
_BYTE_UNIT = re.compile(r"(.*\d)\s*(?:((?i:[KMGTP]iB))|([kKMGTP]?)B)\s*")
_PLAIN = re.compile(r"\d{4,}\.\d*")
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"

    @property
    def mark(self) -> str:
        return "." if self == Decimal.POINT else ","


def find_decimal(cpu_cells: Iterable[str]) -> Decimal | None:
    """CPU tells the file's decimal mark, because no container uses thousands of cores."""
    for cell in cpu_cells:
        if match := _FRACTION.fullmatch(cell.strip()):
            return Decimal.POINT if match[1] == "." else Decimal.COMMA
    return None


def parse_cores(cell: str) -> float:
    try:
        cores = float(cell)
    except ValueError:
        cores = _number(cell, Decimal.COMMA if "." not in cell else Decimal.POINT, "0.25 or 250m")
    return cores if 0 <= cores <= LARGEST_CORES else _out_of_range(cores)


def parse_bytes(cell: str, decimal: Decimal | None) -> float:
    if cell.isdecimal():
        amount = float(cell)
    elif _MILLI.fullmatch(cell):
        raise ValueError("is in thousandths of a byte; write M or Mi")
    elif match := _BYTE_UNIT.fullmatch(cell):
        number, binary, prefix = match.groups()
        if prefix == "K":
            raise ValueError("can be read two ways; write KiB or kB")
        unit = parse_number(f"1{binary[0].upper()}i" if binary else f"1{prefix}")
        amount = _number(number, decimal, "134217728 or 128Mi", units=False) * float(unit)
    else:
        amount = _number(cell, decimal, "134217728 or 128Mi")
    return amount if 0 <= amount <= LARGEST_BYTES else _out_of_range(amount)


def parse_all_cores(cells: Sequence[str]) -> list[float]:
    with suppress(ValueError):
        cores = list(map(float, cells))
        # Unlike `max`, a sum shows a NaN.
        if min(cores) >= 0 and sum(cores) <= LARGEST_CORES:
            return cores
    return list(map(parse_cores, cells))


def parse_all_bytes(cells: Sequence[str], decimal: Decimal | None) -> list[float]:
    if all(map(str.isdecimal, cells)) and max(amounts := list(map(float, cells))) <= LARGEST_BYTES:
        return amounts
    return [parse_bytes(cell, decimal) for cell in cells]


def parse_time(cell: str, decimal: Decimal | None) -> float:
    """Seconds. A date without a zone is taken as UTC."""
    if cell.isdecimal():
        seconds = float(cell)
    elif re.search(r"\d[-/:]\d", cell):
        return _date(cell.strip())
    else:
        seconds = _number(cell, decimal, "300 or 2025-01-31T12:00:00Z", units=False)
    for per_second in (1, 1e3, 1e6, 1e9):
        if abs(seconds) < LARGEST_SECONDS * per_second:
            return seconds / per_second
    return _out_of_range(abs(seconds))


def _date(cell: str) -> float:
    try:
        moment = datetime.fromisoformat(cell.replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        raise ValueError("is neither seconds nor a date with the year first, such as 2025-01-31T12:00:00Z") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _number(cell: str, decimal: Decimal | None, example: str, units: bool = True) -> float:
    if _PLAIN.fullmatch(cell):
        return float(cell)
    text = normalize("NFKC", cell).strip().removeprefix("'").removeprefix("=").strip('"').replace("\u2212", "-")
    text = _SPACERS.sub("", text)
    if ambiguous := _AMBIGUOUS.fullmatch(text):
        if decimal is None and ambiguous[1] == ",":
            raise ValueError("can be read two ways; pass --decimal point or --decimal comma")
        if decimal and ambiguous[1] != decimal.mark:
            text = text.replace(ambiguous[1], "")
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        try:
            return float(parse_number(text.replace(" ", "")) if units else text)
        except ValueError:
            raise ValueError(f"is not a number such as {example}") from None


def _out_of_range(value: float) -> float:
    raise ValueError("is negative" if value < 0 else "is too large" if value > 0 else "is not a number")


COLUMNS = ("time", "workload", "node", "cpu_cores", "memory_bytes")
NODE_COLUMNS = ("node_cpu_cores", "node_memory_bytes")
DELIMITERS = ",;\t|"
HEADER_LINES = 50
LOOKAHEAD_ROWS = 1000
BULK_LINES = 512
LONGEST_LINE = 2**16
"""Also of a row whose quotes span lines."""
MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
NOT_TEXT = "this is not CSV text, since it has control characters; if it is, pass its --encoding"
_LIMIT = f"the limit of {LONGEST_LINE // 2**10} KiB"
_COMMENT = re.compile(r"```|#(?!(?:N/A|REF!|VALUE!|DIV/0!|NUM!|NAME\?|#+)$)")
"""A spreadsheet's error value in the first column is not a comment."""
_ALIASES = {"timestamp": "time"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")

V = TypeVar("V")


class NodeSize(NamedTuple):
    """Zero where the trace does not say."""

    cores: float = 0
    memory_bytes: float = 0


class Row(Struct, frozen=True):
    line: int
    time_text: str
    time: float
    workload: str
    node: str
    cpu_cores: float
    memory_bytes: float
    node_size: NodeSize


class Rows(NamedTuple):
    """Holds one or more rows by column, in the order of `Row`'s fields."""

    lines: Sequence[int]
    time_texts: Sequence[str]
    times: Sequence[float]
    workloads: Sequence[str]
    nodes: Sequence[str]
    cpu_cores: Sequence[float]
    memory_bytes: Sequence[float]
    node_sizes: Sequence[NodeSize]


class RowReader:
    def __init__(self, text: IO[str], decimal: Decimal | None = None, skip_missing: bool = False) -> None:
        self.lines_read = 0
        self.skipped = 0
        """Rows left out because a reading was missing."""
        self._row_room = math.inf
        self._unread = iter(partial(text.readline, LONGEST_LINE), "")
        self._put_back: deque[str] = deque()
        self._lines = self._read_lines()
        self._decimal, self._skip_missing = decimal, skip_missing

    def in_bulk(self) -> Iterator[Rows]:
        """Lines that are each one good row are read a column at a time. Any others take the careful way."""
        delimiter, header = self._find_header()
        records = self._records(delimiter, header)
        careful = list(islice(records, LOOKAHEAD_ROWS))
        cpu = header.index("cpu_cores")
        self._decimal = self._decimal or find_decimal(cells[cpu] for _, cells in careful)
        while careful:
            if rows := list(map(astuple, self._parse(careful, header))):
                yield Rows(*zip(*rows, strict=True))
            while (lines := self._read_ahead()) and (plain := self._parse_plain(lines, delimiter, header)):
                self.lines_read += len(lines)
                yield plain
            self._put_back.extend(lines)
            careful = []
            while self._put_back and (record := next(records, None)):
                careful.append(record)

    def _read_ahead(self) -> list[str]:
        lines: list[str] = []
        try:
            lines.extend(islice(self._unread, BULK_LINES))
        except Exception:
            self.lines_read += len(lines)
            raise
        return lines

    def _parse_plain(self, lines: list[str], delimiter: str, header: list[str]) -> Rows | None:
        text, decimal = "".join(lines), self._decimal
        if "\0" in text or _has_invisible(text) or max(map(len, lines)) == LONGEST_LINE:
            return None
        try:
            records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            cells = list(zip(*records, strict=True))
            if len(cells) != len(header) or len(cells[0]) != len(lines) or any(map(_COMMENT.match, set(cells[0]))):
                return None
            times, workloads, nodes, cpu, memory = (cells[header.index(column)] for column in COLUMNS)
            sizes = (cells[header.index(column)] if column in header else [""] * len(lines) for column in NODE_COLUMNS)
            has_sizes = not set(header).isdisjoint(NODE_COLUMNS)
            return Rows(
                range(self.lines_read + 1, self.lines_read + 1 + len(lines)),
                list(map(str.strip, times)),
                _each_once(lambda cell: parse_time(cell, decimal), times),
                _each_once(_name, workloads),
                _each_once(_name, nodes),
                parse_all_cores(cpu),
                parse_all_bytes(memory, decimal),
                list(map(_node_size, *sizes, repeat(decimal))) if has_sizes else [NodeSize()] * len(lines),
            )
        except (ValueError, csv.Error):
            return None

    def _parse(self, records: Iterable[tuple[int, list[str]]], header: list[str]) -> Iterator[Row]:
        pick, decimal = itemgetter(*(header.index(column) for column in COLUMNS)), self._decimal
        places = [header.index(column) if column in header else len(header) for column in NODE_COLUMNS]
        for line, cells in records:
            time, workload, node, cpu, memory = picked = pick(cells)
            node_cores = cells[places[0]] if places[0] < len(cells) else ""
            node_memory = cells[places[1]] if places[1] < len(cells) else ""
            try:
                row = Row(
                    line,
                    time.strip(),
                    parse_time(time, decimal),
                    _name(workload),
                    _name(node),
                    parse_cores(cpu),
                    parse_bytes(memory, decimal),
                    _node_size(node_cores, node_memory, decimal),
                )
            except ValueError:
                if self._skip_missing and not MISSING.isdisjoint((cpu.strip().lower(), memory.strip().lower())):
                    self.skipped += 1
                elif [_column(cell) for cell in picked] != list(COLUMNS):  # joined files repeat the header
                    raise UserError(f"line {line}: {_fault((*picked, node_cores, node_memory), decimal)}") from None
            else:
                yield row

    def _read_lines(self) -> Iterator[str]:
        while line := self._put_back.popleft() if self._put_back else next(self._unread, ""):
            self.lines_read += 1
            self._row_room -= len(line)
            if "\0" in line:
                raise UserError(f"line {self.lines_read}: {NOT_TEXT}")
            if len(line) == LONGEST_LINE:
                raise UserError(f"line {self.lines_read}: it is above {_LIMIT} a line; is this CSV text?")
            if self._row_room < 0:
                raise csv.Error
            yield _INVISIBLE.sub("", line) if _has_invisible(line) else line

    def _find_header(self) -> tuple[str, list[str]]:
        """Titles, comments and Excel's `sep=` line may come first."""
        nearest: tuple[int, list[str]] = (0, list(COLUMNS))
        for line in islice(self._lines, HEADER_LINES):
            for delimiter in DELIMITERS:
                header = [_column(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
                missing = [column for column in COLUMNS if column not in header]
                if not missing:
                    if twice := [column for column in COLUMNS if header.count(column) > 1]:
                        raise UserError(f"line {self.lines_read}: there are two columns for {twice[0]}")
                    return delimiter, header
                if len(missing) < len(nearest[1]):
                    nearest = self.lines_read, missing
        expected = ",".join(COLUMNS)
        if nearest[0]:
            raise UserError(f"line {nearest[0]}: the header lacks {', '.join(nearest[1])}; expected {expected}")
        problem = "line 1: there is no header" if self.lines_read else "the file is empty"
        raise UserError(f"{problem}; expected {expected}")

    def _records(self, delimiter: str, header: list[str]) -> Iterator[tuple[int, list[str]]]:
        width, needed = len(header), max(map(header.index, COLUMNS)) + 1
        reader = csv.reader(self._lines, delimiter=delimiter, skipinitialspace=True)
        try:
            while True:
                line, self._row_room = self.lines_read + 1, LONGEST_LINE
                if (cells := next(reader, None)) is None:
                    return
                if "".join(cells).strip() and not _COMMENT.match(cells[0]):
                    if len(cells) < needed or "".join(cells[width:]).strip():
                        hint = "; is a quote left open?" if self.lines_read > line else ""
                        raise UserError(f"line {line}: expected {width} fields and found {len(cells)}{hint}")
                    yield line, cells
        except csv.Error:
            raise UserError(f"line {line}: the row is above {_LIMIT}; is a quote left open?") from None


def _has_invisible(text: str) -> bool:
    return "\x1a" in text if text.isascii() else bool(_INVISIBLE.search(text))


def _each_once(parse: Callable[[str], V], cells: Sequence[str]) -> list[V]:
    parsed = {cell: parse(cell) for cell in set(cells)}
    return list(map(parsed.__getitem__, cells))


def _column(cell: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()
    name = "_".join(re.findall(r"[a-z0-9]+", words))
    return _ALIASES.get(name, name)


@lru_cache(maxsize=2**14)
def _name(cell: str) -> str:
    name = cell.strip()
    if not name or _CONTROL.search(name):
        raise ValueError("has a line break or another control character")
    return normalize("NFKC", name)


@lru_cache(maxsize=2**12)
def _node_size(cores: str, memory: str, decimal: Decimal | None) -> NodeSize:
    return NodeSize(
        0 if cores.strip().lower() in MISSING else parse_cores(cores),
        0 if memory.strip().lower() in MISSING else parse_bytes(memory, decimal),
    )


def _fault(cells: tuple[str, ...], decimal: Decimal | None) -> str:
    parsers: list[Callable[[str], object]] = [
        lambda cell: parse_time(cell, decimal),
        _name,
        _name,
        parse_cores,
        lambda cell: parse_bytes(cell, decimal),
        lambda cell: _node_size(cell, "", decimal),
        lambda cell: _node_size("", cell, decimal),
    ]
    for column, parse, cell in zip(COLUMNS + NODE_COLUMNS, parsers, cells, strict=True):
        try:
            parse(cell)
        except ValueError as error:
            fault = f"{column} {cell.strip()[:40]!r} {error}" if cell.strip() else f"{column} is empty"
            missing = column in COLUMNS[3:] and cell.strip().lower() in MISSING
            return f"{fault}; pass --skip-missing to leave such rows out" if missing else fault
    raise AssertionError("every cell parses")
