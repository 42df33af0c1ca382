import bz2
import gzip
import lzma
import random

import pytest

from agent.model.errors import UserError
from agent.replay.input.rows import Decimal, parse_bytes, parse_cores, parse_time
from agent.replay.input.trace import Trace
from tests.replay.traces import HEADER, as_csv, busy_fleet, read_into

PLAIN = f"{HEADER}\n0,métrics,a,0.25,1048576\n1200,métrics,a,1.125,2097152\n"
SAMPLES = [(0, "métrics", "a", 250, 1048576), (1200, "métrics", "a", 1125, 2097152)]


def samples(data: str | bytes, decimal: Decimal | None = None) -> list[tuple[float, str, str, float, float]]:
    with Trace() as trace:
        read_into(trace, data, decimal)
        return [(time, *trace.instances[number], cpu, memory) for time, number, _, cpu, memory in trace]


SPELLINGS: dict[str, str | bytes] = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN.encode()),
    "joined gzip files": gzip.compress(PLAIN[:70].encode()) + gzip.compress(PLAIN[70:].encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "Excel's Unicode text": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": PLAIN.encode("utf-16-be"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "decomposed accent": PLAIN.replace("é", "e\u0301"),
    "carriage returns": PLAIN.replace("\n", "\r"),
    "title and blank rows": f"Usage export\n\n{PLAIN},,,,\n\n# the end",
    "padding": PLAIN.replace(",", " , "),
    "repeated header": PLAIN.replace("\n1200", f"\n{HEADER}\n1200"),
    "German": f"sep=;\n{HEADER.replace(',', ';')}\n0;métrics;a;0,25;1.048.576\n1.200;métrics;a;1,125;2.097.152,00\n",
    "grouped digits": f'{HEADER}\n0,métrics,a,0.25,"1,048,576"\n"1,200",métrics,a,1.125,2 097 152\n',
    "quantities": f"{HEADER}\n0,métrics,a,250m,1Mi\n1.2e3,métrics,a,1125m,2 Mi\n",
    "other columns": "Node,x,Memory (bytes),CPU Cores,Workload,Timestamp\na,,1048576,.25,métrics,0\n"
    "a,,2097152,1.125,métrics,1200,\n",
    "newest first": f"{HEADER}\n1200,métrics,a,1.125,2097152\n0,métrics,a,0.25,1048576",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_samples(spelling: str) -> None:
    assert samples(SPELLINGS[spelling]) == SAMPLES


@pytest.mark.parametrize(
    "cell",
    ["1735689600", "1735689600000", "1735689600000000000", "2025-01-01T01:00:00+01:00", "2025/01/01 00:00:00 UTC"],
)
def test_times(cell: str) -> None:
    assert parse_time(cell, None) == 1735689600


def test_three_digits_after_a_mark_follow_the_files_decimal_mark() -> None:
    assert parse_bytes("512,000", Decimal.POINT) == parse_bytes("512.000", Decimal.COMMA) == 512000
    assert parse_time("1,500", Decimal.COMMA) == parse_time("1.500", Decimal.POINT) == parse_cores("1,500") == 1.5
    assert samples(f"{HEADER}\n0,w,n,1,1\n".replace(",1\n", ',"1,500"\n'), Decimal.POINT)[0][4] == 1500


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("300,w,n,abc,1", "cpu_cores 'abc' is not a number"),
        ("300,w,n,-0.1,1", "cpu_cores '-0.1' is negative"),
        ("300,w,n,inf,1", "cpu_cores 'inf' is too large"),
        ("300,w,n,1,NaN", "memory_bytes 'NaN' is not a number; pass --skip-missing"),
        ("300,w,n,,1", "cpu_cores is empty; pass --skip-missing"),
        ("300,w,n,1,128m", "write M or Mi"),
        ('300,w,n,1,"1,500"', "can be read two ways; pass --decimal"),
        ("01/02/2025,w,n,1,1", "time '01/02/2025' is neither seconds nor a date with the year first"),
        ("nan,w,n,1,1", "time 'nan' is not a number"),
        ("#REF!,w,n,1,1", "time '#REF!' is not a number"),
        ("300,,n,1,1", "workload is empty"),
        ("300,w,\x1b[1mn,1,1", "control character"),
        ("300,w,n,1", "expected 5 fields and found 4"),
        ("300,w,n,0,5,1", "expected 5 fields and found 6"),
        ('300,"w,n,1,1', "is a quote left open?"),
        ("0,w,n,2,1", "w on n has other values for the same time on line 3"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(row: str, cause: str) -> None:
    with pytest.raises(UserError) as raised:
        samples(f"{HEADER}\n\n0,w,n,1,1\n{row}\n" + "600,w,n,1,1\n" * 20)
    assert str(raised.value).startswith("line 4: ")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (HEADER, "no samples below the header"),
        ("0,w,n,1,1\n", "line 1: there is no header"),
        ("title\ntime,workload,node,cpu,memory_bytes\n", "line 2: the header lacks cpu_cores"),
        (f"{HEADER},node\n", "line 1: there are two columns for node"),
        (b"PK\x03\x04....", "spreadsheet"),
        (b"\x7fELF\x02\0\0", "line 1: this is not CSV text"),
        # The header's time is part of the test's id, on which parallel workers must agree.
        (gzip.compress(as_csv(busy_fleet()).encode(), mtime=0)[:-900], r"line \d+: the file is cut short"),
        (b"\x1f\x8b" + b"junk" * 9, "line 1: cannot go on reading"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_file_is_named_with_its_cause(data: str | bytes, cause: str) -> None:
    with pytest.raises(UserError, match=cause):
        samples(data)


def test_missing_readings_can_be_left_out_and_are_never_zero() -> None:
    with Trace() as trace:
        read_into(trace, f"{PLAIN}1500,métrics,a,,5\n1800,métrics,a,1,NaN\n", skip_missing=True)
        assert (len(trace), trace.skipped_rows) == (2, 2)


def test_a_shuffled_trace_is_sorted_in_runs(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("agent.replay.input.trace.SORTED_RECORDS", 50)
    monkeypatch.setattr("agent.replay.input.trace.READ_RECORDS", 7)
    rows = busy_fleet()
    shuffled = samples(as_csv(random.Random(1).sample(rows, len(rows))))
    assert [sample[0] for sample in shuffled] == [row[0] for row in rows]
    assert sorted(shuffled) == sorted(samples(as_csv(rows)))


def test_each_instance_has_its_own_interval_which_gaps_do_not_stretch() -> None:
    times = {"fast": (0, 10, 20, 5000, 5010), "slow": (0, 300, 600), "also slow": (0, 300, 600), "gap": (0, 9000)}
    with Trace() as trace:
        read_into(trace, as_csv((time, "w", node, 1, 1) for node, each in times.items() for time in each))
        assert trace.intervals == [10, 300, 300, 300]
