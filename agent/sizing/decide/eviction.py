"""Finds the restart or eviction that would give a pod what a plain resize cannot, and whether that is allowed."""

from msgspec import Struct
from msgspec.structs import replace

from agent.model.decision import Decision, Evict, Hold, Resize
from agent.model.node import Node
from agent.model.pod import Pod, QoS
from agent.model.policy import EvictionRequirement, Policy
from agent.model.quantity import CPU, DAY, MEMORY, MI, WEEK, Amounts, Resource
from agent.model.reason import Reason, Trait, reasons
from agent.model.report import Disruption, DisruptionRequest, Grant, Refusal
from agent.model.size import Change, Sizes, changes, describe_changes, increases, is_near
from agent.sizing.decide.explain import hold_for
from agent.sizing.decide.setback import Setback
from agent.sizing.decide.start import why_start_fails
from agent.sizing.fit import Cap, Fitted, Frame, fit
from agent.sizing.frames import birth_frame, in_place_frame, refusing_pressure
from agent.sizing.progress import stale_resource
from agent.sizing.recommend import Advice, learned_start_limits, matters
from agent.sizing.situation import Situation
from agent.sizing.start import able_to_start
from agent.sizing.state.pod_state import AwaitingGrant
from agent.sizing.state.record import Attempt, Obstacle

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
    if pressure := refusing_pressure(pod, node):
        return Hold(pressure, pressure.explanation)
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
    """Judges a pod whose own cgroup keeps a lower memory limit than its containers have."""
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


REQUEST_DRIFT = 0.1
"""A request to the coordinator stands until the wanted size has moved by this much."""


class Disruptions(Struct, frozen=True):
    situation: Situation
    policy: Policy
    current: Sizes
    wanted: Sizes
    birth: Sizes
    birth_frame: Frame
    setback: Setback | None
    obstacle: Obstacle | None
    advice: dict[str, dict[Resource, Advice]]

    def for_what_is_blocked(self, room: Frame, in_place: Fitted) -> Decision | None:
        """For what is wanted, allowed and has room, but cannot be had by a plain resize."""
        situation, policy = self.situation, self.policy
        curable = reasons(Trait.CURED_BY_EVICTION) | ({Reason.BEST_EFFORT} if policy.allow_qos_change else set())
        if policy.allow_container_restart:
            curable |= {Reason.RESTART_REQUIRED}
        blocked = [cap for cap in in_place.caps if cap.reason in curable]
        if self.setback and self.setback.reason in curable:
            # 1.33 lets no memory limit be taken back, so the spec can hold what is wanted while the pod lacks it.
            left = changes(self.current, situation.pod.spec_sizes)
            blocked += [Cap(c.container, c.resource, c.kind, c.after, c.before, self.setback.reason) for c in left]
        if not blocked:
            return None
        action, sizes, frame = Disruption.EVICT, self.birth, self.birth_frame
        if all(cap.reason == Reason.RESTART_REQUIRED for cap in blocked):
            frame = in_place_frame(situation, replace(room, budget=self.birth_frame.budget), self.obstacle, True)
            action, sizes = Disruption.RESTART, fit(self.wanted, frame).sizes
        slots = {(cap.container, cap.resource): cap for cap in blocked}
        if gains := [gain for gain in self._gains(sizes) if (gain.container, gain.resource) in slots]:
            cause = self._cause(slots[gains[0].container, gains[0].resource])
            if all(is_premature(situation, gain) for gain in gains):
                return Hold(Reason.WARMING_UP, f"{cause.message}; a restart waits for the warm-up, or for a kill")
            return self.ask(cause, sizes, frame, action)
        if not any(matters(c) and (c.container, c.resource) in slots for c in changes(self.current, sizes)):
            return None
        why = f"{describe_changes(self.current, sizes)} is not worth a restart; the next pod gets it"
        return Hold(Reason.GAIN_TOO_SMALL, f"{self._cause(blocked[0]).message}; {why}")

    def for_displacing(self) -> Decision | None:
        """Follows a deferred resize, since only a new pod wins room by its priority."""
        frame = birth_frame(self.situation, self.policy, self.current, displace=True)
        displacing = fit(self.wanted, frame).sizes
        worthwhile = any(not is_premature(self.situation, gain) for gain in self._gains(displacing))
        if self.obstacle and displacing != self.birth and worthwhile:
            return self.ask(Hold(Reason.DEFERRED, self.obstacle.message), displacing, frame)
        return None

    def for_a_start(self) -> Decision | None:
        """A new pod gets a sandbox of the right size, and its start's limits even where there is no room for them."""
        situation, pod = self.situation, self.situation.pod
        if (cause := why_start_fails(situation)) is None:
            return None
        if pod.starves_sandbox:
            cured = bool(self._gains(self.birth))
        else:
            able = able_to_start(pod, self.birth, situation.template, learned_start_limits(situation), self.policy)
            lacks_cpu = any(change.resource == CPU for change in increases(self.birth, able))
            cured = lacks_cpu and pod.qos() == QoS.GUARANTEED and not pod.down_from_oom
        return self.ask(Hold(Reason.START_FAILED, cause), self.birth, self.birth_frame) if cured else None

    def _cause(self, cap: Cap) -> Hold:
        if self.obstacle and self.obstacle.reason == cap.reason:
            return Hold(cap.reason, self.obstacle.message)
        if cap.reason == Reason.BEST_EFFORT:
            return Hold(cap.reason, "a pod without requests cannot be resized")
        if cap.reason == Reason.RESTART_REQUIRED:
            return Hold(cap.reason, f"{cap.container}'s resizePolicy restarts it for {cap.resource}")
        return hold_for(self.situation, cap)

    def _gains(self, sizes: Sizes) -> list[Change]:
        worthwhile = (change for change in changes(self.current, sizes) if is_worth_a_restart(self.situation, change))
        return [change for change in worthwhile if not self._only_adds_reserve(change)]

    def _only_adds_reserve(self, change: Change) -> bool:
        """A daemon that has all that it needs is not restarted for a burst that may never come."""
        advice = self.advice[change.container][change.resource]
        if self.situation.directive.pin or not (advice.target and advice.reserve):
            return False
        return advice.target - advice.reserve <= change.before < change.after <= advice.target

    def ask(self, cause: Hold, sizes: Sizes, frame: Frame, action: Disruption = Disruption.EVICT) -> Decision:
        request, asking = DisruptionRequest(action, sizes), self.situation.record.state.within(AwaitingGrant)
        asked = asking.request if asking else None
        if asked and asked.action == action and asked.sizes.keys() == sizes.keys():
            near = is_near(asked.sizes, sizes, REQUEST_DRIFT)
            if near and fit(asked.sizes, frame).sizes == asked.sizes:
                request = asked
        return fall_back(self.situation, self.policy, cause, request)
