import argparse
import csv
import json
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from agent.cli import replay as command
from agent.model.errors import UserError
from agent.replay import output
from agent.replay.input.trace import Trace
from agent.replay.output import LABELS
from agent.replay.play import Method, play
from tests.replay.traces import DAY, HEADER, as_csv, busy_fleet, read_into, series


def replay(*arguments: object) -> None:
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    assert command.run(parser.parse_args(list(map(str, arguments)))) == 0


@pytest.fixture
def trace(tmp_path: Path) -> Path:
    path = tmp_path / "trace.csv"
    path.write_text(as_csv(busy_fleet(DAY)))
    return path


def test_the_table_has_every_method(trace: Path, capsys: pytest.CaptureFixture[str]) -> None:
    replay(trace)
    out = capsys.readouterr().out
    assert out.startswith("trace.csv: 288 rows, 1 workload, 3 instances")
    for label in LABELS.values():
        assert re.search(rf"{label} +\d+\.\d\d +\d+\.\d\d% +\d+\.\d\d +\d+ +\d+\.\d", out)


def test_json_has_standard_output_to_itself_and_progress_does_not(
    trace: Path, capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(output, "ROWS_PER_UPDATE", 100)
    monkeypatch.setattr(output, "LOG_SECONDS", 0)
    replay(trace, "--json")
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert (result["format_version"], result["rows"], result["scored_rows"]) == (1, 288, 216)
    assert list(result["scores"]) == list(Method)
    assert result["workloads"] == {"logs": {"instances": 3, "scores": result["scores"]}}
    assert "Replaying row 200 of 288" in err
    replay(trace, "--json", "--quiet")
    assert capsys.readouterr() == (out, "")


def test_sizes_follow_the_inputs_order_and_spelling(trace: Path, tmp_path: Path) -> None:
    rows = busy_fleet(DAY)
    backwards = tmp_path / "backwards.csv"
    backwards.write_text(as_csv(reversed(rows)))
    written = []
    for path in (trace, backwards):
        replay(path, "--sizes", tmp_path / "sizes.csv", "--birth-cpu", "1500m", "--birth-memory", "1Gi")
        written.append(list(csv.reader((tmp_path / "sizes.csv").read_text().splitlines())))
    header, *forwards = written[0]
    assert header == ["time", "workload", "node", "cpu_request_cores", "memory_request_bytes"]
    assert forwards[0] == ["0", "logs", "small", "1.5", str(2**30)]
    assert [line[:3] for line in forwards] == [list(map(str, row[:3])) for row in rows]
    assert written[1][1:] == forwards[::-1]


def test_the_report_is_self_contained_and_escapes_names(tmp_path: Path) -> None:
    rows = [row for row in series(DAY, lambda _: (0.1, 50), node="<script>x</script>") if not 3e4 < row[0] < 5e4]
    (tmp_path / "t.csv").write_text(as_csv(rows))
    replay(tmp_path / "t.csv", "--html", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;x" in page
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", page)
    drawn = re.findall(r'<path class="own" d="([^"]+)"', page)
    assert [path.count("M") for path in drawn] == [2, 2], "a line for CPU and one for memory, each broken at the gap"


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ("0,w,n,0,0", "Nothing could be scored"),
        ("0,w,n,0,0\n60,w,n,0,0\n120,w,n,0,0", "within daemonfit's warm-up"),
        ("0,w,n,1,1\n0,w,n,1,1", "Counted once: 1 repeated row"),
        ("0,w,n,1,1\n0,W,n,1,1", "Kept apart, although alike: 'W' and 'w'"),
    ],
)
def test_odd_traces_get_a_note(rows: str, note: str, tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    (tmp_path / "t.csv").write_text(f"{HEADER}\n{rows}\n")
    replay(tmp_path / "t.csv", "--html", tmp_path / "r.html", "--json", tmp_path / "r.json")
    assert note in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "cannot read absent.csv: No such file"),
        ("trace.csv --sizes ./trace.csv", "it is also the trace"),
        ("trace.csv --sizes a --html a", "it is also another output"),
        ("trace.csv --html absent/r.html", "no such folder"),
        ("trace.csv --sizes - --json", "only one of"),
        ("trace.csv --birth-cpu lots", "--birth-cpu: 'lots' is not a quantity"),
        ("trace.csv --birth-memory 0", "--birth-memory: 0 is too small"),
    ],
)
def test_bad_arguments(arguments: str, cause: str, trace: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(trace.parent)
    with pytest.raises(UserError, match=cause):
        replay(*arguments.split())


def test_a_bad_trace_leaves_earlier_output_alone(tmp_path: Path) -> None:
    (tmp_path / "t.csv").write_text(f"{HEADER}\n0,w,n,x,1\n")
    (tmp_path / "sizes.csv").write_text("earlier")
    with pytest.raises(UserError, match=r"^t\.csv: line 2: cpu_cores"):
        replay(tmp_path / "t.csv", "--sizes", tmp_path / "sizes.csv")
    assert (tmp_path / "sizes.csv").read_text() == "earlier"


def test_a_pipe_in_an_ascii_locale() -> None:
    program = "import sys; from agent.cli.main import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", program, "replay", "-", "--sizes", "-"],
        input=f"{HEADER}\n0,zoë,n,1,1\n".encode(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        check=True,
    )
    assert done.stdout.decode().splitlines()[1] == "0,zoë,n,0.1,134217728"


def test_memory_does_not_grow_with_rows() -> None:
    def peak(step: int) -> int:
        with Trace() as trace:
            read_into(trace, as_csv(series(15 * DAY, lambda _: (0.1, 50), step=step)))
            tracemalloc.start()
            play(trace, draw=True)
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most

    # Growth with rows would show in both tries, unlike something that the process happens to allocate once.
    few_rows = peak(3600)
    assert min(peak(600), peak(600)) < few_rows + 32 * 1024


def test_tight_nodes_keep_what_a_delayed_increase_would_miss(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    path = tmp_path / "trace.csv"
    path.write_text(as_csv(series(5 * DAY, lambda time: (0.4 if time % DAY < DAY / 4 else 0.02, 50))))

    def shortfalls(*flags: str) -> float:
        replay(path, "--json", *flags)
        return json.loads(capsys.readouterr().out)["scores"]["daemonfit"]["cpu_shortfall"]

    assert shortfalls() < 0.02
    assert shortfalls("--growth-delay", "6h") > 0.15
    assert shortfalls("--growth-delay", "6h", "--tight-nodes") == 0
