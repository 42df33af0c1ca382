"""From a container's history to the size that it should have."""

from msgspec import Struct

from agent.model.pod import Container, QoS, Role
from agent.model.quantity import CPU, DAY, MEMORY, MI, STEP, WEEK, Amounts, Resource, round_up
from agent.model.reason import Reason
from agent.model.rule import NodeShape
from agent.model.size import Change, Size, changes
from agent.sizing.advice.runtime import runtime_ceiling
from agent.sizing.advice.shortages import bumped, request_floor
from agent.sizing.advice.standing import Standing, standing_limit, standing_request
from agent.sizing.rules.prior import rule_floor
from agent.sizing.situation import Situation
from agent.sizing.start.limits import start_limit
from agent.sizing.usage.demand import DAY_HOURS, Estimate
from agent.sizing.usage.history import ContainerHistory
from agent.sizing.usage.memory import FULL_SHARE, MIN_HEADROOM

MIN_REQUEST: Amounts = {CPU: 1, MEMORY: 8 * MI}
MIN_CHANGE: Amounts = {CPU: 2, MEMORY: 4 * MI}
MIN_CHANGE_SHARE = 0.03
LIMIT_OVER_PEAK = 1.5
LIMIT_HEADROOM: Amounts = {CPU: 10, MEMORY: MIN_HEADROOM}
LIMIT_SLACK = 1.25
"""A limit comes down only when it is this far above what is needed."""
LOWEST_CPU_LIMIT = 10
"""The kernel enforces no less."""
THROTTLED_RAISE = 2
STALE_INTERVALS = 3
START_RULE = "start"


class Advice(Struct, frozen=True, kw_only=True, rename="camel"):
    """For one resource of one container, with its evidence. None means that there is nothing to say."""

    request: int | None
    """What to ask for now."""
    limit: int | None
    target: int | None = None
    """The request that usage calls for, whether or not it is time to move."""
    rule: str = "none"
    limit_rule: str = "unchanged"
    seen: int | None = None
    peak: int | None = None
    observed_seconds: int = 0
    withheld: Reason | None = None
    """Why the size does not move, although it might."""


def matters(change: Change) -> bool:
    return _differs(change.resource, change.before, change.after)


def is_settled(history: ContainerHistory, size: Size, now: float, tight: bool = False) -> bool:
    """A cheap check that usage alone calls for no change to a container without limits."""
    if size.limits or history.kill or history.starvation:
        return False
    for resource, request in size.requests.items():
        if following(resource, request, history.demand(resource).estimate(now, tight)) != request:
            return False
    return len(size.requests) == len(STEP)


def following(resource: Resource, request: int, estimate: Estimate | None) -> int:
    """Where usage alone takes a request, once nothing holds it back."""
    if estimate is None or estimate.low <= request <= estimate.high:
        return request
    target = _as_request(resource, estimate.target)
    return target if _differs(resource, request, target) else request


