"""Whether a change that cannot be made in place is worth an eviction or a restart, and allowed one."""

from agent.model.decision import Decision, Evict, Hold, Resize
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.policy import EvictionRequirement, Policy
from agent.model.quantity import CPU, DAY, MEMORY, MI, WEEK, Amounts
from agent.model.reason import Reason
from agent.model.report import Disruption, DisruptionRequest, Grant, Refusal
from agent.model.size import Change, Sizes, changes, describe_changes
from agent.sizing.advice.recommend import matters
from agent.sizing.progress import stale_resource
from agent.sizing.situation import Situation
from agent.sizing.state.pod_state import AwaitingGrant
from agent.sizing.state.record import Attempt

GAIN_SHARE = 0.25
GAIN_AT_LEAST: Amounts = {CPU: 50, MEMORY: 64 * MI}
"""A quarter of a tiny daemon is not worth a restart."""
ANSWER_SECONDS = 15
_NOT_BY_ORDER = "an eviction needs a policy that allows it, and no pause; the next pod gets the size"
BIRTH_REWRITTEN = "other admission rewrites the sizes that new pods are given; keep it off this DaemonSet"


def disruption_blocker(
    pod: Pod, sizes: Sizes, policy: Policy, node: Node, action: Disruption = Disruption.EVICT
) -> Hold | None:
    """The conditions that the agent and the coordinator both check."""
    if pod.workload and not pod.workload.is_daemon_set:
        return Hold(Reason.IN_PLACE_ONLY, "pods of other daemon controllers are only resized in place")
    if action == Disruption.EVICT and not policy.mode.evicts:
        return Hold(Reason.MODE_IN_PLACE, f"updateMode {policy.mode} never evicts; the next pod gets the size")
    if action == Disruption.RESTART and not (policy.mode.resizes and policy.allow_container_restart):
        return Hold(Reason.RESTART_REQUIRED, "the policy does not set allowContainerRestart")
    if not meets_requirements(policy, pod.sizes_in_force, sizes):
        return Hold(Reason.EVICTION_REQUIREMENTS, "the change does not meet the policy's evictionRequirements")
    if pod.critical and not policy.allow_critical_eviction and not pod.down_from_oom:
        return Hold(Reason.CRITICAL_POD, "the pod is system-critical; set allowCriticalEviction to let it restart")
    if node.draining or not node.ready:
        return Hold(Reason.NODE_DRAINING, "the node is cordoned, marked for removal or not Ready")
    return None


def meets_requirements(policy: Policy, before: Sizes, after: Sizes) -> bool:
    """As in VPA: some container must meet every entry, each through any of its resources."""

    def meets(name: str, requirement: EvictionRequirement) -> bool:
        return any(
            (change.container, change.kind) == (name, "request")
            and change.resource in requirement.resources
            and (change.after > change.before) == requirement.higher
            for change in changes(before, after)
        )

    return any(all(meets(name, requirement) for requirement in policy.eviction_requirements) for name in after)


def is_worth_a_restart(situation: Situation, change: Change) -> bool:
    return _answers_a_kill(situation, change) or is_a_gain(change)


def is_a_gain(change: Change) -> bool:
    if change.kind == "limit" and change.after < change.before:
        return False
    # A pod without requests is the first that the kubelet evicts, so getting any is a gain.
    least = max(GAIN_SHARE * change.before, GAIN_AT_LEAST[change.resource]) if change.before else 0
    return abs(change.after - change.before) >= least


def pod_cgroup_is_worth_a_restart(situation: Situation) -> bool:
    """For a pod whose own cgroup keeps a lower memory limit than its containers have."""
    if stale_resource(situation.pod, situation.kernel) == CPU:
        return False
    if any(history.current_kill(situation.now) for history in situation.record.containers.values()):
        return True
    enforced = situation.kernel.pod.get(MEMORY, 0) if situation.kernel else 0
    return situation.pod.limits()[MEMORY] >= enforced * (1 + GAIN_SHARE)


