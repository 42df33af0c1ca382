"""From the pods that were seen in each step to who was down and who was preempted. Memory is in MiB."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from benchmarks.incident.count import COORDINATOR
from benchmarks.incident.script import KINDS, SIDES, WITH
from benchmarks.incident.upkeep.script import Action, Layout, Script, Step

APPLICATIONS = FILLER, LATECOMER = ("filler", "latecomer")
"""The first takes a node's room, and the second is Pending when a step begins."""
STUCK_SECONDS = 2
"""On a twin, nothing makes room for a pod that the scheduler has given up on for this long."""
UNMANAGED_SECONDS = 20
"""A daemon without a policy gets this long for daemonfit to make room."""
LOST_SECONDS = 90


class Seen(NamedTuple):
    name: str
    node: str
    """Where it is, or wants to be."""
    workload: str
    request: float
    ready: bool = False
    ending: bool = False
    stuck: bool = False
    """It is unschedulable, and preempts nobody."""


class Look(NamedTuple):
    time: float
    pods: list[Seen]

    def of(self, node: str, *workloads: str) -> list[Seen]:
        return [pod for pod in self.pods if pod.node == node and pod.workload in workloads]

    def daemons(self, node: str) -> set[str]:
        return {pod.workload for pod in self.pods if pod.node == node} - set(APPLICATIONS)

    @property
    def has_coordinator(self) -> bool:
        return any(pod.workload == COORDINATOR and pod.ready for pod in self.pods)


@dataclass
class Take:
    """A step as it was played. At the first look the nodes are full, and nothing has been replaced yet."""

    step: Step
    layouts: dict[str, Layout]
    looks: list[Look] = field(default_factory=list)


@dataclass(frozen=True)
class Absence:
    seconds: float
    lost: bool = False
    """It was not back when the step ended."""
    with_coordinator: float = 0
    """The part of those seconds in which a coordinator was Ready."""


@dataclass
class Outcome:
    """One step on one node."""

    held: float
    born: float | None
    """The request of the successor, when it was first Ready."""
    absences: dict[str, Absence]
    """Of the daemon that was replaced, and of any other that was down."""
    preempted: list[str]
    kept: list[str]
    """The applications that were placed at the end."""


@dataclass
class Race:
    """One step on a node and its twin."""

    step: Step
    kind: str
    layout: Layout
    ours: Outcome
    twin: Outcome


@dataclass
class Counts:
    seed: int
    unmanaged: str
    races: list[Race]


def count(script: Script, takes: list[Take]) -> Counts:
    races = [
        Race(take.step, kind.name, take.layouts[kind.name], *(_outcome(take, kind.node(side)) for side in SIDES))
        for take in takes
        for kind in KINDS
    ]
    return Counts(script.seed, script.unmanaged, races)


def absences(take: Take, node: str) -> dict[str, Absence]:
    found = {daemon: _absence(take, node, daemon) for daemon in sorted(take.looks[0].daemons(node))}
    return {daemon: each for daemon, each in found.items() if each.seconds or each.lost or daemon == take.step.daemon}


def is_over(take: Take, unmanaged: str) -> bool:
    """Whether every daemon is back, or has had all the time that could help it."""
    first, *_, last = take.looks

    def is_decided(node: str, side: str, daemon: str) -> bool:
        if side == WITH:
            return last.time - first.time >= (UNMANAGED_SECONDS if daemon == unmanaged else LOST_SECONDS)
        hopeful = (look.time for look in take.looks if not _is_stuck(look, node, daemon))
        return last.time - max(hopeful) >= STUCK_SECONDS or last.time - first.time >= LOST_SECONDS

    return all(
        is_decided(kind.node(side), side, daemon)
        for kind in KINDS
        for side in SIDES
        for daemon, absence in absences(take, kind.node(side)).items()
        if absence.lost
    )


def _is_stuck(look: Look, node: str, daemon: str) -> bool:
    is_room_coming = any(pod.ending for pod in look.pods if pod.node == node)
    return any(pod.stuck for pod in look.of(node, daemon)) and not is_room_coming


def _successors(take: Take, look: Look, node: str) -> list[Seen]:
    old = {pod.name for pod in take.looks[0].of(node, take.step.daemon)}
    return [pod for pod in look.of(node, take.step.daemon) if pod.name not in old]


def _absence(take: Take, node: str, daemon: str) -> Absence:
    """Once a rollout has reached the node, only a successor counts. So a surge lasts until its new pod is Ready."""
    is_rolled, is_reached, down = daemon == take.step.daemon, take.step.action == Action.SURGE, []
    for look in take.looks:
        successors = _successors(take, look, node) if is_rolled else []
        is_reached = is_rolled and (is_reached or bool(successors))
        down.append(not any(pod.ready for pod in (successors if is_reached else look.of(node, daemon))))
    spans = [
        (look, later.time - look.time)
        for (look, later), is_down in zip(pairwise(take.looks), down, strict=False)
        if is_down
    ]
    return Absence(
        seconds=sum(seconds for _, seconds in spans),
        lost=down[-1] or (is_rolled and not is_reached),
        with_coordinator=sum(seconds for look, seconds in spans if look.has_coordinator),
    )


def _outcome(take: Take, node: str) -> Outcome:
    """The script ends no application during a step. One that ends was preempted, by the scheduler or the kubelet."""
    first, *_, last = take.looks
    living = {pod.name: pod for pod in last.of(node, *APPLICATIONS) if not pod.ending}
    births = (pod.request for look in take.looks for pod in _successors(take, look, node) if pod.ready)
    return Outcome(
        held=sum(pod.request for pod in first.of(node, take.step.daemon)),
        born=next(births, None),
        absences=absences(take, node),
        preempted=sorted(pod.workload for pod in first.of(node, *APPLICATIONS) if pod.name not in living),
        kept=sorted(pod.workload for pod in living.values() if not pod.stuck),
    )
