"""What must hold for every pass, whatever the pods, the policies and the node. Each message names its promise."""

from collections import namedtuple

from agent.model.control import Control
from agent.model.decision import Evict, Hold, Resize
from agent.model.pod import QoS, Role
from agent.model.policy import UpdateMode
from agent.model.quantity import DAY, MEMORY, RESOURCES
from agent.model.reason import Reason, Trait, reasons
from agent.model.report import Disruption, Grant
from agent.model.size import changes, increases
from agent.sizing.step import Verified
from tests.sizing.builders import pod_cgroup_limits

_NOT_BY_USAGE = (Reason.RESTORE, Reason.POD_CGROUP_STALE, Reason.LIMIT_LOWERED)


def check(view, daemons, result):
    _room_is_counted_once(view, daemons, result)
    _limits_spend_no_requested_memory(view, daemons, result)
    _the_node_keeps_its_reserve(view, daemons, result)
    for turn in (turn for turn in result.turns if turn.situation):
        _check_decision(turn.situation, turn.decision)
        _verifies_by_the_kernel(turn)
        _tells_if_the_template_fits(view, turn)


def _check_decision(situation, decision):
    pod, record = situation.pod, situation.record
    assert isinstance(decision.reason, Reason) and decision.message, "named: no reason is given"
    assert record.resize or pod.generation == 1, "a resize is forgotten, so it would never be restored"
    if isinstance(decision, Hold):
        waiting = pod.resize_pending or pod.resize_in_progress
        assert not (waiting and decision.reason in reasons(Trait.SIZED)), (
            "verified: an unfinished resize passes as done"
        )
        _nothing_waits_for_room(situation)
        return
    _acts_only_when_told_to(situation, decision)
    _disrupts_only_under_a_grant(situation, decision)
    if isinstance(decision, Resize):
        assert decision.sizes != pod.spec_sizes, "a patch that changes nothing"
        if not decision.takes_back:
            _grows_into_free_room(situation, decision)
            _keeps_its_reserve(situation, decision)
            _keeps_to_the_policy(situation, decision)
    if isinstance(decision, Evict) or not decision.takes_back:
        _shrinks_only_on_evidence(situation, decision)


def _free(view):
    return {r: view.node.allocatable[r] - sum(pod.reserved()[r] for pod in view.pods) for r in RESOURCES}


def _room_is_counted_once(view, daemons, result):
    """What the patches take, those on their way included, and what the report offers to births."""
    displacing = {policy.target for policy in view.policies if policy.allow_displacement}
    for resource, free in _free(view).items():
        promised = result.report.node.free[resource]
        for daemon, turn in zip(daemons, result.turns, strict=True):
            if daemon.workload not in displacing:
                asked = (
                    daemon.pod.requests(turn.decision.sizes) if isinstance(turn.decision, Resize) else daemon.asking_for
                )
                growth = asked.get(resource, 0) - daemon.pod.reserved()[resource]
                promised += max(growth, turn.record.report.spare.get(resource, 0))
        assert promised <= max(free, 0), "room: it is given out twice"


def _containers(view, daemons, result):
    """Yields each lasting daemon container's memory, as it is once this pass's patches have gone through."""
    for daemon, turn in zip(daemons, result.turns, strict=True):
        sizes = turn.decision.sizes if isinstance(turn.decision, Resize) else daemon.pod.spec_sizes
        for container in daemon.pod.sized_containers:
            if container.role != Role.INIT and not daemon.pod.terminating:
                name = container.name
                template = (turn.record.template or daemon.pod.spec_sizes)[name]
                yield _Memory(
                    turn,
                    name,
                    used=turn.record.containers[name].need_bytes,
                    request=sizes[name].requests.get(MEMORY, 0),
                    held=max(each.requests.get(MEMORY, 0) for each in (container.spec, container.in_force)),
                    limit=sizes[name].limits.get(MEMORY, 0),
                    old_limit=max(each.limits.get(MEMORY, 0) for each in (container.spec, container.in_force)),
                    template_request=template.requests.get(MEMORY, 0),
                    template_limit=template.limits.get(MEMORY, 0),
                )


