"""Classes whose arguments have been renamed."""

from collections.abc import Awaitable, Callable

from agent.coordinator.analysis import FleetAnalysis
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.webhook import server
from agent.coordinator.writers import policy_writer
from agent.fleet.birth.site import Site
from agent.fleet.state import Fleet
from agent.kube.client import Client
from agent.replay.methods.one_size import OneSizeSizer, WorkloadSize


class PolicyWriter(policy_writer.PolicyWriter):
    def __init__(
        self,
        client: Client,
        mirrors: Mirrors,
        studies: FleetAnalysis,
        telemetry: Telemetry,
        may_write: Callable[[], bool],
    ) -> None:
        super().__init__(client, mirrors, studies, telemetry, may_write)


class Webhooks(server.Webhooks):
    def __init__(
        self, fleet: Callable[[], Fleet | None], visit: Callable[[str], Awaitable[Site | None]], telemetry: Telemetry
    ) -> None:
        super().__init__(fleet, visit, telemetry)


class ReviewedSizer(OneSizeSizer):
    def __init__(self, reviewer: WorkloadSize) -> None:
        super().__init__(reviewer)
