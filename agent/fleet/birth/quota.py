"""What ResourceQuotas leave for one more pod."""

from collections.abc import Iterable

from msgspec import Struct

from agent.model.pod import Pod, QoS
from agent.model.quantity import RESOURCES, Amounts
from agent.model.size import Size


class Scope(Struct, frozen=True, rename="camel"):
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
    return Size(tightest(quota.left.requests for quota in matching), tightest(quota.left.limits for quota in matching))


def tightest(each: Iterable[Amounts]) -> Amounts:
    least: Amounts = {}
    for amounts in each:
        least |= {resource: min(amount, least.get(resource, amount)) for resource, amount in amounts.items()}
    return least
