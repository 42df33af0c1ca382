"""The report's tallies from when they read the clock, and kept a floor in place of a pod."""

import time

from msgspec import Struct

from agent.fleet.savings import tally
from agent.fleet.savings.summary import FleetTally
from agent.model import reason
from agent.model.pod import Container, Pod, Role
from agent.model.quantity import Amounts
from agent.model.size import Size, Sizes

CHANGES = reason.CHANGES | {""}


class Fleet(FleetTally):
    def __init__(self, namespace: str | None = None) -> None:
        super().__init__(time.time(), namespace)


class PodTraits(Struct, frozen=True):
    critical: bool = False
    init_requests: Amounts = {}
    pod_level: bool = False

    @classmethod
    def of(cls, pod: Pod, critical: bool) -> "PodTraits":
        return cls(critical, pod.requests(dict.fromkeys(pod.spec_sizes, Size())), pod.pod_level is not None)

    @property
    def pod(self) -> Pod:
        init = (Container("", Size(self.init_requests), Role.INIT),) if any(self.init_requests.values()) else ()
        return Pod(namespace="", name="", uid="", containers=init, pod_level=Size() if self.pod_level else None)

    def pod_with(self, sizes: Sizes) -> Pod:
        return tally.PodTraits(self.critical, self.pod).pod_with(sizes)
