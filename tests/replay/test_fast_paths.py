"""Whatever makes a replay fast must change nothing in it."""

import io
import math
import random

import pytest

from agent.model.errors import UserError
from agent.model.quantity import GI, MI
from agent.replay import play as playing
from agent.replay.input import rows as reading
from agent.replay.input.trace import Trace
from agent.replay.methods import baselines, daemonfit
from agent.replay.output import summarize
from agent.replay.play import DEFAULT_BIRTH, ROOMY, Coordinator, Nodes, Part, Player, Pooled, play
from agent.replay.report import render_report
from tests.replay.traces import DAY, HEADER, HOUR, as_csv, busy_fleet, read_into, step_in_full


def unruly_fleet(seed, days, step):
    """Swings, spikes, leaks, gaps and repeated rows. In `churn`, nodes come and go."""
    noise, rows = random.Random(seed), []
    for workload, nodes in (("steady", 2), ("churn", 6)):
        for node in range(nodes):
            cores, scale, leak = node + 2, (node + 2) * noise.lognormvariate(0, 0.1), noise.choice((0, 40))
            late = noise.randrange(int(days * DAY * 0.4), int(days * DAY / 2), 7) if node >= 4 else 0
            gap = noise.uniform(0, days * DAY)
            for time in range(late, int(days * DAY - late / 2), step):
                load = scale * (2 + math.sin(2 * math.pi * time / DAY)) * noise.lognormvariate(0, 0.15)
                load *= 6 if noise.random() < 0.01 and (workload == "steady" or time > days * DAY / 2) else 1
                memory = round((30 + 20 * load + leak * time / DAY) * MI)
                row = f"{time},{workload},node-{node},{0.03 * load:.6f},{memory},{cores},{cores * 4 * GI}"
                rows += [] if 0 < time - gap < days * HOUR else [(time, row)] * (1 + (noise.random() < 0.01))
    if seed % 2:
        rows.sort()
    return "\n".join([f"{HEADER},node_cpu_cores,node_memory_bytes", *(row for _, row in rows), ""])


def row_by_row(trace, nodes):
    """One process, and nothing put off."""
    pooled = {instance.workload: Pooled(trace, DEFAULT_BIRTH) for instance in trace.instances}
    players = [
        Player(trace, n, pooled[each.workload], DEFAULT_BIRTH, True, nodes, Part.BOTH)
        for n, each in enumerate(trace.instances)
    ]
    coordinator, sizes = Coordinator(trace, [player.sizer for player in players]), []
    for time, number, line, millicores, memory_bytes in trace:
        if time >= coordinator.due:
            coordinator.advance(time)
        sizes.append((line, players[number].take(time, millicores, memory_bytes)))
        players[number].settle()
    for player in players:
        player.finish()
    return sizes, sorted(players, key=lambda player: player.instance)


@pytest.mark.parametrize(
    ("seed", "days", "step", "nodes"),
    [(1, 8.5, 3600, ROOMY), (2, 0.8, 300, ROOMY), (3, 0.15, 50, ROOMY), (4, 4, 1800, Nodes(True, 6 * HOUR))],
)
def test_sizes_are_those_of_a_full_step_on_every_row(monkeypatch, seed, days, step, nodes):
    monkeypatch.setattr(playing, "ROWS_PER_JOB", 1)
    monkeypatch.setattr(playing, "UNSETTLED_ROWS", 150)
    monkeypatch.setattr(playing, "BLOCK_ROWS", 97)
    with Trace() as trace:
        read_into(trace, unruly_fleet(seed, days, step))

        def fast(jobs):
            sizes = []
            return sizes, play(trace, DEFAULT_BIRTH, True, lambda *size: sizes.append(size), nodes, jobs)

        def result(sizes, players):
            summary = summarize("trace", trace, players, DEFAULT_BIRTH, nodes)
            return sizes, summary, render_report(summary, players)

        alone, shared = result(*fast(1)), result(*fast(4))
        monkeypatch.setattr(daemonfit.DaemonfitSizer, "step", step_in_full)
        full = result(*row_by_row(trace, nodes))
        assert len(playing._shares(trace, 4)) == 4 and trace.repeated_rows
        births = {point[1]: size for point, (_, size) in reversed(list(zip(trace, full[0], strict=True)))}
    assert set(births.values()) > {DEFAULT_BIRTH}
    assert len({size for _, size in full[0]}) > 15
    assert alone == full
    assert shared == full


def test_vpas_percentiles_are_those_of_a_fresh_count():
    noise = random.Random(5)
    kept, fresh = baselines._Histogram(baselines.FIRST_CPU_BUCKET), baselines._Histogram(baselines.FIRST_CPU_BUCKET)
    for time in range(0, 120 * DAY, HOUR):
        for value in (noise.lognormvariate(4, 1), noise.lognormvariate(5, 0.2)):
            kept.add(value, 1, time)
            fresh.add(value, 1, time)
        fresh.may_have_moved = True
        assert kept.percentiles() == fresh.percentiles()


def outcome(text):
    reader = reading.RowReader(io.StringIO(text, newline=""), skip_missing=True)
    try:
        return [row for rows in reader.in_bulk() for row in zip(*rows, strict=True)], reader.skipped
    except UserError as error:
        return str(error)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "# 1,logs,a,0.1,100",
        HEADER,
        '1,"logs","a, b",250m,40 MiB',
        '1,logs,a,0.1,"100\n"',
        '1,logs,"a,0.1,100',
        "2026-01-31T12:00:00Z, logs ,a\u200b,0.1,1e8",
        "1,logs,a,nan,100",
        "1,logs,a,0.1,",
        "1,logs,a,-1,100",
        "1,logs,a,1e7,100",
        f"1,logs,a,0.1,{2**61}",
        "1,logs,a,0.1",
        "1,logs,a,0.1,100,",
        "1,logs,a,0.1,100,7",
        "1,logs,,0.1,100",
        "1,logs,a\0,0.1,100",
    ],
)
def test_reading_in_bulk_gives_the_rows_and_errors_of_reading_with_care(monkeypatch, line):
    lines = as_csv(busy_fleet(4 * HOUR)).splitlines()
    monkeypatch.setattr(reading, "LOOKAHEAD_ROWS", 3)
    monkeypatch.setattr(reading, "BULK_LINES", 4)
    texts = ["\n".join([*lines[:place], line, *lines[place:]]) for place in (8, 9, 10, 11, len(lines))]
    in_bulk = list(map(outcome, texts))
    monkeypatch.setattr(reading, "LOOKAHEAD_ROWS", len(lines) + 1)
    assert in_bulk == list(map(outcome, texts))
