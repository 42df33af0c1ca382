"""The pods that wait for room, and that take a daemon's as soon as its pod has gone."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from agent.model.daemon_set import Placement, Toleration
from agent.model.node import Node
from agent.model.quantity import CPU, MEMORY, Amounts

LANDING_SECONDS = 10
"""A pod that has left the queue may not be in its node's report for this long."""


def tolerates(tolerations: Iterable[Toleration], node: Node) -> bool:
    """Taints are compared by their keys alone."""
    tolerated = {each.key for each in tolerations}
    return "" in tolerated or node.taints <= tolerated


class Applicant(Struct, frozen=True, eq=False):
    """What an application's pod asks of a node. Pods that ask the same share one of these."""

    requests: Amounts
    placement: Placement = Placement()

    def may_land_on(self, node: Node) -> bool:
        """Ports, volumes and other pods are not looked at."""
        return tolerates(self.placement.tolerations, node) and self.placement.selects(node)


class Queue(Struct):
    """It counts the applications' pods that the scheduler has found no room for."""

    applicants: Counter[Applicant] = field(default_factory=Counter)
    shortened_at: float = 0

    def follow(self, old: Applicant | None, new: Applicant | None, now: float) -> None:
        if new:
            self.applicants[new] += 1
        if old:
            self.applicants[old] -= 1
            self.shortened_at = now
            if not self.applicants[old]:
                del self.applicants[old]

    def copy(self) -> "Queue":
        return Queue(self.applicants.copy(), self.shortened_at)

    def waiting_for(self, node: Node, room: Amounts) -> Iterator[tuple[Amounts, int]]:
        """Yields the requests of the pods that may land in this room on the node, and how many ask for each."""
        cpu, memory = room.get(CPU, 0), room.get(MEMORY, 0)
        for each, pods in self.applicants.items():
            if each.requests[MEMORY] <= memory and each.requests[CPU] <= cpu and each.may_land_on(node):
                yield each.requests, pods

    def is_calm(self, now: float) -> bool:
        return not self.applicants and now - self.shortened_at >= LANDING_SECONDS
