"""Whether a step can be skipped. Deciding costs far more than sampling, and most samples change nothing.

`_drifts` is the one test. It sizes nothing, and asks the advice itself whether usage calls for another request.
Its callers differ in which drifts may wait for their next step, and in how long that may be.
"""

from collections.abc import Mapping, Set
from enum import StrEnum, auto
from math import inf

from msgspec import Struct

from agent.model.decision import Decision, Hold
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, RESOURCES, Resource
from agent.model.reason import ROUTINE, Reason, Trait, reasons
from agent.model.settings import Settings
from agent.model.size import Size, Sizes
from agent.sizing.forgetting import has_just_forgotten
from agent.sizing.recommend import following, why_not_grow
from agent.sizing.reserve import NO_RESERVE, Reserve, reserve_for
from agent.sizing.state.pod_state import SETTLED
from agent.sizing.state.record import DaemonRecord
from agent.sizing.step import Step
from agent.sizing.tail import NO_TAIL, Tail, tail_for
from agent.sizing.usage.demand import Estimate
from agent.sizing.usage.history import ContainerHistory
from agent.sizing.usage.memory import FULL_SHARE

CALM_SAMPLES = 3
CALM_SECONDS = 30
"""The agent makes a pass at least once in so many samples, and so many seconds."""


class Drift(StrEnum):
    """A way in which a container's size no longer matches its usage."""

    CPU_LOW = auto()
    CPU_HIGH = auto()
    MEMORY_LOW = auto()
    MEMORY_HIGH = auto()
    HEADROOM_THIN = auto()
    """The memory request is low, but by too little for usage alone to move it."""
    LIMIT_NEAR = auto()


_HARMLESS = frozenset({Drift.HEADROOM_THIN})
_OF_REQUESTS = frozenset(Drift) - {Drift.LIMIT_NEAR}
_UNTIL_THE_NEXT_PASS = frozenset(Drift) - {Drift.MEMORY_LOW, Drift.HEADROOM_THIN}
"""Only a lack of memory cannot wait for half a minute. A node's rule may add to a thin headroom, and so move it."""
_NO_RESERVES = dict.fromkeys(RESOURCES, NO_RESERVE)
_TOO_HIGH = {CPU: Drift.CPU_HIGH, MEMORY: Drift.MEMORY_HIGH}


def _drifts(
    history: ContainerHistory, size: Size, now: float, reserves: Mapping[Resource, Reserve], tail: Tail, *, tight: bool
) -> set[Drift]:
    drifts = set()
    request = size.requests.get(CPU, 0)
    if (wanted := following(CPU, request, reserves[CPU].around(history.cpu.estimate(now, tight)))) != request:
        drifts.add(Drift.CPU_LOW if wanted > request else Drift.CPU_HIGH)
    request, estimate = size.requests.get(MEMORY, 0), reserves[MEMORY].around(history.memory.estimate(now, tight))
    estimate = tail.covering(estimate, history.memory)
    if (wanted := following(MEMORY, request, estimate)) != request:
        drifts.add(Drift.MEMORY_LOW if wanted > request else Drift.MEMORY_HIGH)
    elif estimate and estimate.low > request:
        drifts.add(Drift.HEADROOM_THIN)
    if estimate and (limit := size.limits.get(MEMORY)) and estimate.peak > FULL_SHARE * limit:
        drifts.add(Drift.LIMIT_NEAR)
    return drifts


def _held_back(history: ContainerHistory, warmup: float) -> set[Drift]:
    """Returns the drifts that no step would follow yet."""
    held = {drift for resource, drift in _TOO_HIGH.items() if not history.is_warm(resource, warmup)}
    return held | {Drift.CPU_LOW} if why_not_grow(history, CPU, warmup) else held


class Check:
    """Looks for drifts from one size, at each sample. Most keep memory's estimate, and leave CPU in its band."""

    def __init__(
        self,
        size: Size,
        tail: Tail,
        *,
        tight: bool = False,
        may_wait: Set[Drift] = _HARMLESS,
        reserves: Mapping[Resource, Reserve] = _NO_RESERVES,
        warmup: float = 0,
    ) -> None:
        """What a warm-up of `warmup` seconds holds back passes too, for as long as that lasts."""
        self._size, self._may_wait, self._reserves, self._warmup = size, may_wait, reserves, warmup
        self._reserve, self._tight, self._tail = reserves[CPU], tight, tail
        request = size.requests.get(CPU, 0)
        # The band may lie to one side of the request, if that drift may wait. An absent request is in no band.
        self._highest_low = inf if Drift.CPU_LOW in may_wait else request or -1
        self._lowest_high = 0 if Drift.CPU_HIGH in may_wait else request
        self._low_seen, self._high_seen = -inf, inf
        """The highest and the lowest ends of a band that have passed. A reserve keeps their order."""
        self._settled_with: Estimate | None = None

    def passes(self, history: ContainerHistory, now: float) -> bool:
        memory = history.memory
        if (known := self._settled_with) is not None and memory.latest is known and (cpu := history.cpu.latest):
            if cpu.low > self._low_seen and self._reserve.added_to(cpu.low) <= self._highest_low:
                self._low_seen = cpu.low
            if cpu.high < self._high_seen and self._reserve.added_to(cpu.high) >= self._lowest_high:
                self._high_seen = cpu.high
            if cpu.low <= self._low_seen and cpu.high >= self._high_seen:
                return True
        drifts = _drifts(history, self._size, now, self._reserves, self._tail, tight=self._tight) - self._may_wait
        # On a tight node, and for a tail in a burst, more than the latest estimate counts.
        is_all = not (self._tight or (memory.burst and self._tail.percent))
        self._settled_with = memory.latest if is_all and not drifts else None
        return not drifts or drifts <= _held_back(history, self._warmup)


