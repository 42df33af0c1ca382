"""Traces as dashboards and spreadsheets export them."""

import csv
import json

import pytest

from agent.cli.main import main
from agent.model.quantity import GI, KI, MI
from agent.replay.input.rows import Decimal, parse_bytes
from tests.replay.traces import DAY, HOUR, as_csv, series


@pytest.fixture
def replay(tmp_path, capsys, caplog):
    def replay(data, *flags):
        (tmp_path / "in.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        caplog.clear()
        code = main(["replay", str(tmp_path / "in.csv"), "--json", "--sizes", str(tmp_path / "out.csv"), *flags])
        out, err = capsys.readouterr()
        assert code == 0, err
        sizes = list(csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()))
        return json.loads(out), sizes[1:], err + caplog.text

    return replay


@pytest.mark.parametrize(
    ("cell", "amount"),
    [
        ("40.0 MiB", 40 * MI),
        ("40,5\u00a0MiB", 40.5 * MI),
        ("1.25GiB", 1.25 * GI),
        ("1,023 MiB", 1023 * MI),
        ("512 KiB", 512 * KI),
        ("512 kB", 512_000),
        ("42 MB", 42e6),
        ("0 B", 0),
        ("40 mib", 40 * MI),
    ],
)
def test_grafanas_units_are_read(cell, amount):
    assert parse_bytes(cell, Decimal.POINT) == amount


@pytest.mark.parametrize(
    ("cell", "words"), [("512 KB", "KiB or kB"), ("40 Mb", "not a number"), ("MiB", "not a number")]
)
def test_a_doubtful_unit_is_refused(cell, words):
    with pytest.raises(ValueError, match=words):
        parse_bytes(cell, Decimal.POINT)


def test_a_grafana_export_gives_the_result_of_plain_bytes(replay):
    rows = series(DAY, lambda time: (0.02, 40 + time // HOUR / 2))
    assert replay(as_csv((*row[:4], f"{row[4] / MI:.1f} MiB") for row in rows)) == replay(as_csv(rows))


@pytest.mark.parametrize("unit", [KI, MI, GI])
def test_a_memory_column_in_a_larger_unit_is_questioned(replay, unit):
    rows = series(DAY, lambda time: (0.02, 40 if time else 3000))
    assert "memory_bytes" not in replay(as_csv(rows))[2]
    assert "is memory_bytes in KiB, MiB or GiB?" in replay(as_csv((*row[:4], row[4] / unit) for row in rows))[2]


def test_a_cp1251_file_is_read_once_its_encoding_is_named_as_the_warning_says(replay):
    data = as_csv(series(HOUR, lambda _: (0.02, 40), node="узел-1")).encode("cp1251")
    assert "--encoding" in replay(data)[2]
    _, sizes, warnings = replay(data, "--encoding", "cp1251")
    assert (sizes[0][2], warnings) == ("узел-1", "")


def test_no_cell_of_the_sizes_is_a_formula(replay):
    names = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\uff1d2+2", "a=b"]
    _, sizes, _ = replay(as_csv([*((-300, name, name, 0.02, 40 * MI) for name in names), ("=0", "w", "n", 1, GI)]))
    expected = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "'=2+2", "a=b"]
    assert [row[:3] for row in sizes] == [*(["-300", name, name] for name in expected), ["'=0", "w", "n"]]
