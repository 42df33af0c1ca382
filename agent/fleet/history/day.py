"""One UTC day of the fleet. This is a stored format. Amounts are in millicores and mebibytes."""

from typing import Annotated

from msgspec import Meta, Struct

from agent.fleet.samples import POOL_LABELS
from agent.fleet.savings.tally import Sums
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Workload
from agent.model.quantity import DAY, STEP, Amounts, Resource

HISTORY_FORMAT = 1
KEPT_DAYS = 30
"""Besides today."""
KIND_LABELS = (INSTANCE_TYPE_LABEL, "karpenter.sh/nodepool", *POOL_LABELS)
OTHER_KIND = 0
"""For nodes whose own kind came when the day was full."""
TRUSTED_SHARE = 0.95
"""Of nodes. What the highest of the others report may be a lie."""

EVERY_NODE = Workload("", "")
"""Its series count the nodes themselves."""
NODES, BORN = "nodes", "born"
"""Peaks with the one bin 1: the nodes that were measured, and those of them that were made that day."""

Count = Annotated[int, Meta(ge=0, lt=2**62)]
Totals = dict[str, dict[Resource, tuple[Count, Count]]]
"""By the name of a figure: its amount times seconds, and those seconds."""


class NodeKind(Struct, frozen=True, omit_defaults=True):
    labels: dict[str, str] = {}
    allocatable: Amounts = {}
    """Of the first such node, in millicores and bytes."""


class DaySeries(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """One container of a DaemonSet on one kind of node or, without a container, the whole pod."""

    namespace: str
    daemon_set: str
    container: str = ""
    kind: Count
    seconds: Count = 0
    """Summed over pods, as is the next."""
    measured_seconds: Count = 0
    rescues: Count = 0
    kills: Count = 0
    totals: Totals = {}
    peaks: dict[str, dict[Count, Count]] = {}
    """Histograms of each node's highest value: the recommended request by resource, and see `limit_of`."""

    @property
    def workload(self) -> Workload:
        return Workload(self.namespace, self.daemon_set)


class Day(Struct, frozen=True, kw_only=True, rename="camel"):
    format: int = HISTORY_FORMAT
    number: Annotated[int, Meta(ge=0, lt=10**6)]
    """Counted from 1970."""
    through: float = 0
    """When it was last added to."""
    seconds: Count = 0
    """For which the fleet was watched."""
    labels: tuple[str, ...] = KIND_LABELS
    """Those that tell kinds apart."""
    kinds: tuple[NodeKind, ...] = (NodeKind(),)
    series: tuple[DaySeries, ...] = ()
    """The last field, so that it can be written piece by piece."""

    def __post_init__(self) -> None:
        if not self.kinds or any(each.kind >= len(self.kinds) for each in self.series):
            raise ValueError("a series names a kind of node that is not listed")


def day_of(time: float) -> int:
    return int(time // DAY)


def limit_of(resource: Resource) -> str:
    """The name of the peaks of recommended limits. They have only nodes that needed more than the template's."""
    return f"{resource}Limit"


def add_totals(sums: Sums, totals: Totals, scale: float = 1) -> None:
    for name, by_resource in totals.items():
        for resource, (amount, seconds) in by_resource.items():
            sums.amounts[name, resource] += amount * STEP[resource] * scale
            sums.known[name, resource] += seconds * scale
