"""A reason says what holds the pod, and names a leak only on evidence."""

import math

import pytest

from agent.model.node import Host
from agent.model.quantity import DAY, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.model.sample import Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.sizing.decide.choice import decide
from agent.sizing.usage.history import ContainerHistory
from tests.sizing.builders import NOW, anonymous, pod, policy, situation, size, watched
from tests.sizing.model_node import Use
from tests.sizing.test_situations import running


def suspicions(history, mebibytes, seconds):
    for time in range(0, seconds, 300):
        sample = Sample(time=time, seconds=300, memory=anonymous(round(mebibytes(time) * MI)))
        history.observe(sample, Size(), Host(), Settings())
        yield history.seems_to_leak


SHAPES = {
    "a leak": (lambda t: 100 + 10 * t / HOUR, True),
    "a slow leak under a collector's sawtooth": (lambda t: 100 + t / HOUR + t % 1500 / 50, True),
    "flat after its start": (lambda t: min(1 + t / 300, 7), False),
    "a backlog of three hours": (lambda t: 20 + (t - DAY) / 20 * (0 < t - DAY < 3 * HOUR), False),
    "a cache that fills in four hours": (lambda t: min(16 + 50 * t / HOUR, 216), False),
    "a cache that fills ever more slowly": (lambda t: 500 - 480 * math.exp(-t / (5 * HOUR)), False),
}


@pytest.mark.parametrize(("mebibytes", "leaks"), SHAPES.values(), ids=SHAPES)
def test_only_a_lasting_rise_is_a_leak(mebibytes, leaks):
    seen = list(suspicions(ContainerHistory(), mebibytes, 2 * DAY))
    assert (any(seen), seen[-1]) == (leaks, leaks)


@pytest.mark.parametrize(
    ("sizes", "apart", "leaks"),
    [((100, 200, 300), 2 * HOUR, True), ((100, 200, 300, 400), 300, False), ((200,) * 4, 2 * HOUR, False)],
)
def test_kills_show_a_leak_if_they_recur_at_rising_sizes(sizes, apart, leaks):
    history = ContainerHistory()
    for amount in sizes:
        assert not any(suspicions(history, lambda _: 50, apart))
        history.record_kill(str(amount), amount * MI, 0)
    assert history.seems_to_leak == leaks
    history.start_revision()
    assert not history.seems_to_leak


def test_a_backlog_at_the_ceiling_is_no_leak():
    world, daemon = running(pod(cpu="10m", memory="32Mi/64Mi"), Use(9, 20 * MI))
    world.run(2 * HOUR, every=600)
    world.climb(daemon, 250 * MI, 10 * MI)
    world.run(60)
    assert daemon.decision.reason == Reason.MAX_LIMIT


@pytest.mark.parametrize("bounds", [{}, {"max_limit": {"memory": "300Mi"}}])
def test_a_leak_does_not_hide_that_the_node_is_full(bounds):
    world, daemon = running(pod(cpu="10m", memory="100Mi/300Mi"), Use(9, 90 * MI), policy(**bounds))
    world.fill({MEMORY: 0})
    while daemon.uses["main"].memory < 290 * MI:
        daemon.uses["main"].memory += 2 * MI
        world.run(600, every=600)
    assert daemon.decision.reason in (Reason.NO_ROOM, Reason.NODE_MEMORY)
    assert "look for a leak" in daemon.decision.message


def waited(record):
    record.containers["main"].waits.waited_at = NOW


def killed(record):
    record.containers["main"].record_kill("earlier", 200 * MI, NOW - DAY)


def boosted(record):
    record.unboosted = {"main": size("10m")}


@pytest.mark.parametrize(
    ("cpu", "memory", "event", "reason"),
    [
        ("500m", "56Mi", waited, Reason.WAITING_FOR_CPU),
        ("10m", "56Mi", waited, Reason.RIGHT_SIZED),
        ("10m", "200Mi/400Mi", killed, Reason.AFTER_OOM_KILL),
        ("10m", "56Mi", boosted, Reason.STARTUP_BOOST),
    ],
)
def test_a_floor_is_named_if_it_is_what_holds_the_size(cpu, memory, event, reason):
    subject = pod(cpu=cpu, memory=memory)
    event(record := watched(subject, "9m", "50Mi"))
    assert decide(situation(subject, record)).decision.reason == reason
