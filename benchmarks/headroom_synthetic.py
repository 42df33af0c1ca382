"""Seeded, synthetic memory use, of kinds that the public traces lack."""

import random
from collections.abc import Callable, Iterator

from agent.model.quantity import DAY, MI
from agent.replay.play import Method
from agent.replay.score import Score
from benchmarks.headroom_replay import Recording, Row
from tests.replay.traces import scores

INTERVAL = 300
SAMPLES_A_DAY = round(DAY / INTERVAL)
WORKLOADS, NODES = 4, 10
MILLICORES = 10


def small_steps(noise: random.Random) -> Iterator[float]:
    """About 10 MiB. About once a day it takes 1 to 3 MiB more, and half as often it gives all that back."""
    base = level = noise.uniform(7, 13)
    while True:
        if (chance := noise.random() * SAMPLES_A_DAY) < 1:
            level += noise.uniform(1, 3)
        elif chance < 1.5:
            level = base
        yield level + noise.uniform(0, 0.2)


def long_tail(noise: random.Random) -> Iterator[float]:
    """400 to 600 MiB, with about three spikes a day. Half add less than 6%, and one in 30 more than 70%."""
    base = noise.uniform(400, 600)
    while True:
        spike = 0.1 * (noise.paretovariate(1.6) - 1) if noise.random() * SAMPLES_A_DAY < 3 else 0
        yield base * (noise.uniform(1, 1.01) + spike)


KINDS: dict[str, tuple[Callable[[random.Random], Iterator[float]], int]] = {
    "Small, with steps, 3 days": (small_steps, 3),
    "Small, with steps, 14 days": (small_steps, 14),
    "Long-tailed, 3 days": (long_tail, 3),
    "Long-tailed, 14 days": (long_tail, 14),
}


def _rows(kind: str) -> Iterator[Row]:
    mebibytes, days = KINDS[kind]
    uses = [mebibytes(random.Random(seed)) for seed in range(WORKLOADS * NODES)]
    return (
        Row(sample * INTERVAL, number, MILLICORES, next(use) * MI)
        for sample in range(days * SAMPLES_A_DAY)
        for number, use in enumerate(uses)
    )


def synthetic_recording(kind: str) -> Recording:
    numbers = range(WORKLOADS * NODES)
    return Recording([_rows(kind)], [str(number // NODES) for number in numbers], [INTERVAL] * len(numbers))


def synthetic_scores(kind: str) -> dict[Method, Score]:
    return scores((time, str(n // NODES), str(n), cpu / 1000, round(memory)) for time, n, cpu, memory in _rows(kind))
