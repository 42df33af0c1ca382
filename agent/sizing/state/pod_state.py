"""Where a pod stands between a decision and its effect. ARCHITECTURE.md draws the states and transitions.

Asking for a grant, evicting and patching each interrupt the state `before` them, which goes on beneath: a rescue
stops neither the clock of a resize that is stuck, nor a request to the coordinator.
"""

from collections.abc import Callable
from typing import Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agent.model.decision import Resize
from agent.model.pod import Pod
from agent.model.reason import Reason
from agent.model.report import DisruptionRequest
from agent.model.size import Sizes

S = TypeVar("S", bound="PodState")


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


class PodState(Struct, frozen=True):
    """Each method is a transition, and returns the next state."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def within(self, kind: type[S]) -> S | None:
        """This state or one beneath it, if it is of that kind."""
        if isinstance(self, kind):
            return self
        return self.before.within(kind) if isinstance(self, _Interruption) else None

    def patch_sent(self, patch: SentResize) -> "PodState":
        return InFlight(self.before, patch, self.patch) if isinstance(self, InFlight) else InFlight(self, patch)

    def patch_refused(self) -> "PodState":
        if not isinstance(self, InFlight):
            return self
        return InFlight(self.before, self.earlier) if self.earlier else self.before

    def patch_accepted(self, patch: SentResize) -> "PodState":
        def wait(state: PodState) -> PodState:
            last = state.within(AwaitingKernel) or AwaitingKernel(patch.time)
            if patch.reason == Reason.POD_CGROUP_STALE:
                return AwaitingKernel(last.since, last.nudges + 1)
            return awaiting(patch)(patch.time, last.nudges)

        return (self.before if isinstance(self, InFlight) else self)._beneath(_Interruption, wait)

    def size_unconfirmed(self, now: float) -> "PodState":
        """Begins the wait for the kernel, also for a start or for somebody else's resize."""
        return self if self.within(AwaitingKernel) else self._beneath(_Interruption, lambda _: AwaitingKernel(now))

    def size_confirmed(self) -> "PodState":
        return self._beneath(_Interruption, lambda _: SETTLED) if self.within(AwaitingKernel) else self

    def grant_asked(self, request: DisruptionRequest, now: float) -> "PodState":
        def ask(state: PodState) -> PodState:
            asked = isinstance(state, AwaitingGrant)
            return replace(state, request=request) if asked else AwaitingGrant(state, request, now)

        return self._beneath((InFlight, Evicting), ask)

    def request_dropped(self) -> "PodState":
        asking = self.within(AwaitingGrant)
        return self._beneath((InFlight, Evicting), lambda _: asking.before) if asking else self

    def eviction_sent(self) -> "PodState":
        earlier = self.within(Evicting)
        return self._beneath(InFlight, lambda state: Evicting(earlier.before, True) if earlier else Evicting(state))

    def eviction_refused(self) -> "PodState":
        evicting = self.within(Evicting)
        return self._beneath(InFlight, lambda _: evicting.before) if evicting and not evicting.repeated else self

    def clock_set(self, seconds: float) -> "PodState":
        return self

    def _beneath(
        self, kinds: "type[_Interruption] | tuple[type[_Interruption], ...]", change: "Callable[[PodState], PodState]"
    ) -> "PodState":
        return replace(self, before=self.before._beneath(kinds, change)) if isinstance(self, kinds) else change(self)


class Settled(PodState, frozen=True):
    """The spec, the status and the kernel agree."""


class AwaitingKernel(PodState, frozen=True):
    """The status or the kernel does not show the spec yet."""

    since: float
    nudges: int = 0
    """Attempts to repair the pod's own cgroup."""

    def clock_set(self, seconds: float) -> PodState:
        return replace(self, since=self.since + seconds)


class TakenBack(AwaitingKernel, frozen=True):
    """The spec is the last size that worked, after one that did not."""


class Restoring(AwaitingKernel, frozen=True):
    """The spec is the template's again."""


class _Interruption(PodState, frozen=True):
    before: PodState

    def clock_set(self, seconds: float) -> PodState:
        return replace(self, before=self.before.clock_set(seconds))


class AwaitingGrant(_Interruption, frozen=True):
    """The coordinator has been asked for leave to evict or restart the pod."""

    request: DisruptionRequest
    since: float

    def clock_set(self, seconds: float) -> PodState:
        return AwaitingGrant(self.before.clock_set(seconds), self.request, self.since + seconds)


class Evicting(_Interruption, frozen=True):
    """An eviction was sent, and not refused. Whatever replaces the pod counts as the day's."""

    repeated: bool = False
    """An earlier attempt got no clear answer. It may have worked, and be the very reason that this one is refused."""


class InFlight(_Interruption, frozen=True):
    """A patch has no answer. It can take effect although none ever arrives."""

    patch: SentResize
    earlier: SentResize | None = None
    """Also without an answer."""

    def clock_set(self, seconds: float) -> PodState:
        earlier = self.earlier and replace(self.earlier, time=self.earlier.time + seconds)
        return InFlight(self.before.clock_set(seconds), replace(self.patch, time=self.patch.time + seconds), earlier)


SETTLED = Settled()


def awaiting(patch: SentResize) -> type[AwaitingKernel]:
    return TakenBack if patch.undoes else Restoring if patch.reason == Reason.RESTORE else AwaitingKernel
