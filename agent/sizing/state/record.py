"""What an agent remembers about one DaemonSet on its node. `StoredRecord` is the state file's format."""

from enum import StrEnum
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from agent.model.pod import Container, Pod
from agent.model.quantity import DAY, Amounts, Resource
from agent.model.reason import Reason
from agent.model.report import DaemonReport, DisruptionRequest
from agent.model.settings import Settings
from agent.model.size import Sizes
from agent.sizing.state.journal import Journal, Noted
from agent.sizing.state.pod_state import (
    SETTLED,
    AwaitingGrant,
    AwaitingKernel,
    Evicting,
    InFlight,
    PodState,
    SentResize,
    awaiting,
)
from agent.sizing.state.template import is_sized_at_birth, unboosted_at_birth, was_rewritten_at_birth
from agent.sizing.usage.history import ContainerHistory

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


class Shrink(Struct, frozen=True):
    """How the pod was doing when it was made smaller."""

    time: float
    restart_count: int
    """With the restarts that daemonfit has asked for since."""
    ready: bool
    cut_from: Sizes = {}
    """Only the values that were made smaller."""


class RecordFields(Struct, omit_defaults=True):
    """These fields are stored as they are."""

    containers: dict[str, ContainerHistory] = {}
    revision: str = ""
    template: Sizes | None = None
    earlier_template: Sizes | None = None
    """Of the last revision, until this one has warmed up."""
    last_held: Amounts = field(default={}, name="most_held")
    """The requests of its last pod, which are kept for a moment for the next."""
    seen_at: float = 0
    """When its pod was last on the node."""
    unwanted: bool = False
    """Its pod has gone, and its DaemonSet is known to make no other here."""
    made_way_for: str = ""
    """The UID of the last missing pod that it gave up reserve for."""
    disrupted_at: float | None = None
    pods_lately: float = 0
    """The node's running pods, smoothed over the time that usage needs to follow them."""
    pods_seen: float = 0
    """The highest of those lately: the load that the history reflects."""
    crowded_at: dict[Resource, float] = {}
    """When the node was last nearly full."""
    memory_used_at: float | None = None
    """When the node's applications were last seen to use the memory that they request."""
    rescues: int = 0
    failed_after_shrink_at: float | None = None
    undone: Sizes = {}
    """Values that this revision failed below, and so keeps."""
    policy_generation: int = 0
    """An edit of the policy lets them be tried again."""
    fixed_cpu: bool = False
    """The kubelet has refused to resize its CPU, so a boost could not be taken back."""
    raised_by_others: Sizes = {}
    """Values that somebody else has raised in place, until a warm-up has shown what is used."""
    raised_at: float | None = None
    backoffs: dict[Attempt, Backoff] = {}
    report: DaemonReport | None = None
    birth_requests: Amounts = {}
    """What the whole pod would request at the reported size at birth."""
    forgotten: dict[str, float] = {}
    """The IDs of the orders to forget that have been applied, and when each runs out."""
    forgot_at: float | None = None
    """When one of them last dropped anything."""
    journal: Journal = field(default_factory=Journal)
    noted: Noted = field(default_factory=Noted)

    # The rest is about the current pod.
    pod_uid: str = ""
    resize: SentResize | None = None
    """The last that the API server accepted."""
    obstacle: Obstacle | None = None
    birth_rewritten: bool = False
    """Other admission changed the size that the webhook gave it."""
    governed: bool = False
    governed_at: float | None = None
    """When a policy last applied to it. Its size is restored once that has ended."""
    shrink: Shrink | None = None
    known_spec: Sizes = {}
    """As the last step saw it."""
    unboosted: Sizes = {}
    """What its containers return to, for as long as they have their startup boost."""
    boost_ended_at: float | None = None
    unpinned: Sizes = {}
    """The values that a pin has taken the place of, until they are back or a policy has taken over."""
    announced: str = ""
    """The state that the audit log last showed, so that a restart does not repeat it."""


