"""Which daemon is replaced when, and what is Pending then, as plain data that a seed decides. Memory is in MiB."""

import random
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from benchmarks.incident.count import AGENT
from benchmarks.incident.daemons import CRITICAL, DAEMONS, Daemon
from benchmarks.incident.script import KINDS
from tests.cluster.kit import mebibytes

PREEMPTING = "preempting"
"""A PriorityClass of 1000."""
SURGING = "haproxy"
"""Two of it can listen on one port."""
SLACK = 2
"""What a full node has left."""


class Action(StrEnum):
    ROLLOUT = "rollout"
    RAISE = "raised template"
    SURGE = "surge"
    QUOTA_PAUSED = "rollout under a used-up quota and a pause"
    QUOTA_DELETED = "rollout under a used-up quota, with the policy deleted"
    UPGRADE = "helm upgrade"
    OUTAGE = "rollout with no coordinator"


QUOTAS = (Action.QUOTA_PAUSED, Action.QUOTA_DELETED)


class Pending(StrEnum):
    SMALL = "small"
    """Applications have taken the freed room, and three more each fit into the predecessor's."""
    BETWEEN = "between"
    """The freed room is still free. One application fits into that and the predecessor's, and so not on the twin."""
    LARGE = "large"
    """Applications have taken the freed room, and one more does not fit into the predecessor's."""
    HUGE = "huge"
    """The freed room is still free, and one application does not fit even into both. Only a quota is in the way."""


class Crowd(NamedTuple):
    pending: Pending
    share: float
    """How much of the predecessor's room a Pending application would take."""


@dataclass(frozen=True)
class Step:
    action: Action
    daemon: str
    role: str
    crowds: dict[str, Crowd]
    """By kind of node."""
    raised_by: int = 0
    in_turn: bool = False
    """Whether the rollout takes one node at a time, and not both at once."""
    net: bool = False
    """Whether the admission net is installed by the end of the step."""


@dataclass(frozen=True)
class Script:
    seed: int
    daemons: list[Daemon]
    unmanaged: str
    """The one daemon that has no policy."""
    best_effort: str
    steps: list[Step]


def write_script(seed: int, *, has_net: bool = True) -> Script:
    """The net comes with the upgrade, which lies between the two outages. Without a net there is only the first."""
    draw = random.Random(f"upkeep {seed}")
    cast = {daemon.name: daemon for daemon in DAEMONS if daemon.name != "prometheus"}
    best_effort, unmanaged = draw.sample(("rsyslog", "node-exporter"), 2)
    preempting, plain = draw.sample(("pushgateway", "nginx"), 2)
    shrunk = (SURGING, "memcached", plain)
    cast[best_effort] = replace(cast[best_effort], requests={}, limits={})
    cast[preempting] = replace(cast[preempting], priority_class=PREEMPTING)
    critical = next(daemon for daemon in cast.values() if daemon.priority_class == CRITICAL)
    if draw.random() < 0.5:
        cast[critical.name] = replace(critical, requests={"cpu": critical.requests["cpu"]})
    racing = (Pending.SMALL, Pending.BETWEEN, Pending.LARGE)

    def step(action: Action, daemon: str, role: str, *certain: Pending, **more) -> Step:
        """The two kinds of node get different crowds, so that small applications never decide a step alone."""
        pending = [*certain, *draw.sample([each for each in racing if each not in certain], len(KINDS) - len(certain))]
        draw.shuffle(pending)
        shares = (round(draw.uniform(0.2, 0.9), 2) for _ in KINDS)
        crowds = {kind.name: Crowd(*crowd) for kind, *crowd in zip(KINDS, pending, shares, strict=True)}
        return Step(action, daemon, role, crowds, **more)

    raised = draw.choice(shrunk)
    raised_by = round(mebibytes(cast[raised].requests) * draw.uniform(0.05, 0.2))
    singles = [
        step(Action.ROLLOUT, draw.choice(shrunk), "shrunk", Pending.BETWEEN),
        step(Action.ROLLOUT, "syslog-ng", "Guaranteed"),
        step(Action.ROLLOUT, best_effort, "BestEffort"),
        step(Action.ROLLOUT, critical.name, "critical"),
        step(Action.ROLLOUT, preempting, PREEMPTING),
        step(Action.RAISE, raised, "shrunk", raised_by=raised_by),
        step(Action.SURGE, SURGING, "shrunk", Pending.LARGE, Pending.SMALL),
        step(draw.choice(QUOTAS), draw.choice(shrunk), "shrunk", Pending.HUGE, Pending.HUGE, in_turn=seed % 2 == 1),
        *(step(Action.ROLLOUT, unmanaged, "no policy") for _ in range(2)),
    ]
    outage = [
        step(Action.OUTAGE, preempting, PREEMPTING, Pending.LARGE),
        step(Action.OUTAGE, draw.choice(shrunk), "shrunk", Pending.LARGE),
    ]
    upgrade = step(Action.UPGRADE, AGENT, "daemonfit's own", Pending.SMALL, Pending.BETWEEN)
    draw.shuffle(singles)
    first, second, third = sorted(draw.choices(range(len(singles) + 1), k=3))
    before = [*singles[:first], *outage, *singles[first:second]]
    after = [upgrade, *singles[second:third], *(outage if has_net else ()), *singles[third:]]
    steps = [*before, *(replace(each, net=has_net) for each in after)]
    return Script(seed, list(cast.values()), unmanaged, best_effort, steps)


class Layout(NamedTuple):
    """How a node and its twin are filled for one step."""

    our_free: float
    twins_free: float
    request: int
    """Each Pending application's."""
    replicas: int


def lay_out(step: Step, crowd: Crowd, *, held: float, template: float, freed: float) -> Layout:
    """`held` is the predecessor's request, and `template` its twin's. `freed` is the whole node's, net of the agent."""
    if crowd.pending == Pending.SMALL:
        return Layout(SLACK, SLACK, max(round(crowd.share * held), 2 * SLACK), replicas=3)
    # The twin has room for its own new pod, so that it sets a time to beat.
    twins_free = SLACK + (template if step.action == Action.SURGE else step.raised_by)
    our_free = SLACK if crowd.pending == Pending.LARGE else max(twins_free + freed, SLACK)
    least, most = max(twins_free + template, our_free) + SLACK, our_free + held
    if crowd.pending == Pending.BETWEEN and least < most:
        return Layout(our_free, twins_free, int(least + crowd.share * (most - least)), replicas=1)
    return Layout(our_free, twins_free, int(max(least, most)) + 16, replicas=1)


def describe(step: Step) -> str:
    raised = f" by {step.raised_by}Mi" if step.raised_by else ""
    return f"{step.daemon} ({step.role}): {step.action}{raised}{', node by node' * step.in_turn}"