_Memory = namedtuple("_Memory", "turn name used request held limit old_limit template_request template_limit")


def _limits_spend_no_requested_memory(view, daemons, result):
    """A LimitRange, or the repair of a pod's cgroup, can force a limit up."""
    every = list(_containers(view, daemons, result))
    pool = _free(view)[MEMORY] + sum(each.held for each in every)
    for one in every:
        situation, decision = one.turn.situation, one.turn.decision
        if not isinstance(decision, Resize) or one.limit <= max(one.old_limit, one.template_limit, one.request):
            continue
        forced = situation.rules or decision.takes_back or decision.reason == Reason.POD_CGROUP_STALE
        if forced or (situation.policy and situation.policy.allow_displacement):
            continue
        rest = [each for each in every if each is not one]
        raised = [min(each.old_limit, each.limit) * (each.old_limit > each.template_limit) for each in rest]
        takes = [max(each.used, limit) for each, limit in zip(rest, raised, strict=True)]
        returns = [max(min(each.request, each.held) - taken, 0) for each, taken in zip(rest, takes, strict=True)]
        assert one.limit + sum(takes) + max(returns, default=0) <= pool, (
            "limits: they rise into memory that an application has requested, or that another daemon may take"
        )
        others = sum(each.template_limit for each in rest)
        if all(each.template_limit for each in rest) and one.template_limit + others <= pool:
            assert one.limit + others <= pool, "template limits: they all fitted, and no longer do"


def _follows_usage(situation, decision):
    ordered = situation.rules or situation.room.share or situation.sampled or situation.room.asked_back
    return isinstance(decision, Resize) and decision.reason in (Reason.SHRINK, Reason.GROW) and not ordered


def _keeps_its_reserve(situation, resize):
    """Without a fleet, a container keeps at least the policy's share of its template's request."""
    for name, resource, kind, before, after in _new_changes(situation.pod, resize.sizes):
        policy, template = situation.container_policy(name), situation.template[name].requests.get(resource, 0)
        bounded = (
            resource in policy.max_allowed
            or resource in policy.max_limit
            or (situation.policy and situation.policy.fleet.busiest)
        )
        if kind == "request" and after < before and not bounded and _follows_usage(situation, resize):
            assert after >= template * policy.reserve_percent // 100, "reserve: a daemon gives up its burst room"


def _the_node_keeps_its_reserve(view, daemons, result):
    """Where applications use their memory, no shrink leaves too little for any one daemon to return to its template."""
    every = list(_containers(view, daemons, result))
    if not result.report.node.reserve.applications_use_memory:
        return
    kept = sum(each.request - each.used for each in every)
    needed = max((each.template_request - each.used for each in every), default=0)
    cuts = [each for each in every if each.request < each.held]

    def follows_usage(cut):
        policy = cut.turn.situation and cut.turn.situation.container_policy(cut.name)
        by_order = not (policy and policy.reserve_percent) or MEMORY in policy.max_allowed | policy.max_limit
        return not by_order and _follows_usage(cut.turn.situation, cut.turn.decision)

    if any(each.request < each.template_request for each in cuts) and all(map(follows_usage, cuts)):
        assert kept >= needed, "node's reserve: a daemon could not return to its template"


def _nothing_waits_for_room(situation):
    """Only the API server can keep a deferred resize from being taken back. On 1.33 a rescue's is given a moment."""
    pod, record = situation.pod, situation.record
    pending, sent = pod.resize_pending, record.resize
    if pending and pending.reason == "Deferred" and sent and sent.after == pod.spec_sizes:
        refused = record.backoffs or situation.rules or not situation.node.lowers_memory_limits
        assert refused or pod.qos(pod.sizes_in_force) != pod.qos(), "waiting: a resize is left to wait for room"


