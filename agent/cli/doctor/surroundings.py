"""The objects around a DaemonSet that bear on resizing it."""

from msgspec import Struct

from agent.cli.listing import Lister, policies_in
from agent.kube import paths
from agent.kube.decoders.namespaces import parse_limit_range
from agent.kube.decoders.nodes import parse_tainted_node
from agent.kube.decoders.policies import parse_policy, parse_vpa
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.paths import collection
from agent.model.namespace import LimitRange
from agent.model.node import TaintedNode
from agent.model.policy import Policy, Vpa
from agent.model.selector import Requirement, selects


class _Selector(Shape, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class _BudgetSpec(Shape, frozen=True):
    selector: _Selector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _BudgetStatus(Shape, frozen=True):
    expected_pods: int = 0


class Budget(Shape, frozen=True):
    """A PodDisruptionBudget."""

    metadata: Metadata
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()

    def covers(self, namespace: str, labels: dict[str, str]) -> bool:
        selector = self.spec.selector
        if selector is None or namespace != self.metadata.namespace:
            return False
        return selector.match_labels.items() <= labels.items() and selects(selector.match_expressions, labels)


class Surroundings(Struct, frozen=True, kw_only=True):
    sites: list[TaintedNode] = []
    policies: list[Policy] = []
    vpas: list[Vpa] = []
    limit_ranges: list[LimitRange] = []
    budgets: list[Budget] = []


def parse_budget(raw: bytes) -> Budget:
    return decode(raw, Budget)


async def read_surroundings(lister: Lister, namespace: str | None) -> Surroundings:
    return Surroundings(
        sites=await lister.list(paths.NODES, parse_tainted_node),
        policies=await lister.list(policies_in(namespace), parse_policy),
        vpas=await lister.list(paths.vpas(namespace), parse_vpa),
        limit_ranges=await lister.list(paths.limit_ranges(namespace), parse_limit_range),
        budgets=await lister.list(collection("/apis/policy/v1", namespace, "poddisruptionbudgets"), parse_budget),
    )
