"""Keeps the latest survey of a node autoscaler's samples. Only the event loop touches it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from agent.coordinator.live_fleet import LiveFleet
from agent.fleet.autoscaler import SampleSurvey, Skew, survey_samples, under_autoscaler
from agent.fleet.samples import PURCHASE_SECONDS
from agent.fleet.state import Fleet
from agent.model.pod import Pod, Workload
from agent.model.policy import Policy
from agent.model.report import Sampled


class Sampling:
    def __init__(self, started_at: float) -> None:
        self.held: dict[str, tuple[Sampled, ...]] | None = None
        """By node. None until the first survey."""
        self.skews: dict[Workload, Skew] = {}
        self._last = SampleSurvey(started_at=started_at, taken_at=started_at - PURCHASE_SECONDS)
        self._newborns: list[Pod] = []

    def note_birth(self, pod: Pod) -> None:
        self._newborns.append(pod)

    def prepare(self, fleet: Fleet, watched: Mapping[Workload, Policy], now: float) -> Callable[[], SampleSurvey]:
        """The next survey. Given a snapshot, it shares nothing that changes, and so may run in a thread."""
        newborns, self._newborns = self._newborns, []
        return partial(survey_samples, self._last, fleet, watched, newborns, now)

    def adopt(self, survey: SampleSurvey, fleet: LiveFleet) -> None:
        self._last, self.held, self.skews = survey, survey.held, survey.skews
        fleet.adopt(survey.log)

    def survey(self, fleet: LiveFleet, policies: Sequence[Policy], now: float) -> None:
        """Both at once, where no webhook call can be waiting."""
        self.adopt(self.prepare(fleet, under_autoscaler(policies), now)(), fleet)
