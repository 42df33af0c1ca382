"""The room on a node, for a pod that is about to be born there."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.queue import Queue
from agent.model.node import Node
from agent.model.pod import Pod, Workload
from agent.model.quantity import RESOURCES, Amounts, excess, total
from agent.model.report import NodeReport


class Site(Struct, frozen=True):
    """What is known of the node."""

    node: Node
    free: Amounts
    pods: int
    present: frozenset[Workload | None]
    """The daemons that `free` and `pods` already count."""
    held_by_daemons: Amounts
    listed_pods: Sequence[Pod] | None = None
    """Those that have not finished, where the node's pods were listed."""
    queue: Queue | None = None
    """As it was before that list. A pod that is bound meanwhile would otherwise be in neither."""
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

    def confirmed_by(self, listed: "Site | None", report: NodeReport) -> "Site":
        """Returns the reported free room, as far as the node's pods show it beside the shares of its daemons."""
        left = excess(listed.free if listed else {}, total(entry.spare for entry in report.spec.daemons))
        away = (entry.held for entry in report.spec.daemons if not (listed and entry.workload in listed.present))
        left = excess(left, total(away))
        return replace(self, free={resource: min(free, left[resource]) for resource, free in self.free.items()})

    @classmethod
    def listed(cls, node: Node, pods: Sequence[Pod] | None) -> "Site":
        """None stands for pods that could not be listed."""
        living = [pod for pod in pods or () if not pod.finished]
        free = excess(node.allocatable, total(pod.reserved() for pod in living)) if pods is not None else {}
        present = frozenset(pod.workload for pod in living if not pod.terminating)
        held = total(pod.reserved() for pod in living if pod.workload)
        return cls(node, free, len(living), present, held, None if pods is None else living)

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
