import io

import pytest

from agent.cli.main import main
from agent.model.errors import UserError
from agent.replay.input import trace
from tests.replay.traces import HEADER


def test_too_many_instances_are_refused_at_the_line_that_adds_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(trace, "MAX_INSTANCES", 3)
    rows = "".join(f"{60 * index},logs,node-{index},0.1,1000000\n" for index in range(5))
    (path := tmp_path / "trace.csv").write_text("time,workload,node,cpu_cores,memory_bytes\n" + rows)
    assert main(["replay", str(path)]) == 2
    assert "line 5: more than 3 pairs of workload and node" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("start", "filling", "cause"),
    [
        ("", "x", "it is above the limit of 64 KiB a line"),
        ('"', "x\n", "the row is above the limit of 64 KiB; is a quote left open"),
        ("", '"\n",', "the row is above the limit of 64 KiB"),
    ],
    ids=["line", "open quote", "many quoted lines"],
)
def test_a_long_row_is_refused_without_reading_it_all(start, filling, cause):
    data = f"{HEADER}\n{start}{filling * 2**20}".encode()
    raw = io.BufferedReader(io.BytesIO(data))
    with trace.Trace() as plain, pytest.raises(UserError, match=f"line 2: {cause}") as refusal:
        plain.read(raw)
    assert raw.tell() < 2**17, refusal
