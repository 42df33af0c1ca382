"""The room on a node, for a pod that is about to be born there.

A report's free room expires when no agent keeps it current. The node's pods can then confirm it, for one birth.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.birth.succession import is_surging, reported_room
from agent.fleet.state import Fleet, find
from agent.model.node import Node
from agent.model.pod import Pod, Workload
from agent.model.quantity import RESOURCES, Amounts, excess, larger, total
from agent.model.report import NodeReport


class Site(Struct, frozen=True):
    """What is known of the node."""

    node: Node
    free: Amounts
    pods: int
    present: frozenset[Workload | None]
    """The daemons that `free` and `pods` already count."""
    held_by_daemons: Amounts
    taken: dict[Workload | None, Amounts] | None = None
    """Where the pods were listed, this has each daemon's requests, and under None those of all other pods."""
    imagined: bool = False
    """The node does not exist, and is taken to get an agent."""

    def for_daemons(self, share: float | None) -> Amounts:
        """The free room that the cap on the daemons' share leaves them."""
        if share is None:
            return self.free
        cap = {resource: int(amount * share) for resource, amount in self.node.allocatable.items()}
        return {r: min(left, self.free.get(r, 0)) for r, left in excess(cap, self.held_by_daemons).items()}

    @classmethod
    def reported(cls, node: Node, report: NodeReport) -> "Site":
        facts = report.spec.node
        free = {r: min(facts.free.get(r, 0), node.allocatable.get(r, 0)) for r in RESOURCES}
        present = frozenset(entry.workload for entry in report.spec.daemons)
        return cls(
            node, free, min(facts.running_pods, node.max_pods), present, total(e.held for e in report.spec.daemons)
        )

    @classmethod
    def listed(cls, node: Node, pods: Sequence[Pod] | None) -> "Site":
        """None stands for pods that could not be listed."""
        living = [pod for pod in pods or () if not pod.finished]
        free = excess(node.allocatable, total(pod.reserved() for pod in living)) if pods is not None else {}
        present = frozenset(pod.workload for pod in living if not pod.terminating)
        taken = {w: total(pod.reserved() for pod in living if pod.workload == w) for w in {p.workload for p in living}}
        held = total(amounts for workload, amounts in taken.items() if workload)
        return cls(node, free, len(living), present, held, None if pods is None else taken)

    @classmethod
    def imagine(cls, node: Node, pods: Sequence[Pod]) -> "Site":
        return replace(cls.listed(node, pods), imagined=True)


def first_share(surplus: Amounts, growths: list[Amounts]) -> Amounts:
    """Returns the first growth's part. Every replica arrives at the same parts without asking another."""
    together = total(growths)
    return {r: surplus[r] * growths[0][r] // together[r] if together[r] else surplus[r] for r in RESOURCES}


def attended_node(agent: Pod) -> str:
    """The node whose report this agent's pod keeps current, or else empty."""
    return agent.node if agent.node and agent.ready and not agent.terminating else ""


def with_current_room(report: NodeReport, newborn: Pod, fleet: Fleet, site: Site | None) -> NodeReport:
    """The report as this pod's birth may use it."""
    if fleet.is_attended(report.name):
        return report
    held, spare, free = _confirmed(report, newborn, fleet, site)
    own = find(report.spec.daemons, newborn.workload)
    daemons = tuple(replace(e, held=held, spare=spare) if e is own else e for e in report.spec.daemons)
    return replace(report, spec=replace(report.spec, node=replace(report.spec.node, free=free), daemons=daemons))


def _confirmed(report: NodeReport, newborn: Pod, fleet: Fleet, site: Site | None) -> tuple[Amounts, Amounts, Amounts]:
    """Returns how much is still there: of the room that the daemon held, of its spare room, and of the node's free
    room.
    """
    entries = {entry.workload: entry for entry in reversed(report.spec.daemons)}
    own = entries.get(newborn.workload) if newborn.workload else None
    surging = own is not None and is_surging(newborn, own, fleet)
    held, spare = (own.held, own.spare) if own else ({}, {})
    if site is None or site.taken is None:
        # Unknown room is no reason to start below the template.
        return held, _at_most(spare, newborn.requests()) if surging else {}, {}
    taken = dict(site.taken)
    if not surging:
        taken.pop(newborn.workload, None)
        held = _at_most(held, excess(site.node.allocatable, total(taken.values())))
    # Other daemons may be born at this moment too: each gets what it held, and a part of the rest.
    for workload, entry in entries.items():
        taken[workload] = larger(entry.held, taken.get(workload, {}))
    claims = [spare, *(excess(reported_room(e), taken[workload]) for workload, e in entries.items() if e is not own)]
    left = excess(site.node.allocatable, total(taken.values()))
    part = first_share(left, [total([claim]) for claim in claims])
    return held, _at_most(spare, part), _at_most(report.spec.node.free, excess(left, total(claims)))


def _at_most(amounts: Amounts, most: Amounts) -> Amounts:
    return {resource: min(amount, most[resource]) for resource, amount in amounts.items()}
