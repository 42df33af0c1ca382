"""What an agent remembers about one DaemonSet on its node. This is a stored format."""

from enum import StrEnum
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from agent.model.control import Control
from agent.model.decision import Decision, Hold, Resize
from agent.model.node import Node
from agent.model.pod import TEMPLATE_ANNOTATION, Pod
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import Amounts, Resource
from agent.model.reason import Reason
from agent.model.report import DaemonReport, DisruptionRequest
from agent.model.settings import Settings
from agent.model.size import Sizes, changes
from agent.sizing.usage.history import DAY, HOUR, ContainerHistory

STATE_FORMAT = 1

LOAD_LAG = 900
LOAD_HALF_LIFE = 7 * DAY


class Attempt(StrEnum):
    """Each backs off on its own: a refused request must not delay a rescue."""

    RESIZE = "resize"
    RESCUE = "rescue"
    EVICTION = "eviction"


class Backoff(Struct, frozen=True):
    reason: Reason
    message: str
    until: float
    failures: int


class Obstacle(Struct, frozen=True):
    """Why these resources of the current pod cannot change in place."""

    reason: Reason
    message: str
    resources: tuple[Resource, ...]
    time: float
    of_requests: bool = True
    """False if a change of limits alone ran into it."""


class SentResize(Struct, frozen=True):
    reason: Reason
    before: Sizes
    after: Sizes
    time: float
    undoes: bool = False
    restarts: bool = False
    verified: bool = False

    @classmethod
    def of(cls, resize: Resize, pod: Pod, now: float) -> Self:
        return cls(resize.reason, pod.spec_sizes, resize.sizes, now, resize.takes_back, resize.restarts)


class Shrink(Struct, frozen=True):
    """How the pod was doing when it was made smaller."""

    time: float
    restart_count: int
    ready: bool


