"""The objects around a DaemonSet that bear on resizing it."""

from msgspec import Struct

from agent.model.namespace import LimitRange
from agent.model.node import TaintedNode
from agent.model.policy import Policy, Vpa
from agent.model.selector import Requirement, selects


class DisruptionBudget(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    selector: tuple[Requirement, ...] | None
    """None selects no pod, and an empty one all."""
    min_available: int | str | None
    max_unavailable: int | str | None
    expected_pods: int

    def covers(self, namespace: str, labels: dict[str, str]) -> bool:
        return namespace == self.namespace and self.selector is not None and selects(self.selector, labels)


class Surroundings(Struct, frozen=True, kw_only=True):
    sites: list[TaintedNode] = []
    policies: list[Policy] = []
    vpas: list[Vpa] = []
    limit_ranges: list[LimitRange] = []
    budgets: list[DisruptionBudget] = []