def _verifies_by_the_kernel(turn):
    pod, kernel = turn.situation.pod, turn.situation.kernel
    if any(isinstance(command, Verified) for command in turn.commands):
        assert pod.sizes_in_force == pod.spec_sizes, "verified: the status does not show the size"
        if limit := pod_cgroup_limits(pod).get(MEMORY):
            assert kernel and abs(kernel.pod[MEMORY] - limit) <= 2**16, "verified: the pod's cgroup has another limit"


def _tells_if_the_template_fits(view, turn):
    pod, free = turn.situation.pod, _free(view)
    needs, held = pod.requests(turn.situation.template), pod.reserved()
    if any(needs[r] > held[r] + max(free[r], 0) for r in RESOURCES):
        assert not turn.record.report.template_fits, "ahead of time: a template that no longer fits is not reported"


def _new_changes(pod, sizes):
    """Those that neither the spec nor the status has yet."""
    from_spec = {change[:3] for change in changes(pod.spec_sizes, sizes)}
    return [change for change in changes(pod.sizes_in_force, sizes) if change[:3] in from_spec]


def _acts_only_when_told_to(situation, decision):
    policy = situation.policy
    if isinstance(decision, Resize) and decision.takes_back and decision.reason == Reason.DEFERRED:
        return
    pause, pin = situation.directive.pause, situation.directive.pin
    if pin or (pause and pause.keep_rescue and policy):
        _moves_only_what_is_ordered(situation, decision)
    elif situation.record.unpinned and (decision.reason == Reason.RESTORE or getattr(decision, "takes_back", False)):
        assert situation.control != Control.PAUSED, "told to: it acts in a pause"
    elif situation.control != Control.RUNNING or policy is None:
        assert situation.control != Control.PAUSED, "told to: it acts in a pause"
        restores = isinstance(decision, Resize) and (decision.reason == Reason.RESTORE or decision.takes_back)
        assert restores, "told to: it acts without a policy"
    else:
        assert policy.mode not in (UpdateMode.OFF, UpdateMode.INITIAL), "told to: it acts against the updateMode"
        assert policy.mode.evicts if isinstance(decision, Evict) else policy.mode.resizes


def _moves_only_what_is_ordered(situation, decision):
    pause, pin, policy = situation.directive.pause, situation.directive.pin, situation.policy
    if isinstance(decision, Evict) or decision.restarts:
        down = situation.pod.down_from_oom
        assert (policy or down) and (not pause or (pause.keep_rescue and down)), (
            "told to: it restarts a pod that is to be held"
        )
    elif decision.reason in (Reason.RESCUE, Reason.OOM_KILLED):
        raises = increases(situation.pod.spec_sizes, decision.sizes)  # Or it only undoes a request that waits.
        assert not raises or (policy and not (pause and not pause.keep_rescue)), "told to: it rescues in a pause"
    elif not (decision.takes_back or decision.reason in (Reason.POD_CGROUP_STALE, Reason.LIMIT_LOWERED)):
        for name, resource, *_ in _new_changes(situation.pod, decision.sizes):
            stated = pin.sizes[name]
            assert resource in stated.requests | stated.limits, "told to: it moves what is not pinned"


def _disrupts_only_under_a_grant(situation, decision):
    pod, grant = situation.pod, situation.answer
    restarts_on = {c.name: c.restarts_on for c in pod.containers}
    restarts = any(c.resource in restarts_on[c.container] for c in _new_changes(pod, decision.sizes))
    if isinstance(decision, Resize) and not decision.restarts:
        assert not restarts, "a container restarts without a grant"
        return
    assert isinstance(grant, Grant), "evictions: there is no grant"
    assert grant.action == (Disruption.EVICT if isinstance(decision, Evict) else Disruption.RESTART)
    assert (grant.pod_uid, grant.sizes) == (pod.uid, decision.sizes)
    assert situation.now < grant.expires_at
    assert situation.now - (situation.record.disrupted_at or 0) >= DAY, "evictions: twice in a day"
    assert not situation.outgoing
    assert pod.workload.is_daemon_set
    assert not situation.node.draining
    assert not pod.critical or situation.policy.allow_critical_eviction or pod.down_from_oom


