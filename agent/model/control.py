"""What the person on call has ordered: pauses, pins and what to forget, kept in one ConfigMap."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from agent.model.decision import Hold
from agent.model.pod import Pod, Workload
from agent.model.reason import Reason
from agent.model.size import Sizes, describe_sizes
from agent.model.wire import format_time

CONTROL_NAME = "daemonfit-control"
MAX_ORDERS = 100
"""For single DaemonSets. Every agent holds them all, and names them in its report."""
MAX_FORGETS = 50
"""They are counted apart, so that they never stand in the way of a pause."""
MOST_READ = 250
"""With more orders than this, none is read. The commands never write so many, and a report has room for their IDs."""
MAX_REASON_CHARACTERS = 200


class Control(StrEnum):
    RUNNING = "Running"
    """Also when there is no such ConfigMap."""
    PAUSED = "Paused"
    RESTORING = "Restoring"
    """Paused, but for returning pods to their templates' sizes."""


class Order(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    namespace: str = ""
    daemon_set: str = ""
    node: str = ""
    """Empty for every node."""
    reason: str = ""
    by: str = ""
    """Who asked, as far as the API tells."""
    since: float = 0
    """Zero if it is not known."""
    until: float | None = None
    id: str = ""
    """A digest of the stored order, by which agents acknowledge it. A bare `state` has none."""

    @property
    def workload(self) -> Workload | None:
        """None stands for the whole fleet."""
        return Workload(self.namespace, self.daemon_set) if self.daemon_set else None

    @property
    def subject(self) -> str:
        return f"{self.workload or 'the fleet'}{self.node and f' on {self.node}'}"

    @property
    def terms(self) -> str:
        """Returns the words that follow what is ordered, in a sentence."""
        until = "" if self.until is None else f" until {format_time(self.until)[:19]}Z"
        return f"{until}{self.signature}"

    @property
    def signature(self) -> str:
        return f"{self.by and f', by {self.by}'}{self.reason and f' ({self.reason})'}"

    @property
    def undoing(self) -> str:
        return f"`daemonfit resume{f' {self.workload}' if self.workload else ''}` ends that"

    def holds_at(self, now: float) -> bool:
        return self.until is None or now < self.until

    def covers(self, workload: Workload | None, node: str) -> bool:
        return self.workload in (None, workload) and self.node in ("", node)


class Pause(Order, frozen=True, kw_only=True):
    state: Control = Control.PAUSED
    keep_rescue: bool = False
    restored: bool = False
    """A restore ran to its end, and left this pause."""
    unread: int = 0
    """It stands for so many orders, which are too many to read. Any of them may be a pause."""

    @property
    def undoing(self) -> str:
        return "`daemonfit resume --all` removes them" if self.unread else super().undoing

    def __str__(self) -> str:
        doing = "being restored" if self.state == Control.RESTORING else "paused"
        return f"{self.subject} is {doing}{' except for rescues' if self.keep_rescue else ''}{self.terms}"

    def spares(self, pod: Pod) -> bool:
        """Says whether the pod is spared an eviction.

        That can be the only rescue for a pod that is down in an OOM loop.
        """
        return not (self.keep_rescue and pod.down_from_oom)

    @property
    def hold(self) -> Hold:
        return Hold(Reason.PAUSED, f"{self}; {self.undoing}")


class Pin(Order, frozen=True, kw_only=True):
    sizes: Sizes = {}
    """Only the values that were stated."""

    def __str__(self) -> str:
        return f"{self.subject} is pinned at {describe_sizes(self.sizes)}{self.terms}"

    @property
    def hold(self) -> Hold:
        return Hold(Reason.PINNED, f"{self}; {self.undoing}")


class Forget(Order, frozen=True, kw_only=True):
    """The readings from `start` until it was given are dropped. It stays stored for those who come to it late."""

    start: float = 0
    """Zero for all that there are."""
    labels: dict[str, str] = {}
    """Those that tell its node's kind, by which the fleet's history is kept."""

    def __str__(self) -> str:
        start = f"from {format_time(self.start)[:19]}Z " if self.start else ""
        stretch = f"{start}until {format_time(self.since)[:19]}Z"
        return f"the history of {self.subject} {stretch} is forgotten{self.signature}"

    def spans(self, time: float) -> bool:
        return self.start <= time <= self.since

    def includes(self, other: "Forget") -> bool:
        return self.covers(other.workload, other.node) and self.spans(other.start) and self.spans(other.since)


AnyOrder = Pause | Pin | Forget


class Directive(Struct, frozen=True):
    """What the orders come to for one DaemonSet on one node."""

    pause: Pause | None = None
    pin: Pin | None = None
    """It acts in spite of the pause."""

    @property
    def control(self) -> Control:
        return self.pause.state if self.pause else Control.RUNNING

    @property
    def holds_sizes(self) -> bool:
        """Sizes do not follow usage, and yet daemonfit has not stood back."""
        return self.pin is not None or (self.pause is not None and self.pause.keep_rescue)

    @property
    def stops_everything(self) -> bool:
        return self.pause is not None and not self.holds_sizes


NO_DIRECTIVE = Directive()


class Orders(Struct, frozen=True):
    pauses: tuple[Pause, ...] = ()
    pins: tuple[Pin, ...] = ()
    forgets: tuple[Forget, ...] = ()

    @classmethod
    def of(cls, orders: Iterable[AnyOrder]) -> "Orders":
        every = list(orders)
        return cls(
            tuple(each for each in every if isinstance(each, Pause)),
            tuple(each for each in every if isinstance(each, Pin)),
            tuple(each for each in every if isinstance(each, Forget)),
        )

    @property
    def all(self) -> tuple[Pause | Pin, ...]:
        """Returns those that hold pods, and that `daemonfit resume` ends."""
        return (*self.pauses, *self.pins)

    @property
    def stored(self) -> tuple[AnyOrder, ...]:
        return (*self.pauses, *self.pins, *self.forgets)

    @property
    def fleet_pause(self) -> Pause | None:
        return next((pause for pause in self.pauses if pause.workload is None), None)

    @property
    def control(self) -> Control:
        """Returns the state of the fleet as a whole."""
        return Directive(self.fleet_pause).control

    def in_force(self, now: float) -> "Orders":
        return Orders.of(each for each in self.stored if each.holds_at(now))

    def ids_on(self, node: str) -> tuple[str, ...]:
        return tuple(each.id for each in self.stored if each.id and each.node in ("", node))

    def directive(self, workload: Workload | None, node: str = "") -> Directive:
        """The strictest pause counts, and a node's own pin. A pin yields to a restore, and to a later pause."""
        if not (self.pauses or self.pins):
            return NO_DIRECTIVE
        pauses = [pause for pause in self.pauses if pause.covers(workload, node)]
        pin = max((pin for pin in self.pins if pin.covers(workload, node)), key=lambda pin: pin.node, default=None)
        # A pause that was set through the key `state` has no time, and so beats every pin.
        if pin and not all(0 < pause.since <= pin.since and pause.state == Control.PAUSED for pause in pauses):
            pin = None
        return Directive(max(pauses, key=_strictness, default=None), pin)


def _strictness(pause: Pause) -> tuple[bool, bool, bool, float]:
    return pause.state == Control.RESTORING, not pause.keep_rescue, pause.until is None, pause.until or 0
