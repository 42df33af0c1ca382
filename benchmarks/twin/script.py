"""What happens to both twins, as plain data that a seed decides. All of it is synthetic. Memory is in MiB."""

import random
from dataclasses import dataclass

NODE_MEBIBYTES = 2048
LEAK_SECONDS = 20
SPIKE_SECONDS = 2
ACTS_AFTER_THE_OUTAGE = 5
"""They fill the wait for a stranded pod's replacement."""


@dataclass(frozen=True)
class Daemon:
    name: str
    request: int
    limit: int
    use: int
    critical: bool = False


@dataclass(frozen=True)
class Application:
    name: str
    request: int
    use: int


@dataclass(frozen=True)
class Adopt:
    """Every daemon on daemonfit's side gets a default policy."""


@dataclass(frozen=True)
class Rollout:
    """A new revision, whose template's memory differs by this much."""

    daemon: str
    request_change: int = 0
    limit_change: int = 0


@dataclass(frozen=True)
class Leak:
    """It ends after LEAK_SECONDS, or with the process."""

    daemon: str
    per_second: int


@dataclass(frozen=True)
class Spike:
    daemon: str
    extra: int


@dataclass(frozen=True)
class Grow:
    """Its use from now on, also after a restart."""

    daemon: str
    use: int


@dataclass(frozen=True)
class Leave:
    application: str


@dataclass(frozen=True)
class RestartAgent:
    pass


@dataclass(frozen=True)
class Outage:
    """The coordinator stops, this daemon's pod is deleted and born again, and the coordinator returns."""

    daemon: str


Action = Adopt | Rollout | Leak | Spike | Grow | Leave | RestartAgent | Outage
Act = list[tuple[Action, float]]
"""Actions, each with the seconds until the next."""


@dataclass(frozen=True)
class Script:
    daemons: list[Daemon]
    applications: list[Application]
    """In order of arrival. They ask for more than the node has, so some are always Pending."""
    steps: Act


def write_script(seed: int, short: bool = False) -> Script:
    draw = random.Random(seed)
    # All memory requests but one are multiples of four, so a full twin still has room for a raise by 1Mi.
    oversized = [Daemon("logs", 300, 400, draw.randint(20, 40)), Daemon("metrics", 200, 256, draw.randint(20, 40))]
    guaranteed = Daemon("storage", 200, 200, draw.randint(20, 40))
    tight = [
        Daemon("network", 32, 100, draw.randint(45, 60), critical=True),
        Daemon("tracer", 24, 100, draw.randint(45, 60)),
        Daemon("exporter", 50, 100, draw.randint(35, 45)),
    ]
    ranges = [(440, 560), (160, 240), (160, 240), *[(64, 128)] * 16]
    requests = [draw.randrange(least, most + 1, 4) for least, most in ranges]
    applications = [
        Application(f"app-{n:02}", request, round(request * draw.uniform(0.8, 0.9)))
        for n, request in enumerate(requests)
    ]

    raised, reborn = draw.sample(oversized, 2)
    # These two arrive early enough to run on both sides.
    leaves, leaves_later = draw.sample(applications[1:3], 2)

    def leak(daemon: Daemon) -> Leak:
        return Leak(daemon.name, draw.randint(12, 20))

    first, second, third = map(leak, draw.sample([*tight, guaranteed], 3))
    acts: list[Act] = [
        [(Rollout(raised.name, request_change=1), 6)],
        [(first, 0), (second, 0), (third, LEAK_SECONDS + 5)],
        [(Spike(guaranteed.name, draw.randint(50, 70)), 5)],
        [(RestartAgent(), 3)],
        [(Leave(leaves.name), 5)],
    ]
    if not short:
        grown, anybody = draw.choice(oversized), [*oversized, guaranteed, *tight]
        acts += [
            [(Grow(grown.name, round(grown.request * draw.uniform(0.4, 0.6))), 8), (Leave(leaves_later.name), 10)],
            [(leak(draw.choice(oversized)), LEAK_SECONDS + 5)],
            [(leak(draw.choice(tight)), 2), (RestartAgent(), LEAK_SECONDS)],
            [(Rollout(draw.choice(oversized).name, request_change=-4 * draw.randint(2, 8)), 8)],
            [(Rollout(draw.choice(tight).name, limit_change=draw.randint(8, 32)), 8)],
            *([(Rollout(daemon.name), 8)] for daemon in draw.sample(anybody, 2)),
            *([(Spike(daemon.name, draw.randint(30, 70)), 5)] for daemon in draw.sample(anybody, 2)),
        ]
    draw.shuffle(acts)

    # A rollout would cure a stranded pod, and a leak would spare it, so nothing more happens to the reborn daemon.
    others = [act for act in acts if all(getattr(action, "daemon", None) != reborn.name for action, _ in act)]
    after = others[-ACTS_AFTER_THE_OUTAGE:]
    before = [act for act in acts if not any(act is each for each in after)]
    ordered = [[(Adopt(), 15)], *before, [(Outage(reborn.name), 0)], *after]
    return Script([*oversized, guaranteed, *tight], applications, [step for act in ordered for step in act])
