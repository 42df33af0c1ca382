"""Whether a container waits for a core, which its use never shows. This is a stored format."""

from typing import Annotated

from msgspec import Meta, Struct

from agent.model.node import Host
from agent.model.sample import Sample
from agent.model.settings import Settings
from agent.sizing.usage.demand import DAY_HOURS

BUSY_NODE_SHARE = 0.9
OTHERS_SHARE = 0.25
"""A core that a container fills by itself is not one that it waits for."""
ACTIVE_MILLICORES = 0.1
NOTICED_WAIT_SHARE = 0.02
"""Every wake-up waits a little, also for an idle core."""
SATURATED_WAIT_SHARE = 0.001
LONG_WAIT_SHARE = 0.25
SHORTEST_HOLD = 60
HOLDS = (1, 4, DAY_HOURS)
"""The hold is this many times as long, each time that the waiting came back soon after it had ended."""
SOON_HOLDS = 3


class Waits(Struct, omit_defaults=True):
    waited_at: float | None = None
    worked_from: float | None = None
    worked_at: float | None = None
    """The ends of its latest stretch of work, in which no pause has lasted for a day."""
    returns: Annotated[int, Meta(ge=0, lt=len(HOLDS))] = 0

    def observe(self, sample: Sample, host: Host, settings: Settings, steady: bool, throttled: bool) -> bool:
        """Returns True if it waited in this sample. A container that is `throttled` gets all that its limit allows."""
        if sample.cpu_wait_share is None and host.cpu_busy_share is None:
            return False  # A trace has no neighbours, and so nothing to say about weights.
        now, used = sample.time, sample.cpu_millicores or 0
        active = used >= ACTIVE_MILLICORES
        if active and steady:
            self.worked_from, self.worked_at = self.worked_from if self._has_worked(now, settings) else now, now
        crowded_out = (active or self.has_work(now, settings)) and _is_saturated(sample, host)
        if sample.cpu_wait_share is None:
            # This guess is wrong where pods of next to no weight fill the cores. It then costs the template's request.
            waited = crowded_out and not throttled
        else:
            least = SATURATED_WAIT_SHARE if crowded_out else NOTICED_WAIT_SHARE
            waited = sample.cpu_wait_share >= max(least, min(used / 1000, LONG_WAIT_SHARE)) and not throttled
        if waited and self.waited_at is not None and not self.is_waiting(now, settings):
            is_soon = now - self.waited_at <= SOON_HOLDS * self._hold(now, settings)
            self.returns = min(self.returns + 1, len(HOLDS) - 1) if is_soon else 0
        # A raise ends the waiting, but not its cause.
        if waited or (crowded_out and self.is_waiting(now, settings)):
            self.waited_at = now
        return waited

    def is_waiting(self, now: float, settings: Settings) -> bool:
        """Says whether it waits, or has waited too lately to take its weight away."""
        return self.waited_at is not None and now - self.waited_at <= self._hold(now, settings)

    def has_work(self, now: float, settings: Settings) -> bool:
        """Says whether it has work that comes again, unlike one burst."""
        lasted = (self.worked_at or 0) - (self.worked_from or 0)
        return self._has_worked(now, settings) and lasted >= settings.warmup / 2

    def shift(self, seconds: float) -> None:
        self.waited_at, self.worked_from, self.worked_at = (
            None if time is None else time + seconds for time in (self.waited_at, self.worked_from, self.worked_at)
        )

    def _hold(self, now: float, settings: Settings) -> float:
        least = SHORTEST_HOLD if self.has_work(now, settings) else 0
        return max(settings.warmup, settings.sample_interval, least) * HOLDS[self.returns]

    def _has_worked(self, now: float, settings: Settings) -> bool:
        return self.worked_at is not None and now - self.worked_at <= DAY_HOURS * settings.warmup


def _is_saturated(sample: Sample, host: Host) -> bool:
    """Judges by the cores that it ran on, where those are known: a cpuset can keep it from idle ones."""
    ran = [(used, host.core_busy_shares.get(core, 0)) for core, used in sample.core_millicores.items()]
    if not (ran and host.core_busy_shares):
        return (host.cpu_busy_share or 0) >= BUSY_NODE_SHARE
    total = sum(used for used, _ in ran)
    busy = sum(used * share for used, share in ran) / total
    own = sum(used * used / 1000 for used, _ in ran) / total
    return busy >= BUSY_NODE_SHARE and busy - own >= OTHERS_SHARE
