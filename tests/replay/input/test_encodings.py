"""Names come out as they were written, or `--encoding` is named."""

import csv
import gzip
import io

import pytest

from agent.cli.main import main
from agent.model.errors import UserError
from agent.replay.input.trace import Trace
from tests.replay.traces import HEADER, as_csv, read_into

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = ["métrics", "Größe", "año", "ÅÄÖ", "é", "€uro", "Zürich\u20131"]
EARLY = 2000
LATE = 8000
"""This many rows are more than the head from which the encoding is detected."""


def ending_with(name, rows_before=0):
    return as_csv([*((time, "logs", "a", 1, 2**30) for time in range(rows_before)), (0, name, "a", 1, 2**30)])


def last_name(data, **options):
    with Trace() as trace:
        return read_into(trace, data, **options).instances[-1].workload


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_western_names_need_no_flag(encoding):
    assert [last_name(ending_with(name).encode(encoding)) for name in WESTERN] == WESTERN
    assert last_name(gzip.compress(ending_with("Größe", EARLY).encode(encoding))) == "Größe"


def test_the_first_name_beyond_ascii_may_come_late_in_utf_8_and_otherwise_needs_the_flag():
    assert last_name(ending_with("Größe", LATE).encode()) == "Größe"
    data = ending_with("Größe", LATE).encode("cp1252")
    with pytest.raises(UserError, match=f"^line {LATE + 2}: byte 0x.. cannot be decoded; .*--encoding"):
        last_name(data)
    assert last_name(data, encoding="cp1252") == "Größe"


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_is_read_in_silence(encoding, caplog):
    names = ["logs", "узел", "日志", "😀"]
    assert [last_name(ending_with(name).encode(encoding)) for name in names] == names
    assert caplog.messages == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
def test_a_character_may_lie_across_two_blocks(encoding):
    name = "é" if encoding == "cp1252" else "😀"
    start = len(f"#\n{HEADER}\n0,")
    for title in range(io.DEFAULT_BUFFER_SIZE - start - 4, io.DEFAULT_BUFFER_SIZE - start + 1):
        assert last_name(f"#{'-' * title}\n{ending_with(name)}".encode(encoding)) == name


@pytest.mark.parametrize(
    "data",
    [ending_with("узел").encode("cp1251"), b"# caf\xe9\n" + ending_with("café").encode()],
    ids=["another code page", "a stray byte in UTF-8"],
)
def test_a_name_that_may_be_misread_comes_with_a_warning(data, caplog):
    last_name(data)
    (warning,) = caplog.messages
    assert "read as cp1252" in warning
    assert "--encoding" in warning


@pytest.mark.parametrize(
    ("data", "options", "line"),
    [
        (ending_with("ノード").encode("shift_jis"), {}, 2),
        (f"使用量、ノード別\n{ending_with('logs')}".encode("shift_jis"), {}, 1),
        (ending_with("é", LATE).encode("cp1252"), {"encoding": "utf-8"}, LATE + 2),
        (ending_with("é", LATE).replace("logs", "é", 1).encode() + "1,é,a,1,1\n".encode("cp1252"), {}, LATE + 3),
        (ending_with("\ud800").encode("utf-16-be", "surrogatepass"), {"encoding": "utf-16-be"}, 2),
        (ending_with("logs").encode(), {"encoding": "utf-16"}, 1),
        (ending_with("logs").encode("utf-32-be"), {}, 1),
    ],
    ids=[
        "another code page",
        "in a title",
        "the wrong flag",
        "two encodings",
        "half a pair",
        "no mark",
        "UTF-32 without a mark",
    ],
)
def test_what_cannot_be_decoded_names_its_line_and_the_flag(data, options, line):
    with pytest.raises(UserError, match=f"^line {line}: .*--encoding"):
        last_name(data, **options)


def test_the_flag_and_its_variable_name_the_encoding(tmp_path, monkeypatch, caplog):
    def replayed(name, encoding, *flags):
        (tmp_path / "in.csv").write_text(ending_with(name), encoding)
        assert main(["replay", str(tmp_path / "in.csv"), f"--sizes={tmp_path / 'out.csv'}", *flags]) == 0
        return next(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))["workload"]

    monkeypatch.setenv("DAEMONFIT_ENCODING", "shift_jis")
    assert replayed("ノード", "shift_jis") == "ノード"
    assert replayed("узел", "cp1251", "--encoding=Windows-1251") == "узел"
    assert replayed("é", "cp1252", "--encoding=cp1252") == "é"
    assert caplog.messages == []


@pytest.mark.parametrize("name", ["klingon", "hex", "undefined", ""])
def test_an_unknown_encoding_is_refused(name, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["replay", "in.csv", f"--encoding={name}"])
    assert f"--encoding: {name!r} is not an encoding such as" in capsys.readouterr().err
