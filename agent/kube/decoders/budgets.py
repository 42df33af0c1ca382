"""PodDisruptionBudgets."""

from agent.fleet.diagnosis.surroundings import DisruptionBudget
from agent.kube.decoding import LabelSelector, Metadata, Shape, decode


class _BudgetSpec(Shape, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _BudgetStatus(Shape, frozen=True):
    expected_pods: int = 0


class BudgetObject(Shape, frozen=True):
    metadata: Metadata
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


def parse_disruption_budget(raw: bytes) -> DisruptionBudget:
    budget = decode(raw, BudgetObject)
    return DisruptionBudget(
        namespace=budget.metadata.namespace,
        name=budget.metadata.name,
        selector=budget.spec.selector.requirements() if budget.spec.selector else None,
        min_available=budget.spec.min_available,
        max_unavailable=budget.spec.max_unavailable,
        expected_pods=budget.status.expected_pods,
    )
