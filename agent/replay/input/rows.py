"""Reads the rows of a trace from CSV text."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from typing import IO, NamedTuple
from unicodedata import normalize

from msgspec import Struct

from agent.model.errors import UserError
from agent.replay.input.cells import Decimal, find_decimal, parse_bytes, parse_cores, parse_time
from agent.replay.input.text import UNDECODABLE

COLUMNS = ("time", "workload", "node", "cpu_cores", "memory_bytes")
NODE_COLUMNS = ("node_cpu_cores", "node_memory_bytes")
DELIMITERS = ",;\t|"
HEADER_LINES = 50
LOOKAHEAD_ROWS = 1000
LONGEST_LINE = 2**16
"""Also of a row whose quotes span lines."""
MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_LIMIT = f"the limit of {LONGEST_LINE // 2**10} KiB"
_COMMENT = re.compile(r"```|#(?!(?:N/A|REF!|VALUE!|DIV/0!|NUM!|NAME\?|#+)$)")
"""A spreadsheet's error value in the first column is not a comment."""
_ALIASES = {"timestamp": "time"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")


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


class RowReader:
    def __init__(self, text: IO[str], decimal: Decimal | None = None, skip_missing: bool = False) -> None:
        self.lines_read = 0
        self.skipped = 0
        """Rows left out because a reading was missing."""
        self._row_room = math.inf
        self._lines = self._read_lines(text)
        self._decimal, self._skip_missing = decimal, skip_missing

    def __iter__(self) -> Iterator[Row]:
        delimiter, header = self._find_header()
        pick = itemgetter(*(header.index(column) for column in COLUMNS))
        places = [header.index(column) if column in header else len(header) for column in NODE_COLUMNS]
        records = self._records(delimiter, header)
        first = list(islice(records, LOOKAHEAD_ROWS))
        decimal = self._decimal or find_decimal(pick(cells)[3] for _, cells in first)
        for line, cells in chain(first, records):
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

    def _read_lines(self, text: IO[str]) -> Iterator[str]:
        while line := text.readline(LONGEST_LINE):
            self.lines_read += 1
            self._row_room -= len(line)
            if "\0" in line:
                raise UserError(f"line {self.lines_read}: this is not CSV text; if it is, pass its --encoding")
            if len(line) == LONGEST_LINE:
                raise UserError(f"line {self.lines_read}: it is above {_LIMIT} a line; is this CSV text?")
            if self._row_room < 0:
                raise csv.Error
            yield line if line.isascii() and "\x1a" not in line else _INVISIBLE.sub("", line)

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
        line, self._row_room = self.lines_read + 1, LONGEST_LINE
        try:
            for cells in reader:
                filled = "".join(cells).strip()
                if filled and not _COMMENT.match(cells[0]):
                    if len(cells) < needed or "".join(cells[width:]).strip():
                        hint = "; is a quote left open?" if self.lines_read > line else ""
                        raise UserError(f"line {line}: expected {width} fields and found {len(cells)}{hint}")
                    yield line, cells
                line, self._row_room = self.lines_read + 1, LONGEST_LINE
        except csv.Error:
            raise UserError(f"line {line}: the row is above {_LIMIT}; is a quote left open?") from None


def _column(cell: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()
    name = "_".join(re.findall(r"[a-z0-9]+", words))
    return _ALIASES.get(name, name)


@lru_cache(maxsize=2**14)
def _name(cell: str) -> str:
    name = cell.strip()
    if not name or UNDECODABLE in name or _CONTROL.search(name):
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
            if UNDECODABLE in cell:
                return f"{column} has bytes that cannot be decoded; pass the file's --encoding, or save it as UTF-8"
            fault = f"{column} {cell.strip()[:40]!r} {error}" if cell.strip() else f"{column} is empty"
            missing = column in COLUMNS[3:] and cell.strip().lower() in MISSING
            return f"{fault}; pass --skip-missing to leave such rows out" if missing else fault
    raise AssertionError("every cell parses")
