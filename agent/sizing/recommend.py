"""From a container's history to the size that it should have.

Usage sets the size. What a shortage has shown, what somebody asked for and what a start needs are floors under it,
and a runtime that takes its size from the limit puts a ceiling on that.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agent.model.decision import Hold
from agent.model.pod import Container, QoS, Role
from agent.model.policy import ContainerPolicy
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, MI, RESOURCES, STEP, WEEK, Amounts, Resource, round_up
from agent.model.reason import Reason
from agent.model.rule import NodeShape
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.fit import Bound, Slot
from agent.sizing.rules.prior import rule_floor
from agent.sizing.runtime import heap_floors, limit_at_start, runtime_ceiling
from agent.sizing.situation import Situation
from agent.sizing.state.template import authored_requests
from agent.sizing.tail import tail_for
from agent.sizing.usage.demand import DAY_HOURS, Estimate
from agent.sizing.usage.history import STARVED_MARKUP, ContainerHistory
from agent.sizing.usage.memory import FULL_SHARE, MIN_HEADROOM
from agent.sizing.weight import least_weight

WAITING_RULE = "waiting"
"""A request that is raised under this rule waits for no cooldown."""
WEIGHT_RULE = "weight"
"""It matters only with a small `reservePercent`, since the default reserve is at least as much."""


def bumped(killed_at: int, policy: ContainerPolicy) -> int:
    return round_up(max(killed_at * policy.oom_bump_up_ratio, killed_at + max(policy.oom_min_bump_up, MI)), MI)


def request_floor(situation: Situation, container: Container, resource: Resource) -> tuple[int, str]:
    """Returns what a shortage has shown the request must be, whatever was sampled."""
    history, has_limit = situation.record.containers[container.name], container.spec.limits.get(resource)
    floors = [(0, "none")]
    if resource == CPU:
        floors.append(_weight(situation, container))
        if history.starvation and situation.now - history.starvation.time < HOUR:
            floors.append((round(history.starvation.amount * STARVED_MARKUP), "starved"))
        return max(floors)
    was_an_incident = has_limit and history.was_killed_in(history.memory.incident)
    if history.kill and situation.now - history.kill.time < WEEK and not was_an_incident:
        killed_at = history.kill.amount
        floors.append(
            (killed_at if has_limit else bumped(killed_at, situation.container_policy(container.name)), "oom")
        )
    # Under pressure the kubelet first evicts pods whose working set, cache and all, is above their request.
    if history.last_memory and situation.node_short_of_memory and not situation.pod.critical:
        floors.append((history.last_memory.working_set, "eviction-rank"))
    return max(floors)


def _weight(situation: Situation, container: Container) -> tuple[int, str]:
    """A request is also a share of busy cores. Room that is given up may be gone when that is needed again."""
    waits, now = situation.record.containers[container.name].waits, situation.now
    template = situation.template.get(container.name, container.spec).requests.get(CPU, 0)
    if template and waits.is_waiting(now, situation.settings):
        return template, WAITING_RULE
    if not (template and waits.has_work(now, situation.settings)):
        return 0, "none"
    authored = authored_requests(situation.pod).get(container.name, {}).get(CPU, 0)
    policy = situation.container_policy(container.name)
    return least_weight(policy, template, authored, tight=situation.is_tight(CPU)), WEIGHT_RULE


def why_unmeasurable(situation: Situation) -> Hold | None:
    """A pod whose cgroups do not show its use is left alone."""
    if any(history.sandboxed for history in situation.record.containers.values()):
        why = "its runtime, such as gVisor or Kata, hides its containers' use from their cgroups; size it by hand"
        return Hold(Reason.SANDBOXED, why)
    return None


UNDONE_RULE = "undone"
RAISED_RULE = "raised-in-place"


class Standing(NamedTuple):
    amount: int
    rule: str


def raised_template(situation: Situation, container: str, resource: Resource) -> int:
    """A request that a person has just raised stands until the new revision has shown what it uses. Otherwise 0."""
    if (earlier := situation.record.earlier_template) is None:
        return 0
    before, after = (each.get(container, Size()).requests.get(resource, 0) for each in (earlier, situation.template))
    return after if after > before else 0


def standing_request(situation: Situation, container: str, resource: Resource) -> Standing:
    kept = (Standing(size.requests.get(resource, 0), rule) for size, rule in _kept(situation, container))
    return max([Standing(raised_template(situation, container, resource), "raised-template"), *kept])


def standing_limit(situation: Situation, container: str, resource: Resource) -> Standing:
    kept = (Standing(size.limits.get(resource, 0), rule) for size, rule in _kept(situation, container))
    return max(kept, default=Standing(0, "none"))


def _kept(situation: Situation, container: str) -> list[tuple[Size, str]]:
    sources = ((situation.record.undone, UNDONE_RULE), (situation.record.raised_by_others, RAISED_RULE))
    return [(sizes[container], rule) for sizes, rule in sources if container in sizes]


OVER_PEAK = {CPU: 2.0, MEMORY: 1.5}
"""A sample averages over the bursts of a start, and CPU has more of those."""
AT_LEAST: Amounts = {CPU: 100, MEMORY: 32 * MI}
"""Under less, even the container runtime takes seconds."""


def start_limit(situation: Situation, name: str, resource: Resource) -> int:
    """The template's, until a start has been seen to need less. What needs more shows in kills and throttling."""
    record, template = situation.record, situation.template.get(name, Size()).limits.get(resource, 0)
    if (peak := record.containers[name].runs.start_peaks.get(resource)) is None:
        return template
    undone = record.undone.get(name, Size()).limits.get(resource, 0)
    return min(max(round_up(peak * OVER_PEAK[resource], STEP[resource]), AT_LEAST[resource], undone), template)