def is_premature(situation: Situation, change: Change) -> bool:
    """The day's one restart is not spent on a container's first minutes, unless it was killed or pinned."""
    if situation.directive.pin:
        return False
    demand = situation.record.containers[change.container].demand(change.resource)
    return demand.observed_seconds < situation.settings.warmup and not _answers_a_kill(situation, change)


def _answers_a_kill(situation: Situation, change: Change) -> bool:
    kill = situation.record.containers[change.container].current_kill(situation.now)
    if not (kill and change.resource == MEMORY and change.before <= kill.amount and change.after > change.before):
        return False
    if situation.pod.spec_sizes[change.container].limits.get(MEMORY):
        return change.kind == "limit" and matters(change)
    return situation.now - kill.time < WEEK and matters(change)


def _starved_by(situation: Situation, sizes: Sizes) -> Change | None:
    """A bound in the policy can ask for a memory limit under which the container would not live."""
    for change in changes(situation.pod.sizes_in_force, sizes):
        if (change.resource, change.kind) == (MEMORY, "limit") and change.after < change.before:
            history = situation.record.containers[change.container]
            estimate, kill = history.memory.estimate(situation.now), history.current_kill(situation.now)
            if change.after <= max(estimate.peak if estimate else 0, kill.amount if kill else 0):
                return change
    return None


def fall_back(situation: Situation, policy: Policy, cause: Hold, request: DisruptionRequest) -> Decision:
    """Asks the coordinator, and acts once it has granted. `cause` is why nothing gentler works."""
    pod, record, now, answer = situation.pod, situation.record, situation.now, situation.answer

    def held(reason: Reason, why: str, asking: bool = False) -> Hold:
        return Hold(reason, f"{cause.message}; {why}", request if asking else None)

    if blocker := disruption_blocker(pod, request.sizes, policy, situation.node, request.action):
        by_order = blocker.reason == Reason.MODE_IN_PLACE and situation.directive.holds_sizes
        return held(blocker.reason, _NOT_BY_ORDER if by_order else blocker.message)
    if situation.outgoing:
        return held(Reason.ROLLING_OUT, "a newer pod on this node is to replace this one")
    if record.birth_rewritten and request.action == Disruption.EVICT:
        return held(Reason.REPLACEMENT_NOT_BETTER, BIRTH_REWRITTEN)
    if cut := _starved_by(situation, request.sizes):
        return held(Reason.REPLACEMENT_NOT_BETTER, f"{cut} is less than it has needed; raise maxAllowed or maxLimit")
    if record.disrupted_at is not None and now - record.disrupted_at < DAY:
        return held(Reason.EVICTED_RECENTLY, "this daemon has had its one restart of the day on this node")
    if backoff := record.backing_off(Attempt.EVICTION, now):
        return held(backoff.reason, backoff.message)

    granted = isinstance(answer, Grant) and answer.used_at is None and now < answer.expires_at
    if isinstance(answer, Grant) and granted and DisruptionRequest(answer.action, answer.sizes) == request:
        message = "; ".join(filter(None, [cause.message, describe_changes(pod.sizes_in_force, request.sizes)]))
        if request.action == Disruption.RESTART:
            return Resize(cause.reason, message, request.sizes, restarts=True)
        return Evict(cause.reason, message, request.sizes)
    if isinstance(answer, Refusal):
        return held(Reason(answer.reason) if answer.reason in set(Reason) else Reason.REJECTED, answer.message, True)
    asking = record.state.within(AwaitingGrant)
    if asking is None or isinstance(answer, Grant) or now - asking.since < ANSWER_SECONDS:
        return held(Reason.AWAITING_GRANT, "asking the coordinator for leave to restart the pod", True)
    why = "the coordinator does not answer, and without it a replacement would get the template's size"
    return held(Reason.COORDINATOR_UNAVAILABLE, why, True)
