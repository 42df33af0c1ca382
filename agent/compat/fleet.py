"""The fleet and its log of samples, which their users used to change in place."""

from collections.abc import Collection

from msgspec import field

from agent.coordinator.live_fleet import LiveFleet
from agent.fleet.autoscaler import sample_log
from agent.model.pod import Pod, Workload


class SampleLog(sample_log.SampleLog, frozen=True):
    def note(self, workload: Workload, by_pool: dict[str, list[sample_log.Requests]], now: float) -> None:
        self.lows.update(self.noting(workload, by_pool, now).lows)

    def keep_only(self, workloads: Collection[Workload]) -> None:
        for workload in self.lows.keys() - set(workloads):
            del self.lows[workload]


class Fleet(LiveFleet, frozen=True, kw_only=True):
    samples: sample_log.SampleLog = field(default_factory=SampleLog)


def note_departure(pod: Pod, fleet: LiveFleet, now: float) -> None:
    fleet.note_departure(pod, now)