def learned_start_limits(situation: Situation) -> dict[str, Amounts]:
    """Returns the limits of the containers whose start was seen, and that may be born below their template's."""
    return {
        name: {resource: start_limit(situation, name, resource) for resource in size.limits}
        for name, size in situation.pod.spec_sizes.items()
        if situation.record.containers[name].runs.start_peaks
        and situation.container_policy(name).allow_limits_below_template
    }


MIN_REQUEST: Amounts = {CPU: 1, MEMORY: 8 * MI}
MIN_CHANGE: Amounts = {CPU: 2, MEMORY: 4 * MI}
MIN_CHANGE_SHARE = 0.03
LIMIT_OVER_PEAK = 1.5
LIMIT_HEADROOM: Amounts = {CPU: 10, MEMORY: MIN_HEADROOM}
LIMIT_SLACK = 1.25
"""A limit comes down only when it is this far above what is needed."""
CUT_OVER_USAGE = 1.2
"""The kubelet refuses a limit below usage, cache included, and its check races with the container."""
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
    """The request that usage and the reserve call for, whether or not it is time to move."""
    reserve: int = 0
    """The part of `target` that is kept for bursts."""
    rule: str = "none"
    limit_rule: str = "unchanged"
    seen: int | None = None
    peak: int | None = None
    observed_seconds: int = 0
    withheld: Reason | None = None
    """Why the size does not move, although it might."""


def matters(change: Change) -> bool:
    return _differs(change.resource, change.before, change.after)


def following(resource: Resource, request: int, estimate: Estimate | None, floor: int = 0) -> int:
    """Returns where usage takes a request, once nothing holds it back. One within the estimate's band stays."""
    if estimate is None or (request and estimate.low <= request <= estimate.high):
        return request
    target = _as_request(resource, max(estimate.target, floor))
    return target if _differs(resource, request, target) else request


def with_tail(situation: Situation, container: str, resource: Resource, estimate: Estimate | None) -> Estimate | None:
    tail = tail_for(situation.policy, container, situation.template)
    return tail.covering(estimate, situation.record.containers[container].demand(resource))