def _grows_into_free_room(situation, resize):
    pod, policy, room = situation.pod, situation.policy, situation.room
    displaces = policy and policy.allow_displacement and resize.reason not in (Reason.RESTORE, Reason.PINNED)
    for resource in RESOURCES:
        growth = pod.requests(resize.sizes)[resource] - pod.reserved()[resource]
        if growth > 0:
            assert growth <= room.free[resource] + (room.displaceable.get(resource, 0) if displaces else 0), (
                "room: none is free"
            )
            assert displaces or room.quiet or not pod.critical, "room: a critical pod grows while pods arrive"


def _follows_a_pin(situation, decision):
    return situation.directive.pin and decision.reason not in (Reason.RESCUE, Reason.OOM_KILLED)


def _keeps_to_the_policy(situation, resize):
    for change in _new_changes(situation.pod, resize.sizes):
        name, resource = change.container, change.resource
        assert change.before or change.kind == "request", "an absent limit stays absent"
        repairs_in_a_hold = situation.directive.holds_sizes and resize.reason == Reason.POD_CGROUP_STALE
        if resize.reason == Reason.RESTORE or repairs_in_a_hold or _follows_a_pin(situation, resize):
            continue
        policy, template = situation.container_policy(name), situation.template[name]
        assert resource in policy.controlled
        if change.kind == "limit":
            assert policy.controls_limits
            usual = max(4 * template.limits[resource], policy.min_allowed.get(resource, 0))
            ceiling = max(policy.max_limit.get(resource, usual), template.limits[resource], change.before)
            assert change.after <= ceiling or situation.rules
            assert change.after >= min(template.limits[resource], change.before) or (
                policy.allow_limits_below_template or situation.rules
            )
        elif change.after > change.before and not situation.rules:
            raised_by_template = situation.pod.qos() == QoS.GUARANTEED and change.after <= template.limits[resource]
            assert change.after <= policy.max_allowed.get(resource, change.after) or raised_by_template


def _shrinks_only_on_evidence(situation, decision):
    pod, now, settings = situation.pod, situation.now, situation.settings
    for change in _new_changes(pod, decision.sizes):
        if change.after > change.before:
            continue
        history, resource = situation.record.containers[change.container], change.resource
        fresh = now - history.sampled_at.get(resource, 0) <= 3 * settings.sample_interval
        if (resource, change.kind) == (MEMORY, "limit") and isinstance(decision, Resize):
            assert fresh, "evidence: a memory limit is cut blind"
            assert change.after > history.last_memory.usage
        policy = situation.container_policy(change.container)
        by_order = resource in policy.max_allowed or resource in policy.max_limit or situation.rules
        by_order = by_order or _follows_a_pin(situation, decision)
        by_fleet = situation.room.share or situation.sampled or situation.room.asked_back
        if not (by_order or by_fleet or decision.reason in _NOT_BY_USAGE):
            assert fresh, "evidence: it is stale"
            assert pod.ready, "evidence: the pod is not Ready"
            gives_back = history.spike_is_over and change.after >= situation.template[change.container].limits.get(
                MEMORY, 0
            )
            warm = history.evidence_seconds.get(resource, 0) >= settings.warmup
            template = situation.template[change.container]
            stated = (template.limits if change.kind == "limit" else template.requests).get(resource, 0)
            returns = situation.record.forgot_at is not None and change.after >= stated
            assert warm or returns or (gives_back and resource == MEMORY), "evidence: there is too little"
            if (resource, change.kind) == (MEMORY, "limit") and (kill := history.current_kill(now)):
                assert change.after > kill.amount, "back into the range that failed"
