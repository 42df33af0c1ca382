"""What Karpenter and Cluster Autoscaler take the daemons of a node to request."""

import random

from benchmarks.autoscalers_fleet import TICK, TYPES, DaemonSet, Load, Machine, NodeType, summed

POLL_SECONDS = 60
CANDIDATE_SECONDS = 60


class Karpenter:
    """It goes by the newest pod of each DaemonSet, which it looks up once a minute, each at its own second."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._samples: dict[DaemonSet, Load] = {}
        self._looks_at: dict[DaemonSet, float] = {}
        self.overheads: dict[NodeType, Load] = {}

    def look(self, machines: list[Machine], daemon_sets: list[DaemonSet], now: float) -> None:
        for each in daemon_sets:
            if each not in self._looks_at:
                self._looks_at[each] = now - self._rng.randrange(0, POLL_SECONDS, TICK) + POLL_SECONDS
            elif now < self._looks_at[each]:
                continue
            else:
                self._looks_at[each] = now + POLL_SECONDS
            pods = [pod for machine in machines if (pod := machine.pods[each.daemon]).owner is each]
            if pods:
                self._samples[each] = max(pods, key=lambda pod: pod.created_at).requests
        self.overheads = {kind: self._sum([each for each in daemon_sets if kind in each.types]) for kind in TYPES}

    def _sum(self, daemon_sets: list[DaemonSet]) -> Load:
        return summed(self._samples.get(each, each.template) for each in daemon_sets)

    def daemons_on(self, machine: Machine, now: float) -> Load:
        """On every node it keeps room for daemons that are below the sample."""
        return Load(*map(max, machine.daemons, self._sum(machine.daemon_sets)))

    def replacements(self, machine: Machine) -> list[NodeType] | None:
        """Returns the types that may take the node's place, or None if it is to stay."""
        return [kind for kind in TYPES if kind.pool == machine.kind.pool and kind.cores < machine.kind.cores]


class ClusterAutoscaler:
    """In each loop it goes by any one node of each group, or else by the last that it saw, or the templates."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.overheads: dict[NodeType, Load] = {}

    def look(self, machines: list[Machine], daemon_sets: list[DaemonSet], now: float) -> None:
        for kind in TYPES:
            group = [each for each in machines if each.kind is kind and each.takes_pods(now - CANDIDATE_SECONDS)]
            if group:
                self.overheads[kind] = self._rng.choice(group).daemons
            elif kind not in self.overheads:
                self.overheads[kind] = summed(each.template for each in daemon_sets if kind in each.types)

    def daemons_on(self, machine: Machine, now: float) -> Load:
        """A copy of the sample stands in for a node that is starting."""
        return machine.daemons if now >= machine.opens_at else self.overheads[machine.kind]

    def replacements(self, machine: Machine) -> list[NodeType] | None:
        """It only removes nodes, and only those that are under half full."""
        return [] if 2 * machine.free > machine.kind.allocatable.millicores else None
