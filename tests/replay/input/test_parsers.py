"""The trace reader against made-up and damaged files."""

import bz2
import csv
import gzip
import io
import lzma
import math

from hypothesis import given
from hypothesis import strategies as st

from agent.cli.main import main
from agent.model.errors import UserError
from agent.replay.input.rows import (
    COLUMNS,
    DELIMITERS,
    LARGEST_BYTES,
    LARGEST_CORES,
    NODE_COLUMNS,
    Decimal,
    parse_bytes,
    parse_cores,
    parse_time,
)
from agent.replay.input.trace import Trace
from tests.model.fuzzing import AWKWARD, EDITS, edited, outcome, seeded
from tests.replay.traces import read_into

HEADER = ",".join(COLUMNS + NODE_COLUMNS)
ROWS = ["0,logs,a,0.25,1Mi,2,4Gi", "300,logs,a,250m,2097152,2,4Gi", "600,logs,a,1,3Mi,2,4Gi", "600,logs,b,1,1Mi,,"]
EXTREMES = [
    "0",
    "1e-320",
    "1e6",
    "1e18",
    "-9e10",
    "9e10",
    "inf",
    "9" * 400,
    "0001-01-01",
    "9999-12-31",
    "\u0663",
    "\xa8",
]
CELLS = st.one_of(
    st.text("0123456789.,eE+-mMi '=\"/:T", max_size=10),
    st.text(max_size=4),
    st.floats().map(str),
    st.sampled_from(AWKWARD + EXTREMES),
)
NAMES = st.text("ab,;|\"' #é", min_size=1, max_size=4).filter(lambda name: name == name.strip())
PACKERS = st.sampled_from(
    [bytes, lambda data: gzip.compress(data, mtime=0), bz2.compress, lambda data: lzma.compress(data, preset=0)]
)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])


def samples(data):
    with Trace() as trace:
        read_into(trace, data)
        return [(time, *trace.instances[number], cpu, memory) for time, number, _, cpu, memory in trace]


@seeded(300)
@given(CELLS, st.none() | st.sampled_from(Decimal))
def test_any_cell_gives_a_number_in_range_or_the_end_of_a_sentence(cell, decimal):
    for result, least, most in (
        (outcome(parse_cores, cell), 0, LARGEST_CORES),
        (outcome(parse_bytes, cell, decimal), 0, LARGEST_BYTES),
        (outcome(parse_time, cell, decimal), -1e12, 1e12),
    ):
        assert str(result).startswith(("is ", "can ")) if isinstance(result, ValueError) else least <= result <= most


@seeded()
@given(st.integers(0, 2**50), st.sampled_from(Decimal), st.sampled_from(["", " ", "'", "mark"]), st.booleans())
def test_grouped_digits_read_back(amount, decimal, spacer, fraction):
    spacer = spacer.replace("mark", "," if decimal == Decimal.POINT else ".")
    cell = f"{amount:,}".replace(",", spacer) + (f"{decimal.mark}5" if fraction else "")
    assert parse_bytes(cell, decimal) == amount + fraction / 2


@seeded(60)
@given(
    st.lists(st.tuples(NAMES, NAMES, st.integers(0, 10**6), st.integers(0, 2**50)), min_size=1, max_size=3),
    st.sampled_from(DELIMITERS),
    st.sampled_from(["\n", "\r\n", "\r"]),
    ENCODINGS,
    PACKERS,
)
def test_a_written_trace_reads_back(rows, delimiter, ending, encoding, pack):
    expected, text = [(60 * index, *row) for index, row in enumerate(rows)], io.StringIO()
    written = [(time, workload, node, cpu / 1000, memory) for time, workload, node, cpu, memory in expected]
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows([COLUMNS, *written])
    assert samples(pack(text.getvalue().encode(encoding))) == expected


@seeded(150)
@given(ENCODINGS, PACKERS, EDITS)
def test_a_damaged_file_gives_samples_or_a_user_error(encoding, pack, edits):
    whole = "\n".join([HEADER, *ROWS]).encode(encoding)
    for data in (pack(edited(whole, edits)), edited(pack(whole), edits)):
        if not isinstance(found := outcome(samples, data, refusal=UserError), UserError):
            assert found
            assert all(math.isfinite(time) and cpu >= 0 and memory >= 0 for time, _, _, cpu, memory in found)


@seeded(40)
@given(CELLS, st.integers(0, len(ROWS) - 1), st.integers(0, 6))
def test_a_trace_with_any_cell_is_replayed_or_refused_by_line(tmp_path, capsys, cell, row, column):
    rows = [line.split(",") for line in ROWS]
    rows[row][column] = cell
    with (tmp_path / "trace.csv").open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows([HEADER.split(","), *rows])
    outputs = [f"--{kind}={tmp_path / kind}" for kind in ("sizes", "json", "html")]
    code, said = main(["replay", str(tmp_path / "trace.csv"), *outputs]), capsys.readouterr().err
    assert code == 0 or said.startswith("daemonfit: trace.csv: line "), said
