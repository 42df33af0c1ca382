"""The one size to suggest for a DaemonSet's template, and the values to commit for it.

A suggestion is what the nodes need, and the reserve that the agent would keep above that. The values to commit are
round, and one that is near enough stands, so they seldom move.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from agent.fleet.history.day import PodTraits, upper_edge
from agent.insight.need import NEGLIGIBLE
from agent.insight.savings.sums import COVERED_SHARE, Needs
from agent.insight.savings.tally import DaemonSetTally
from agent.model.namespace import LimitRule
from agent.model.pod import WHOLE_POD
from agent.model.policy import DEFAULT_CONTAINER_POLICY, Policy
from agent.model.quantity import MEMORY, RESOURCES, STEP, Amounts, Resource, round_up
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.fit import Slot, admits
from agent.sizing.reserve import reserve_for
from agent.sizing.state.template import authored_requests

MEASURED_SHARE = 0.5
"""A suggestion waits until this share of nodes has been measured."""
STATIC_MEASURED_SHARE = 0.9
STATIC_MIN_NODES = 2
STATIC_WASTE_SHARE = 0.15
ROUND_BITS = 4
"""Committed values go in steps of 6% to 12%."""
TOO_SMALL_SHARE, TOO_LARGE_SHARE = 0.1, 0.35
"""These are shares of the advice. Rounding up puts a new value between them, with a margin on either side."""
UNBOUNDED = 2**63


class Suggestion(Struct, frozen=True):
    sizes: Sizes
    static: bool
    """It suits every node, and wastes little on any."""
    needs: dict[Slot, int]
    """These are the requests before the reserve."""
    may_lower: bool = True
    """It is false once a shrink has failed."""


class Commit(Struct, frozen=True):
    sizes: Sizes
    drift: list[Change]
    """These lead from the template as it is to the sizes."""
    authored: dict[str, Amounts]
    """The template has to record these original requests, or its reserve would be cut again."""


def suggest(tally: DaemonSetTally, policy: Policy | None) -> Suggestion | None:
    """Sizes each container for the day, or the present, that asks for most. Returns None while one is unmeasured."""
    traits, now = tally.stated, tally.needs_now
    inits = traits.init_sizes
    template = inits | traits.template
    slots = [Slot(name, resource) for name in template for resource in RESOURCES]
    running = [slot for slot in slots if slot.container not in inits]
    measured = min(map(now.measured_nodes, running), default=0)
    is_warm = measured >= max(1, MEASURED_SHARE * now.nodes)
    is_static = measured >= max(STATIC_MIN_NODES, STATIC_MEASURED_SHARE * now.nodes) and _is_even(now, running)
    past = [(day, COVERED_SHARE) for day in tally.past.needs] if tally.past else []
    present = [(now, 1 if is_static else COVERED_SHARE)] if is_warm else []
    may_lower = not tally.shrink_failed
    policy, authored = None if policy and policy.error else policy, authored_requests(traits.pod)
    sizes: Sizes = {}
    needed: dict[Slot, int] = {}
    for slot in slots:
        # The present swings with the time of day, so it stands in only for what the past lacks.
        past_suffices = not tally.is_past_stale and any(day.request(slot, share) for day, share in past)
        samples = past if past_suffices else past + present
        request = max((needs.request(slot, share) for needs, share in samples), default=0)
        current = template[slot.container]
        if slot.container in inits:
            # It is reported only where it fails, which is no evidence for less.
            if not request:
                continue
            request = max(request, current.requests.get(slot.resource, 0))
        elif not request and (past or not is_warm):
            return None
        is_static = is_static and not is_too_small(slot.resource, now.request(slot, 1), request)
        # What a node keeps for its other daemons is left out, since it would fall with every commit.
        needed[slot], reserve = request, reserve_for(policy, *slot, template, authored)
        request = round_up(reserve.added_to(request), STEP[slot.resource])
        # Limits only rise, and an absent one stays absent, as with the agent.
        limit = current.limits.get(slot.resource)
        limit = max(limit, request, *(needs.limit(slot) for needs, _ in samples)) if limit else None
        if limit and requests_its_limit(slot, current, policy):
            request = limit
        if slot.resource == MEMORY and traits.pod.heap_follows_request(slot.container):
            request = max(request, current.requests.get(MEMORY, 0))
        sizes[slot.container] = sizes.get(slot.container, Size()).replacing(slot.resource, request, limit)
    return Suggestion(sizes, is_static, needed, may_lower) if sizes else None


def requests_its_limit(slot: Slot, template: Size, policy: Policy | None) -> bool:
    """Tells whether the author has ruled out overcommitting this memory, and the policy leaves it at that."""
    own = policy.for_container(slot.container) if policy and not policy.error else DEFAULT_CONTAINER_POLICY
    is_whole = slot.resource == MEMORY and 0 < template.limits.get(MEMORY, 0) == template.requests.get(MEMORY)
    return is_whole and own.reserve_percent > 0 and not own.allow_limits_below_template


def _is_even(needs: Needs, slots: Sequence[Slot]) -> bool:
    """Tells whether the highest needs would waste little on the average node."""
    for resource in RESOURCES:
        by_container = [needs.requests[slot] for slot in slots if slot.resource == resource]
        highest, mean = sum(map(max, by_container)), sum(map(_mean, by_container))
        if highest - mean > max(STATIC_WASTE_SHARE * highest, NEGLIGIBLE[resource]):
            return False
    return True


def _mean(histogram: Mapping[int, int]) -> float:
    return sum(amount * nodes for amount, nodes in histogram.items()) / sum(histogram.values())


def to_commit(traits: PodTraits, suggestion: Suggestion, policy: Policy | None, rules: Sequence[LimitRule]) -> Commit:
    """Settles the values for the containers that the template has. Raises ValueError if no pod could start."""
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
            if limit and requests_its_limit(Slot(name, resource), template[name], policy):
                least = min(max(least, limit), most)
            if not suggestion.may_lower:
                least, most = max(least, current), max(most, current)
            request = min(max(_settled(resource, current, min(max(advice, least), most)), least), most)
            sizes[name] = sizes[name].replacing(resource, request or None, limit and max(limit, request))
    drift = list(changes(template, sizes))
    if drift and not admits(rules, traits.pod, sizes):
        raise ValueError("a LimitRange of its namespace would refuse pods of the suggested size")
    authored = authored_requests(traits.pod)
    for move in drift:
        if move.kind == "request" and move.after < move.before:
            recorded = authored.setdefault(move.container, {})
            recorded[move.resource] = max(recorded.get(move.resource, 0), move.before)
    return Commit(sizes, drift, authored)


def is_too_small(resource: Resource, amount: int, needed: int) -> bool:
    return needed - amount >= max(TOO_SMALL_SHARE * needed, NEGLIGIBLE[resource])


def _settled(resource: Resource, current: int, advice: int) -> int:
    is_too_large = current - advice >= max(TOO_LARGE_SHARE * advice, NEGLIGIBLE[resource])
    stands = current and not is_too_large and not is_too_small(resource, current, advice)
    return current if stands else rounded(resource, advice)


def rounded(resource: Resource, amount: int, bits: int = ROUND_BITS) -> int:
    return upper_edge(-(-amount // STEP[resource]), bits) * STEP[resource]


def _bounds(
    traits: PodTraits, name: str, resource: Resource, limit: int, policy: Policy | None, rules: Sequence[LimitRule]
) -> tuple[int, int]:
    """Returns the policy's bounds on a request, which yield to what the API server demands."""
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
    """Settles a limit, which only rises."""
    if current >= (1 - TOO_SMALL_SHARE) * needed:
        return current
    highest = min((rule.highest(resource) or UNBOUNDED for rule in rules if not rule.per_pod), default=UNBOUNDED)
    return max(current, min(rounded(resource, needed), highest))


def _template(traits: PodTraits) -> Sizes:
    pod = traits.pod
    return {each.name: each.spec for each in pod.containers} | ({WHOLE_POD: pod.pod_level} if pod.pod_level else {})
