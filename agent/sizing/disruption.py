"""Finds the restart or eviction that would give a pod what a plain resize cannot."""

from msgspec import Struct
from msgspec.structs import replace

from agent.model.decision import Decision, Hold
from agent.model.pod import QoS
from agent.model.policy import Policy
from agent.model.quantity import CPU
from agent.model.reason import Reason, Trait, reasons
from agent.model.report import Disruption, DisruptionRequest
from agent.model.size import Change, Sizes, changes, describe_changes, increases, is_near
from agent.sizing.advice.recommend import matters
from agent.sizing.constraints.bounds import Frame
from agent.sizing.constraints.fit import Cap, Fitted, fit
from agent.sizing.constraints.frames import birth_frame, in_place_frame
from agent.sizing.explain import hold_for
from agent.sizing.fallback import fall_back, is_premature, is_worth_a_restart
from agent.sizing.setback import Setback
from agent.sizing.situation import Situation
from agent.sizing.start.failures import why_start_fails
from agent.sizing.start.limits import learned_start_limits
from agent.sizing.start.sizes import able_to_start
from agent.sizing.state.pod_state import AwaitingGrant
from agent.sizing.state.record import Obstacle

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
        """After a resize was deferred: only a new pod wins room by its priority."""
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
        return [change for change in changes(self.current, sizes) if is_worth_a_restart(self.situation, change)]

    def ask(self, cause: Hold, sizes: Sizes, frame: Frame, action: Disruption = Disruption.EVICT) -> Decision:
        request, asking = DisruptionRequest(action, sizes), self.situation.record.state.within(AwaitingGrant)
        asked = asking.request if asking else None
        if asked and asked.action == action and asked.sizes.keys() == sizes.keys():
            near = is_near(asked.sizes, sizes, REQUEST_DRIFT)
            if near and fit(asked.sizes, frame).sizes == asked.sizes:
                request = asked
        return fall_back(self.situation, self.policy, cause, request)
