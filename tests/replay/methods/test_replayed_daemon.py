import math
import random

import pytest

from agent.model.pod import Workload
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.sample import Memory, Sample
from agent.model.size import Size
from agent.replay.methods.daemonfit import IdealPod, ReplayedDaemon
from tests.replay.traces import DAY, HOUR

STEP, SAMPLES = 900, 3 * DAY // 900
LARGE, SMALL = {CPU: 300, MEMORY: 600 * MI}, {CPU: 20, MEMORY: 64 * MI}
SHAPES = {
    "requests": (Size(LARGE), False),
    "limits": (Size(SMALL, LARGE), False),
    "tight limits": (Size(SMALL, {CPU: 60, MEMORY: 150 * MI}), False),
    "requests near the need": (Size({CPU: 150, MEMORY: 230 * MI}), False),
    "memory request at its limit": (Size(LARGE, {MEMORY: LARGE[MEMORY]}), False),
    "guaranteed": (Size(LARGE, LARGE), False),
    "critical": (Size(LARGE), True),
    "critical, short of memory": (Size({CPU: 300, MEMORY: 64 * MI}), True),
    "critical, around its CPU": (Size({CPU: 90, MEMORY: 600 * MI}), True),
    "best effort": (Size(), False),
}


def requests_over_time(size, critical, seed):
    """With a rollout and, for odd seeds, a kill."""
    noise, daemon, found = random.Random(seed), ReplayedDaemon(Workload("logging", "logs"), {}, critical), []
    for number in range(SAMPLES):
        now = number * STEP
        daemon.follow("old" if number < SAMPLES / 3 else "new", {"main": size}, {}, now)
        load = (2 + math.sin(2 * math.pi * now / DAY)) * noise.lognormvariate(0, 0.1) * (2 if number == 50 else 1)
        used = round((60 + 20 * load) * MI)
        memory = Memory(usage=used, anonymous=used)
        daemon.observe("main", Sample(time=now, seconds=STEP, cpu_millicores=30 * load, memory=memory))
        if seed % 2 and number == SAMPLES // 2:
            daemon.note_kill("main", now)
        daemon.advance(now)
        found.append(daemon._ideal.sizes["main"].requests)
    return found, daemon.resizes, daemon.entry()


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("shape", SHAPES)
def test_most_decisions_are_skipped_and_that_changes_nothing(monkeypatch, shape, seed):
    steps, step = [], IdealPod.step
    monkeypatch.setattr(IdealPod, "step", lambda pod, now: steps.append(now) or step(pod, now))
    skipping = requests_over_time(*SHAPES[shape], seed)
    assert len(steps) < SAMPLES * 2 / 3
    monkeypatch.setattr(ReplayedDaemon, "_is_quiet", lambda *_: False)
    assert skipping == requests_over_time(*SHAPES[shape], seed)


def short_lives(size, critical, seed):
    """A new pod every two hours, each with another level of use, sampled each minute."""
    noise, daemon, found = random.Random(seed), ReplayedDaemon(Workload("logging", "logs"), {}, critical), []
    for pod in range(3):
        cpu, mebibytes = noise.choice((3, 40, 400)), noise.choice((30, 60, 110))
        for now in range(pod * 2 * HOUR, (pod + 1) * 2 * HOUR, 60):
            daemon.follow(f"pod-{pod}", {"main": size}, {}, now)
            used = round(mebibytes * noise.uniform(1, 1.05) * MI)
            millicores, memory = cpu * noise.uniform(1, 1.1), Memory(usage=used, anonymous=used)
            daemon.observe("main", Sample(time=now, seconds=60, cpu_millicores=millicores, memory=memory))
            daemon.advance(now)
            found.append(daemon._ideal.sizes["main"])
    return found, daemon.resizes, daemon.entry()


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("shape", ["requests", "limits", "requests near the need", "critical, short of memory"])
def test_what_a_warm_up_holds_back_needs_no_decision(monkeypatch, shape, seed):
    steps, step = [], IdealPod.step
    monkeypatch.setattr(IdealPod, "step", lambda pod, now: steps.append(now) or step(pod, now))
    skipping = short_lives(*SHAPES[shape], seed)
    assert len([now for now in steps if now < HOUR]) < 10
    monkeypatch.setattr(ReplayedDaemon, "_is_quiet", lambda *_: False)
    assert skipping == short_lives(*SHAPES[shape], seed)
