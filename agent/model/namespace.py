"""Rules that a namespace sets for its pods."""

from collections.abc import Iterable

from msgspec import Struct

from agent.model.quantity import MEMORY, Amounts, Resource


class LimitRule(Struct, frozen=True, kw_only=True):
    """One entry of a LimitRange, for each container or for the pod as a whole."""

    per_pod: bool = False
    min: Amounts = {}
    max: Amounts = {}
    max_ratio: dict[Resource, float] = {}
    default_requests: Amounts = {}
    default_limits: Amounts = {}
    fractional_max: bool = False
    """The most memory is such as `0.1Gi`, which `max` rounds up."""

    def highest(self, resource: Resource) -> int | None:
        """Returns the highest amount that may be set in whole units."""
        most = self.max.get(resource)
        return most - 1 if most and self.fractional_max and resource == MEMORY else most


class LimitRange(Struct, frozen=True):
    namespace: str
    name: str
    rules: tuple[LimitRule, ...]


def rules_in(namespace: str, ranges: Iterable[LimitRange]) -> tuple[LimitRule, ...]:
    return tuple(rule for each in ranges if each.namespace == namespace for rule in each.rules)