class DaemonRecord(Struct, omit_defaults=True):
    containers: dict[str, ContainerHistory] = {}
    revision: str = ""
    template: Sizes | None = None
    seen_at: float = 0
    """When its pod was last on the node."""
    disrupted_at: float | None = None
    pods_lately: float = 0
    """The node's running pods, smoothed over the time that usage needs to follow them."""
    pods_seen: float = 0
    """The highest of those lately: the load that the history reflects."""
    rescues: int = 0
    failed_after_shrink_at: float | None = None
    backoffs: dict[Attempt, Backoff] = {}
    report: DaemonReport | None = None
    birth_requests: Amounts = {}
    """What the whole pod would request at the reported size at birth."""

    # The rest is about the current pod.
    pod_uid: str = ""
    resize: SentResize | None = None
    unanswered: SentResize | None = None
    """Written ahead of a patch, which can take effect although its answer never arrives."""
    unsettled_since: float | None = None
    obstacle: Obstacle | None = None
    nudges: int = 0
    evicting: bool = False
    governed: bool = False
    governed_at: float | None = None
    """When a policy last applied to it. Its size is restored once that has ended."""
    shrink: Shrink | None = None
    request: DisruptionRequest | None = None
    requested_at: float = 0
    announced: str = ""
    """The state that the audit log last showed, so that a restart does not repeat it."""

    def follow(self, pod: Pod, now: float) -> None:
        """Makes `pod` the current one. History carries over; what was true of the last pod alone does not."""
        self.seen_at = now
        if pod.uid == self.pod_uid:
            return
        if self.evicting:
            self.disrupted_at = now
        self.pod_uid, self.nudges, self.announced, self.evicting = pod.uid, 0, "", False
        self.resize = self.unanswered = self.unsettled_since = None
        self.obstacle = self.request = self.governed_at = self.shrink = None
        self.containers = {c.name: self.containers.get(c.name) or ContainerHistory() for c in pod.sized_containers}
        # Admission can give this pod limits or sidecars that the last one of the same revision lacked.
        self.template, self.governed = None, False
        if pod.revision != self.revision:
            self.revision, self.failed_after_shrink_at = pod.revision, None
            for history in self.containers.values():
                history.start_revision()

    def shift(self, seconds: float) -> None:
        """Follows a jump of the clock, so that no wait is cut short or drawn out."""

        def later(time: float | None) -> float | None:
            return None if time is None else time + seconds

        self.seen_at += seconds
        self.requested_at += seconds
        self.disrupted_at, self.unsettled_since = later(self.disrupted_at), later(self.unsettled_since)
        self.governed_at, self.failed_after_shrink_at = later(self.governed_at), later(self.failed_after_shrink_at)
        self.backoffs = {attempt: replace(b, until=b.until + seconds) for attempt, b in self.backoffs.items()}
        self.resize, self.unanswered = (
            sent and replace(sent, time=sent.time + seconds) for sent in (self.resize, self.unanswered)
        )
        self.obstacle = self.obstacle and replace(self.obstacle, time=self.obstacle.time + seconds)
        self.shrink = self.shrink and replace(self.shrink, time=self.shrink.time + seconds)
        for history in self.containers.values():
            history.shift(seconds)

    def note_policy(self, policy: Policy | None, node: Node, now: float) -> None:
        governed = policy is not None and policy.covers(node) and (policy.mode != UpdateMode.OFF or self.governed)
        if governed or self.governed:
            self.governed_at = now
        self.governed = governed

    def note_load(self, running_pods: int, seconds: float, settings: Settings) -> None:
        lag = max(min(settings.warmup / 4, LOAD_LAG), seconds)
        self.pods_lately += (running_pods - self.pods_lately) * (seconds / lag if self.pods_lately else 1)
        self.pods_seen = max(self.pods_lately, self.pods_seen * 0.5 ** (seconds / LOAD_HALF_LIFE))

    def note_health(self, pod: Pod, now: float) -> None:
        """Notices a pod that fails soon after it was shrunk, or born smaller than its template."""
        if self.shrink is None and self.resize is None and TEMPLATE_ANNOTATION in pod.annotations and self.template:
            born_smaller = any(change.after < change.before for change in changes(self.template, pod.spec_sizes))
            self.shrink = Shrink(pod.created_at, 0, ready=False) if born_smaller else None
        shrink = self.shrink
        if shrink and now - shrink.time < HOUR and (self.failed_after_shrink_at or 0) < shrink.time:
            failed = pod.restart_count > shrink.restart_count or (shrink.ready and not pod.ready)
            self.failed_after_shrink_at = now if failed else self.failed_after_shrink_at

    def note_unanswered(self, pod: Pod) -> SentResize | None:
        """Returns the patch without an answer, once the pod shows that it went through."""
        if (sent := self.unanswered) and sent.after == pod.spec_sizes:
            self.note_resize(pod, sent)
            return sent
        return None

    def note_resize(self, pod: Pod, resize: SentResize) -> None:
        self.resize, self.unanswered = resize, None
        self.disrupted_at = resize.time if resize.restarts else self.disrupted_at
        self.rescues += resize.reason == Reason.RESCUE
        if resize.reason in (Reason.GROW, Reason.SHRINK, Reason.REFERENCE) and any(
            change.after < change.before for change in changes(resize.before, resize.after)
        ):
            self.shrink = Shrink(resize.time, pod.restart_count, pod.ready)
        if resize.reason == Reason.POD_CGROUP_STALE:
            self.nudges += 1
        else:
            self.unsettled_since = resize.time

    def note_progress(self, done: bool, sizes: Sizes, now: float) -> SentResize | None:
        """Returns the resize that this confirms, if there is one to tell of."""
        if not done:
            self.unsettled_since = now if self.unsettled_since is None else self.unsettled_since
            return None
        self.unsettled_since, self.nudges = None, 0
        if self.resize is None or self.resize.verified:
            return None
        self.resize = replace(self.resize, verified=True)
        if self.resize.undoes or self.resize.after != sizes:
            return None
        self.backoffs.pop(Attempt.RESIZE, None)
        return self.resize

    def note_decision(self, decision: Decision, control: Control, now: float) -> None:
        # Restoring is tried once: without a policy, later changes to the pod are somebody else's.
        settled = decision.reason == Reason.NOT_RESTORED and not self.backing_off(Attempt.RESIZE, now)
        over = decision.reason == Reason.RESTORED or settled or now - (self.governed_at or now) > HOUR
        if over and not self.governed and control == Control.RUNNING:
            self.governed_at = None
        if isinstance(decision, Hold):
            if decision.request and self.request is None:
                self.requested_at = now
            self.request = decision.request

    def backing_off(self, attempt: Attempt, now: float) -> Backoff | None:
        backoff = self.backoffs.get(attempt)
        return backoff if backoff and now < backoff.until else None