def samples_per_pass(settings: Settings) -> int:
    return max(min(CALM_SAMPLES, int(CALM_SECONDS / settings.sample_interval)), 1)


def can_wait(record: DaemonRecord, pod: Pod | None, last: Decision | None, now: float, settings: Settings) -> bool:
    """Tells whether a running pod's latest sample can wait for the agent's next pass. `last` is its last decision."""
    if pod is None:
        return record.report is None
    if not (isinstance(last, Hold) and last.reason in ROUTINE) or record.unboosted:
        return False
    if has_just_forgotten(record, now, settings):
        return False
    if not record.governed:
        return record.governed_at is None  # Otherwise it is about to be restored.

    def has_enough(history: ContainerHistory, size: Size) -> bool:
        was_short = any(now - time <= CALM_SAMPLES * settings.sample_interval for time in history.short_at.values())
        if was_short or history.runs.is_starting(now, settings):
            return False
        return _drifts(history, size, now, _NO_RESERVES, NO_TAIL, tight=False) <= _UNTIL_THE_NEXT_PASS

    return record.state == SETTLED and all(has_enough(record.containers[c.name], c.spec) for c in pod.sized_containers)


class Respite(Struct, frozen=True):
    """Says how long a step's result stands where only usage and time move, as in a replay."""

    until: float
    checks: dict[str, Check]
    """By container. Each lets the drifts wait that the step has seen and cannot end."""
    killed: dict[str, Estimate | None]
    """The memory estimate that the step saw, of each container that has been killed."""

    def lasts(self, record: DaemonRecord, now: float) -> bool:
        if now >= self.until:
            return False
        for name, history in record.containers.items():
            if history.kill and history.memory.estimate(now) != self.killed.get(name):
                return False
            if not self.checks[name].passes(history, now):
                return False
        return True


def respite_after(taken: Step, sizes: Sizes, template: Sizes, policy: Policy, now: float, warmup: float) -> Respite:
    """`sizes` are those that the step has left the pod with."""
    decision, histories = taken.plan.decision, taken.record.containers
    killed = {name: history.memory.estimate(now) for name, history in histories.items() if history.kill}
    # What a kill or a raised limit holds up comes down with time alone.
    wanes = bool(killed) or any(sizes[name].limits != template[name].limits for name in histories)
    soon_over = not isinstance(decision, Hold) or decision.reason in (Reason.COOLDOWN, Reason.WARMING_UP)
    seconds = DAY if not wanes else 0 if soon_over else HOUR

    def check(name: str) -> Check:
        reserves = {resource: reserve_for(policy, name, resource, template, {}) for resource in RESOURCES}
        tail = tail_for(policy, name, template)
        may_wait = _standing_drifts(taken, name, sizes[name], reserves, tail, now)
        return Check(sizes[name], tail, may_wait=may_wait, reserves=reserves, warmup=0 if wanes else warmup)

    return Respite(now + seconds, {name: check(name) for name in histories}, killed)


def _standing_drifts(
    taken: Step, container: str, size: Size, reserves: Mapping[Resource, Reserve], tail: Tail, now: float
) -> Set[Drift]:
    """A BestEffort pod gets no requests, and a request that a floor holds up is settled unless it is too low."""
    reason, history = taken.plan.decision.reason, taken.record.containers[container]
    if reason == Reason.BEST_EFFORT:
        return _OF_REQUESTS
    if reason not in reasons(Trait.LASTING_FLOOR) and not (history.kill and reason in reasons(Trait.SIZED)):
        return _HARMLESS
    floored = {_TOO_HIGH[resource] for resource, advice in taken.plan.advice[container].items() if not advice.withheld}
    return _HARMLESS | (floored & _drifts(history, size, now, reserves, tail, tight=False))
