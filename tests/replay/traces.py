"""Small synthetic traces."""

import io
import math
import random
from collections.abc import Callable, Iterable

from agent.model.quantity import MI
from agent.replay.input.rows import Decimal
from agent.replay.input.trace import Trace
from agent.replay.methods.daemonfit import DaemonfitSizer
from agent.replay.methods.sizer import Requests
from agent.replay.output import scores_of
from agent.replay.play import Method, play
from agent.replay.score import Score

HEADER = "time,workload,node,cpu_cores,memory_bytes"
HOUR, DAY = 3600, 86400

Row = tuple[float, str, str, float, float]


def as_csv(rows: Iterable[Row]) -> str:
    return "".join(f"{line}\n" for line in (HEADER, *(",".join(map(str, row)) for row in rows)))


def series(seconds: int, use: Callable[[int], tuple[float, float]], node: str = "a", step: int = 900) -> list[Row]:
    """`use` gives cores and MiB."""
    return [(time, "logs", node, use(time)[0], round(use(time)[1] * MI)) for time in range(0, seconds, step)]


def busy_fleet(seconds: int = 2 * DAY, step: int = 900) -> list[Row]:
    """Three nodes of different sizes, with a daily swing and noise."""
    noise = random.Random(7)
    rows: list[Row] = []
    for time in range(0, seconds, step):
        for node, scale in (("small", 1), ("medium", 10), ("large", 60)):
            load = scale * (2 + math.sin(2 * math.pi * time / DAY)) * noise.uniform(0.9, 1.1)
            rows.append((time, "logs", node, round(0.005 * load, 6), round((20 + 8 * load) * MI)))
    return rows


def read_into(trace: Trace, data: str | bytes, decimal: Decimal | None = None, **options: object) -> Trace:
    raw = io.BytesIO(data.encode() if isinstance(data, str) else data)
    trace.read(io.BufferedReader(raw), decimal, **options)
    return trace


def step_in_full(sizer: DaemonfitSizer, time: float, millicores: float, memory_bytes: float) -> Requests:
    """Stands in for `DaemonfitSizer.step`, and leaves nothing out for any row."""
    in_force, now = sizer._requests, time + sizer._interval
    sizer._observe_in_full(now, millicores, round(memory_bytes))
    sizer._pod.step(now)
    sizer._note_size()
    return in_force


def scores(rows: Iterable[Row]) -> dict[Method, Score]:
    with Trace() as trace:
        return scores_of(play(read_into(trace, as_csv(rows))))


def sizes(rows: Iterable[Row]) -> list[tuple[float, float]]:
    """daemonfit's, in order of time."""
    found: list[tuple[float, float]] = []
    with Trace() as trace:
        play(read_into(trace, as_csv(rows)), on_size=lambda _, requests: found.append(requests))
    return found