def advise(situation: Situation, container: Container, current: Size, resource: Resource) -> Advice:
    history = situation.record.containers[container.name]
    request, limit = current.requests.get(resource), current.limits.get(resource) or None
    estimate = situation.estimate(container.name, resource)
    floor, floor_rule = request_floor(situation, container, resource)
    no_shrink = _why_not_shrink(situation, container, resource)
    if situation.policy and (node_rule := situation.policy.rule_for(container.name, resource)):
        shape = NodeShape.of(situation.node, situation.running_pods, situation.policy.group_label)
        # On a tight node, what the fleet predicts is given up only after a whole cycle of the node's own.
        warmup = situation.settings.warmup * (DAY_HOURS if situation.is_tight(resource) else 1)
        warm = history.demand(resource).observed_seconds >= warmup
        prior = rule_floor(node_rule, shape, situation.record.pods_seen, estimate, warm)
        floor, floor_rule = max((floor, floor_rule), (prior, "node-rule"))
        no_shrink = no_shrink or (Reason.NODE_EMPTY if node_rule.per_pod and situation.empty else None)

    target: int | None = None
    rule, withheld = "none", None if estimate else _why_no_estimate(situation, container)
    if estimate or floor:
        usual = estimate.target if estimate else 0
        target = _as_request(resource, max(usual, floor))
        rule = estimate.rule if estimate and usual >= floor else floor_rule
        held = request or 0
        if held < floor and _differs(resource, held, target):
            request = target
        elif estimate and not (held and estimate.low <= held <= estimate.high) and _differs(resource, held, target):
            withheld = no_shrink if target < held else _why_not_grow(situation, history, resource)
            request = request if withheld else target

    if (standing := standing_request(situation, container.name, resource)).amount > (request or 0):
        request, rule, withheld = standing.amount, standing.rule, None

    limit_rule = "unchanged"
    if limit is not None:
        limit, limit_rule = _limit(situation, container, resource, limit, request or 0, estimate, no_shrink is None)
        if resource == MEMORY and history.spike_is_over and no_shrink in (None, Reason.WARMING_UP):
            guaranteed = situation.pod.qos() == QoS.GUARANTEED
            kept = max(_after_spike(situation, container, estimate), (target if guaranteed else request) or 0)
            if limit > kept * LIMIT_SLACK:
                request, limit, limit_rule = request and min(request, max(kept, standing.amount)), kept, "spike"
        ceiling = runtime_ceiling(situation, container) if resource == MEMORY else None
        if ceiling and limit > (ceiling := max(ceiling, _after_kill(situation, container))):
            request, limit, withheld = request and min(request, ceiling), ceiling, Reason.RUNTIME_LIMIT
        least = max(standing_limit(situation, container.name, resource), _for_a_start(situation, container, resource))
        limit, limit_rule = least if least.amount > limit else (limit, limit_rule)
    return Advice(
        request=request,
        limit=limit,
        target=target,
        rule=rule,
        limit_rule=limit_rule,
        seen=estimate.seen if estimate else None,
        peak=estimate.peak if estimate else None,
        observed_seconds=round(history.demand(resource).observed_seconds),
        withheld=withheld,
    )


def is_fresh(situation: Situation, history: ContainerHistory, resource: Resource) -> bool:
    sampled_at = history.sampled_at.get(resource)
    longest = STALE_INTERVALS * situation.settings.sample_interval
    return sampled_at is not None and abs(situation.now - sampled_at) <= longest


def _as_request(resource: Resource, amount: float) -> int:
    return round_up(max(amount, MIN_REQUEST[resource]), STEP[resource])


def _differs(resource: Resource, before: int, after: int) -> bool:
    return abs(after - before) >= (max(MIN_CHANGE[resource], before * MIN_CHANGE_SHARE) if before else 1)


def _why_no_estimate(situation: Situation, container: Container) -> Reason | None:
    if container.role == Role.INIT:
        return None
    if container.id and not container.running:
        return Reason.UNHEALTHY
    # The sample in which a start ends still counts as part of it.
    lately = situation.now - STALE_INTERVALS * situation.settings.sample_interval
    return (
        Reason.WARMING_UP
        if situation.record.is_starting(container.name, lately, situation.settings)
        else Reason.NO_DATA
    )


def _for_a_start(situation: Situation, container: Container, resource: Resource) -> Standing:
    """A restart cannot wait for memory, and on a tight node a Guaranteed pod would not get its CPU back."""
    runs = situation.record.containers[container.name].runs
    if resource == MEMORY:
        keeps = MEMORY in runs.start_peaks
    else:
        keeps = runs.is_starting(situation.now, situation.settings) or runs.failed_start
        keeps = keeps or (bool(runs.start_peaks) and situation.is_tight(CPU) and situation.pod.qos() == QoS.GUARANTEED)
    return Standing(start_limit(situation, container.name, resource) if keeps else 0, START_RULE)


def _why_not_grow(situation: Situation, history: ContainerHistory, resource: Resource) -> Reason | None:
    """CPU at start-up says little, and too low a CPU request kills nothing."""
    if resource == CPU and history.cpu.observed_seconds < situation.settings.warmup:
        return Reason.WARMING_UP
    return None