def advise(situation: Situation, container: Container, current: Size, resource: Resource) -> Advice:
    history = situation.record.containers[container.name]
    request, limit = current.requests.get(resource), current.limits.get(resource) or None
    estimate = situation.estimate(container.name, resource)
    floor, floor_rule = request_floor(situation, container, resource)
    no_shrink = why_not_shrink(situation, container, resource)
    if situation.policy and (node_rule := situation.policy.rule_for(container.name, resource)):
        shape = NodeShape.of(situation.node, situation.running_pods, situation.policy.group_label)
        # On a tight node, what the fleet predicts is given up only after a whole cycle of the node's own.
        warmup = situation.settings.warmup * (DAY_HOURS if situation.is_tight(resource) else 1)
        warm = history.demand(resource).observed_seconds >= warmup
        prior = rule_floor(node_rule, shape, situation.record.pods_seen, estimate, warm)
        floor, floor_rule = max((floor, floor_rule), (prior, "node-rule"))
        no_shrink = no_shrink or (Reason.NODE_EMPTY if node_rule.per_pod and situation.empty else None)

    target: int | None = None
    need, rule, withheld = 0, "none", None if estimate else _why_no_estimate(situation, container)
    if estimate or floor:
        reserve = situation.reserve(container.name, resource).knowing(estimate)
        needed = with_tail(situation, container.name, resource, estimate)
        wanted = with_tail(situation, container.name, resource, reserve.around(estimate))
        need = _as_request(resource, max(needed.target if needed else 0, floor))
        rule = needed.rule if needed and needed.target >= floor else floor_rule
        # A weight is itself a reserve.
        held, floor = request or 0, reserve.added_to(floor) if floor and floor_rule != WEIGHT_RULE else floor
        target = _as_request(resource, max(wanted.target if wanted else reserve.added_to(0), floor))
        if held < floor and _differs(resource, held, target):
            request = target
        elif following(resource, held, wanted, floor) != held:
            withheld = no_shrink if target < held else why_not_grow(history, resource, situation.settings.warmup)
            request = request if withheld else target

    if (standing := standing_request(situation, container.name, resource)).amount > (request or 0):
        request, rule, withheld = standing.amount, standing.rule, None

    limit_rule = "unchanged"
    if limit is not None:
        limit, limit_rule = _limit(situation, container, resource, limit, request or 0, estimate, no_shrink is None)
        if resource == MEMORY and history.spike_is_over and no_shrink in (None, Reason.WARMING_UP):
            kept = max(after_spike(situation, container, estimate), target or 0)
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
        reserve=(target or 0) - need,
        rule=rule,
        limit_rule=limit_rule,
        seen=estimate.seen if estimate else None,
        peak=estimate.peak if estimate else None,
        observed_seconds=round(history.demand(resource).observed_seconds),
        withheld=withheld,
    )


def advise_pod(situation: Situation, current: Sizes) -> dict[str, dict[Resource, Advice]]:
    """Advises each container, and then has the pod keep what the node's reserve cannot do without."""
    containers = situation.pod.sized_containers
    advice = {c.name: {r: advise(situation, c, current[c.name], r) for r in RESOURCES} for c in containers}
    for resource, amount in situation.room.asked_back.items():
        _give_back(situation, current, advice, resource, amount)
    if (surplus := situation.room.surplus) is None:
        return advice
    memory = {c.name: advice[c.name][MEMORY] for c in containers if c.role != Role.INIT}
    held = {name: current[name].requests.get(MEMORY, 0) for name in memory}
    least = sum(held.values()) - surplus
    most: dict[str, int] = {}
    for name, one in memory.items():
        policy, limit = situation.container_policy(name), current[name].limits.get(MEMORY, 0)
        if MEMORY not in policy.controlled or not policy.reserve_percent or one.target is None:
            continue
        most[name] = situation.reserve(name, MEMORY).most
        if limit > (usual := situation.template.get(name, current[name]).limits.get(MEMORY, limit)):
            # What is about to be taken off a raised limit need not be covered any more.
            stays = min(max(one.limit or limit, _lowest_limit(situation, name, limit)), limit)
            covered = stays if stays > usual else 0
            least -= max(limit - max(covered, one.seen or 0), 0)
            most[name] = max(most[name], min(covered, policy.max_allowed.get(MEMORY, covered)))
    requests = _topped_up({name: one.request or 0 for name, one in memory.items()}, held, most, least)
    targets = _topped_up({name: one.target or one.request or 0 for name, one in memory.items()}, held, most, least)
    for name in most:
        one = memory[name]
        more = targets[name] - (one.target or 0)
        topped_up = replace(one, request=requests[name] or None, target=targets[name], reserve=one.reserve + more)
        advice[name] = advice[name] | {MEMORY: topped_up}
    return advice


def _give_back(
    situation: Situation, current: Sizes, advice: dict[str, dict[Resource, Advice]], resource: Resource, amount: int
) -> None:
    """Lowers the advised requests by this much together, as far as that takes only their reserve."""
    for container in situation.pod.sized_containers:
        name, one = container.name, advice[container.name][resource]
        if amount <= 0 or one.target is None or why_not_shrink(situation, container, resource):
            continue
        held = current[name].requests.get(resource, 0)
        least = max(one.target - one.reserve, standing_request(situation, name, resource).amount)
        cut = round_up(max(amount, MIN_CHANGE[resource], held * MIN_CHANGE_SHARE), STEP[resource])
        if (request := max(held - cut, least)) < min(held, one.request or 0):
            advice[name] = advice[name] | {resource: replace(one, request=request)}
            amount -= held - request


