"""The values to commit to a template. They are round, and a value that is near enough stands, so they seldom move."""

from collections.abc import Sequence

from msgspec import Struct

from agent.fleet.history.histogram import upper_edge
from agent.fleet.savings.suggestion import NEGLIGIBLE, Suggestion
from agent.fleet.savings.tally import PodTraits
from agent.model.namespace import LimitRule
from agent.model.pod import WHOLE_POD
from agent.model.policy import Policy
from agent.model.quantity import STEP, Resource, round_up
from agent.model.size import Change, Sizes, changes
from agent.sizing.fit import admits

ROUND_BITS = 4
"""Steps of 6% to 12%."""
TOO_SMALL_SHARE, TOO_LARGE_SHARE = 0.1, 0.35
"""Of the advice. Rounding up puts a new value between them, with a margin on either side."""
UNBOUNDED = 2**63


class Commit(Struct, frozen=True):
    sizes: Sizes
    drift: list[Change]
    """From the template as it is."""


def to_commit(traits: PodTraits, suggestion: Suggestion, policy: Policy | None, rules: Sequence[LimitRule]) -> Commit:
    """Only for what the template has: an injected container is not in it. Raises ValueError if no pod could start."""
    template = _template(traits)
    sizes: Sizes = {}
    for name in filter(suggestion.sizes.__contains__, template):
        sizes[name], advised = template[name], suggestion.sizes[name]
        for resource, advice in advised.requests.items():
            current, limit = template[name].requests.get(resource, 0), template[name].limits.get(resource)
            # The limit comes first, since a LimitRange may tie the request to it.
            if limit and (not policy or policy.error or resource in policy.for_container(name).controlled):
                limit = _limit(resource, limit, advised.limits.get(resource, 0), [] if name == WHOLE_POD else rules)
            least, most = _bounds(traits, name, resource, limit or 0, policy, rules)
            request = min(max(_settled(resource, current, min(max(advice, least), most)), least), most)
            sizes[name] = sizes[name].replacing(resource, request or None, limit and max(limit, request))
    drift = list(changes(template, sizes))
    if drift and not admits(rules, traits.pod, sizes):
        raise ValueError("a LimitRange of its namespace would refuse pods of the suggested size")
    return Commit(sizes, drift)


def _settled(resource: Resource, current: int, advice: int) -> int:
    leeway = max((TOO_SMALL_SHARE if current < advice else TOO_LARGE_SHARE) * advice, NEGLIGIBLE[resource])
    return current if current and abs(advice - current) < leeway else rounded(resource, advice)


def rounded(resource: Resource, amount: int, bits: int = ROUND_BITS) -> int:
    return upper_edge(-(-amount // STEP[resource]), bits) * STEP[resource]


def _bounds(
    traits: PodTraits, name: str, resource: Resource, limit: int, policy: Policy | None, rules: Sequence[LimitRule]
) -> tuple[int, int]:
    """Those of the policy, which yield to what the API server demands."""
    least, most = 0, UNBOUNDED
    if policy and not policy.error:
        own = policy.for_container(name)
        most = own.max_allowed.get(resource, most)
        least = min(own.min_allowed.get(resource, 0), most)
        if resource not in own.controlled:
            least = most = _template(traits)[name].requests.get(resource, 0)
    if name == WHOLE_POD:
        least = max(least, traits.pod.least_as_a_whole().requests[resource])
        return least, max(least, most)
    size = _template(traits)[name]
    current = size.requests.get(resource, 0)
    for rule in (rule for rule in rules if not rule.per_pod):
        by_ratio = limit // ratio + 1 if (ratio := rule.max_ratio.get(resource)) else 0
        by_ratio = min(round_up(by_ratio, STEP[resource]), limit)
        # A request that has exactly the ratio stands, unless the API server's rounding refuses it.
        if current < by_ratio and admits([rule], traits.pod, {name: size.replacing(resource, current, limit)}):
            by_ratio = current
        least = max(least, rule.min.get(resource, 0), by_ratio)
        most = min(max(most, least), rule.highest(resource) or UNBOUNDED)
    return min(least, most), most


def _limit(resource: Resource, current: int, needed: int, rules: Sequence[LimitRule]) -> int:
    """It only rises."""
    if current >= (1 - TOO_SMALL_SHARE) * needed:
        return current
    highest = min((rule.highest(resource) or UNBOUNDED for rule in rules if not rule.per_pod), default=UNBOUNDED)
    return max(current, min(rounded(resource, needed), highest))


def _template(traits: PodTraits) -> Sizes:
    pod = traits.pod
    return {each.name: each.spec for each in pod.containers} | ({WHOLE_POD: pod.pod_level} if pod.pod_level else {})