def _why_not_shrink(situation: Situation, container: Container, resource: Resource) -> Reason | None:
    now, settings, history = situation.now, situation.settings, situation.record.containers[container.name]
    kills = (other.kill for other in situation.record.containers.values())
    if not situation.pod.ready or any(kill and now - kill.time < settings.warmup for kill in kills):
        return Reason.UNHEALTHY
    failed_at = situation.record.failed_after_shrink_at
    if (failed_at and now - failed_at < DAY) or (situation.policy and situation.policy.fleet.shrink_stop):
        return Reason.SHRINKING_STOPPED
    if situation.record.is_starting(container.name, now, settings):
        return Reason.WARMING_UP
    if not is_fresh(situation, history, resource):
        return _why_no_estimate(situation, container) or Reason.NO_DATA
    if history.evidence_seconds.get(resource, 0) < settings.warmup:
        return Reason.WARMING_UP
    if situation.node_short_of_memory if resource == MEMORY else history.starved_seconds:
        return Reason.NODE_PRESSURE
    return Reason.COOLDOWN if resource == MEMORY and _grew_for_cache_lately(situation, history) else None


def _grew_for_cache_lately(situation: Situation, history: ContainerHistory) -> bool:
    """A node that hovers around memory pressure must not toss a request between need and working set."""
    sent, memory = situation.record.resize, history.last_memory
    if not (sent and memory) or situation.now - sent.time >= situation.settings.warmup:
        return False
    return memory.working_set > history.need_bytes and any(
        (c.resource, c.kind) == (MEMORY, "request") and c.after > c.before for c in changes(sent.before, sent.after)
    )


def _after_spike(situation: Situation, container: Container, estimate: Estimate | None) -> int:
    """A rescue is generous, since it cannot know where a climb ends. This is the limit that would have done."""
    history = situation.record.containers[container.name]
    return max(
        _above_peak(MEMORY, max(history.climb_peak, estimate.peak if estimate else 0)),
        _after_kill(situation, container),
        situation.template.get(container.name, container.spec).limits.get(MEMORY, 0),
    )


def _after_kill(situation: Situation, container: Container) -> int:
    kill = situation.record.containers[container.name].current_kill(situation.now)
    return bumped(kill.amount, situation.container_policy(container.name)) if kill else 0


def _above_peak(resource: Resource, peak: int) -> int:
    return round_up(max(peak * LIMIT_OVER_PEAK, peak + LIMIT_HEADROOM[resource]), STEP[resource]) if peak else 0


def _limit(
    situation: Situation,
    container: Container,
    resource: Resource,
    limit: int,
    request: int,
    estimate: Estimate | None,
    may_shrink: bool,
) -> tuple[int, str]:
    history, policy = situation.record.containers[container.name], situation.container_policy(container.name)
    peak = estimate.peak if estimate else 0
    floor, floor_rule = 0, "none"
    if resource == MEMORY and (after_kill := _after_kill(situation, container)):
        floor, floor_rule = after_kill, "oom"
    elif resource == CPU and history.throttling and situation.now - history.throttling.time < WEEK:
        floor, floor_rule = history.throttling.amount * THROTTLED_RAISE, "throttled"

    wanted, rule = max((floor, floor_rule), (request, "request"), (_above_peak(resource, peak), "peak"))
    if limit < max(floor, request) or (resource == MEMORY and peak > limit * FULL_SHARE):
        return wanted, rule

    template = situation.template.get(container.name, Size()).limits.get(resource, 0)
    if not policy.allow_limits_below_template and wanted <= template:
        wanted, rule = template, "template"
    wanted = max(wanted, LOWEST_CPU_LIMIT) if resource == CPU else wanted
    climbed = resource == MEMORY and history.keeps_raised_limit(situation.now)
    strained = resource == CPU and history.throttled_seconds
    if may_shrink and not climbed and not strained and limit > wanted * LIMIT_SLACK:
        return wanted, rule
    return limit, "unchanged"