def lowest_cut(situation: Situation, container: Container, limit: int) -> Bound:
    """Returns the lowest memory limit that a running container can be given in place of `limit`."""
    history = situation.record.containers[container.name]
    sized_to = Bound(limit_at_start(situation, container, limit), Reason.RUNTIME_LIMIT)
    if sized_to.amount == limit:
        return sized_to
    if not situation.node.lowers_memory_limits and MEMORY not in container.restarts_on:
        return Bound(limit, Reason.KUBERNETES_VERSION)
    if history.last_memory is None or not is_fresh(situation, history, MEMORY):
        return Bound(limit, Reason.NO_DATA)
    # A climb is seen between samples, and the last one may be from before it.
    climbed = history.climb is not None and history.climb.time >= history.sampled_at[MEMORY]
    usage = max(history.last_memory.usage, history.climb_peak if climbed else 0)
    return max(sized_to, Bound(round_up(usage * CUT_OVER_USAGE, MI), Reason.MEMORY_IN_USE))


def _lowest_limit(situation: Situation, name: str, limit: int) -> int:
    container = next(each for each in situation.pod.sized_containers if each.name == name)
    policy, obstacle = situation.container_policy(name), situation.record.obstacle
    if MEMORY in container.restarts_on or not policy.controls_limits or (obstacle and MEMORY in obstacle.resources):
        return limit
    heap = heap_floors(situation.pod, situation.template).get(Slot(name, MEMORY))
    return max(lowest_cut(situation, container, limit).amount, heap.amount if heap else 0)


def _topped_up(wanted: dict[str, int], held: dict[str, int], most: dict[str, int], least: int) -> dict[str, int]:
    """Raises the requests that `most` names, each no further than that, until all together are `least`."""
    # A container's growth may be refused, so it makes up for no other's cut.
    sure = {name: min(request, held[name]) for name, request in wanted.items()}
    for name, ceiling in most.items():
        if (lack := least - sum(sure.values())) > 0:
            sure[name] = max(sure[name], min(round_up(sure[name] + lack, MI), ceiling))
    return {name: max(request, sure[name]) for name, request in wanted.items()}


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


def why_not_grow(history: ContainerHistory, resource: Resource, warmup: float) -> Reason | None:
    """CPU at start-up says little, and too low a CPU request kills nothing."""
    if resource == CPU and history.cpu.observed_seconds < warmup:
        return Reason.WARMING_UP
    return None


def why_not_shrink(situation: Situation, container: Container, resource: Resource) -> Reason | None:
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
    if not history.is_warm(resource, settings.warmup):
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


def after_spike(situation: Situation, container: Container, estimate: Estimate | None) -> int:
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


def for_a_burst(situation: Situation, container: Container, advice: Advice) -> Size:
    """Returns the part of the advised memory need and limit that only an incident, or what may be one, calls for."""
    history = situation.record.containers[container.name]
    demand = history.memory
    burst = demand.burst if demand.burst and demand.burst.is_notable else demand.incident
    # A rescue comes before the sample that opens a burst.
    may_be_one = burst or (history.is_climbing(situation.now) and demand.observed_seconds >= situation.settings.warmup)
    if not (may_be_one and advice.target):
        return Size()
    ordinary = demand.ordinary(situation.now, situation.is_tight(MEMORY))
    if not (usual := with_tail(situation, container.name, MEMORY, ordinary)):
        return Size()
    after_kill = 0 if history.was_killed_in(burst) else _after_kill(situation, container)
    floor, rule = request_floor(situation, container, MEMORY)
    need = _as_request(MEMORY, max(usual.target, floor if after_kill and rule == "oom" else 0))
    template = situation.template.get(container.name, container.spec).limits.get(MEMORY, 0)
    limit = max(need, after_kill, _above_peak(MEMORY, usual.peak), template)
    more_need = 0 if advice.rule == "node-rule" else advice.target - advice.reserve - need
    more_limit = max(advice.limit, advice.target) - limit if advice.limit else 0
    return Size({MEMORY: more_need} if more_need > 0 else {}, {MEMORY: more_limit} if more_limit > 0 else {})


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
    if estimate and wanted < (for_incident := min(_above_peak(resource, estimate.incident), template)):
        wanted, rule = for_incident, "incident"
    wanted = max(wanted, LOWEST_CPU_LIMIT) if resource == CPU else wanted
    climbed = resource == MEMORY and history.keeps_raised_limit(situation.now)
    strained = resource == CPU and history.throttled_seconds
    lead = estimate.lead if estimate else 0
    if may_shrink and not climbed and not strained and limit > wanted * LIMIT_SLACK + lead:
        return wanted, rule
    return limit, "unchanged"