class DaemonRecord(RecordFields):
    """Readings are taken in here, in place. A decision or an answer gives a new record, which shares the histories."""

    state: PodState = SETTLED

    def follow(self, pod: Pod, now: float) -> None:
        """Makes `pod` the current one. History carries over; what was true of the last pod alone does not."""
        self.seen_at, self.unwanted = now, False
        if not (same_pod := pod.uid == self.pod_uid):
            _change_to(self, pod, now)
        for container in pod.sized_containers:
            # An init container is sized only from its first kill on.
            history = self.containers.get(container.name) or _add(self, container)
            history.runs.follow(container, now, same_pod)

    def shift(self, seconds: float) -> None:
        """Follows a jump of the clock, so that no wait is cut short or drawn out."""

        def later(time: float | None) -> float | None:
            return None if time is None else time + seconds

        self.seen_at += seconds
        self.crowded_at = {resource: time + seconds for resource, time in self.crowded_at.items()}
        self.state, self.disrupted_at = self.state.clock_set(seconds), later(self.disrupted_at)
        self.governed_at, self.failed_after_shrink_at = later(self.governed_at), later(self.failed_after_shrink_at)
        self.boost_ended_at, self.raised_at = later(self.boost_ended_at), later(self.raised_at)
        self.memory_used_at, self.forgot_at = later(self.memory_used_at), later(self.forgot_at)
        self.backoffs = {attempt: replace(b, until=b.until + seconds) for attempt, b in self.backoffs.items()}
        self.resize = self.resize and replace(self.resize, time=self.resize.time + seconds)
        self.obstacle = self.obstacle and replace(self.obstacle, time=self.obstacle.time + seconds)
        self.shrink = self.shrink and replace(self.shrink, time=self.shrink.time + seconds)
        self.noted.shift(seconds)
        for history in self.containers.values():
            history.shift(seconds)

    def note_load(self, running_pods: int, seconds: float, settings: Settings) -> None:
        lag = max(min(settings.warmup / 4, LOAD_LAG), seconds)
        self.pods_lately += (running_pods - self.pods_lately) * (seconds / lag if self.pods_lately else 1)
        self.pods_seen = max(self.pods_lately, self.pods_seen * 0.5 ** (seconds / LOAD_HALF_LIFE))

    def is_starting(self, name: str, when: float, settings: Settings) -> bool:
        """A container counts as starting for as long as it has its startup boost."""
        boosted = name in self.unboosted or when < (self.boost_ended_at or when)
        return boosted or self.containers[name].runs.is_starting(when, settings)

    def backing_off(self, attempt: Attempt, now: float) -> Backoff | None:
        backoff = self.backoffs.get(attempt)
        return backoff if backoff and now < backoff.until else None

    def end_backoff(self, attempt: Attempt) -> None:
        """Leaves the mapping as it is, since an earlier record shares it."""
        self.backoffs = {other: backoff for other, backoff in self.backoffs.items() if other != attempt}


def _add(record: DaemonRecord, container: Container) -> ContainerHistory:
    record.containers = record.containers | {container.name: ContainerHistory()}
    record.template = record.template and {container.name: container.spec} | record.template
    return record.containers[container.name]


def _change_to(record: DaemonRecord, pod: Pod, now: float) -> None:
    if record.state.within(Evicting):
        record.disrupted_at = now
    record.pod_uid, record.state, record.announced = pod.uid, SETTLED, ""
    record.resize = record.obstacle = record.governed_at = record.shrink = record.boost_ended_at = None
    if is_sized_at_birth(pod) and pod.generation <= 1:
        record.governed_at = now  # One that was cut so that it could start returns to its template without a policy.
    record.known_spec, record.unpinned, record.unboosted = {}, {}, unboosted_at_birth(pod)
    record.containers = {c.name: record.containers.get(c.name) or ContainerHistory() for c in pod.sized_containers}
    if pod.revision != record.revision:
        record.revision, record.failed_after_shrink_at = pod.revision, None
        record.earlier_template = record.earlier_template or record.template
        record.undone = {}
        for history in record.containers.values():
            history.start_revision()
    # Admission can give this pod limits or sidecars that the last one of the same revision lacked.
    record.template, record.governed, record.birth_rewritten = None, False, was_rewritten_at_birth(pod)


def was_sized(pod: Pod, record: DaemonRecord) -> bool:
    return record.resize is not None or is_sized_at_birth(pod)


STATE_FORMAT = 1


class StoredRecord(RecordFields):
    """The pod's state is stored as flat fields."""

    unanswered: SentResize | None = None
    unanswered_before: SentResize | None = None
    unsettled_since: float | None = None
    nudges: int = 0
    evicting: bool = False
    evicting_again: bool = False
    request: DisruptionRequest | None = None
    requested_at: float = 0


def store(record: DaemonRecord) -> StoredRecord:
    return StoredRecord(**_shared(record), **flat_fields(record.state))


def load(stored: StoredRecord) -> DaemonRecord:
    return DaemonRecord(**_shared(stored), state=state_in(stored))


def flat_fields(state: PodState) -> dict[str, Any]:
    in_flight, waiting, asking = state.within(InFlight), state.within(AwaitingKernel), state.within(AwaitingGrant)
    evicting = state.within(Evicting)
    return {
        "unanswered": in_flight.patch if in_flight else None,
        "unanswered_before": in_flight.earlier if in_flight else None,
        "unsettled_since": waiting.since if waiting else None,
        "nudges": waiting.nudges if waiting else 0,
        "evicting": evicting is not None,
        "evicting_again": evicting is not None and evicting.repeated,
        "request": asking.request if asking else None,
        "requested_at": asking.since if asking else 0,
    }


def state_in(stored: StoredRecord) -> PodState:
    state: PodState = SETTLED
    if stored.unsettled_since is not None:
        kind = awaiting(stored.resize) if stored.resize and not stored.resize.verified else AwaitingKernel
        state = kind(stored.unsettled_since, stored.nudges)
    if stored.request:
        state = AwaitingGrant(state, stored.request, stored.requested_at)
    if stored.evicting:
        state = Evicting(state, stored.evicting_again)
    return InFlight(state, stored.unanswered, stored.unanswered_before) if stored.unanswered else state


def _shared(record: RecordFields) -> dict[str, Any]:
    return {name: getattr(record, name) for name in RecordFields.__struct_fields__}
