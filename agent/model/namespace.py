"""Rules that a namespace sets for its pods."""

from collections.abc import Iterable

from msgspec import Struct

from agent.model.quantity import Amounts, Resource


class LimitRule(Struct, frozen=True, kw_only=True):
    """One entry of a LimitRange, for each container or for the pod as a whole."""

    per_pod: bool = False
    min: Amounts = {}
    max: Amounts = {}
    max_ratio: dict[Resource, float] = {}
    default_requests: Amounts = {}
    default_limits: Amounts = {}


class LimitRange(Struct, frozen=True):
    namespace: str
    name: str
    rules: tuple[LimitRule, ...]


def rules_in(namespace: str, ranges: Iterable[LimitRange]) -> tuple[LimitRule, ...]:
    return tuple(rule for each in ranges if each.namespace == namespace for rule in each.rules)
