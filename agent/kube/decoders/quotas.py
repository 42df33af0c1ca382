"""What ResourceQuotas leave for one more pod."""

from collections.abc import Iterable

from msgspec import Struct

from agent.kube.decoding import Metadata, Quantities, Shape, decode
from agent.model.pod import Pod, QoS
from agent.model.quantity import RESOURCES, Amounts, parse_quantity
from agent.model.size import Size

QUOTAS = "/api/v1/resourcequotas"


class Scope(Shape, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def may_match(self, priority_class: str) -> bool:
        """For a daemon with requests. In doubt it matches, which only keeps the pod smaller."""
        if self.scope_name == "PriorityClass" and priority_class and self.operator in ("In", "NotIn"):
            return (priority_class in self.values) == (self.operator == "In")
        return self.scope_name not in ("BestEffort", "Terminating")


class Quota(Struct, frozen=True):
    namespace: str
    left: Size
    scopes: tuple[Scope, ...] = ()


def left_for(pod: Pod, priority_class: str, quotas: Iterable[Quota]) -> Size:
    """The most that the pod may request and have as limits. An absent amount is unbounded."""
    matching = [
        quota
        for quota in quotas
        if quota.namespace == pod.namespace and all(scope.may_match(priority_class) for scope in quota.scopes)
    ]
    if pod.qos() == QoS.BEST_EFFORT and any(s.scope_name == "NotBestEffort" for q in matching for s in q.scopes):
        # Any request would bring the pod under that quota, which may demand limits or have no pod to spare.
        return Size(dict.fromkeys(RESOURCES, 0))
    return Size(_least(quota.left.requests for quota in matching), _least(quota.left.limits for quota in matching))


def _least(each: Iterable[Amounts]) -> Amounts:
    least: Amounts = {}
    for amounts in each:
        least |= {resource: min(amount, least.get(resource, amount)) for resource, amount in amounts.items()}
    return least


class _Selector(Shape, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class _Spec(Shape, frozen=True):
    hard: Quantities = None
    scopes: tuple[str, ...] = ()
    scope_selector: _Selector = _Selector()


class _Status(Shape, frozen=True):
    hard: Quantities = None
    used: Quantities = None


class _Quota(Shape, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def parse_quota(raw: bytes) -> Quota:
    parsed = decode(raw, _Quota)
    # Admission enforces the status, which follows the spec a moment later.
    hard, used = (parsed.spec.hard or {}) | (parsed.status.hard or {}), parsed.status.used or {}

    def left(prefix: str) -> Amounts:
        return {
            resource: max(parse_quantity(resource, hard[name]) - parse_quantity(resource, used.get(name, 0)), 0)
            for resource in RESOURCES
            if (name := prefix + resource) in hard
        }

    return Quota(
        parsed.metadata.namespace,
        Size(_least([left(""), left("requests.")]), left("limits.")),
        (*map(Scope, parsed.spec.scopes), *parsed.spec.scope_selector.match_expressions),
    )
