"""One UTC day of the fleet, and the histograms that it holds.

This is a stored format. Amounts are in millicores and mebibytes.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated

from msgspec import Meta, Struct

from agent.fleet.samples import POOL_LABELS
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Workload
from agent.model.quantity import DAY, HOUR, Amounts, Resource

HISTORY_FORMAT = 1
KEPT_DAYS = 30
"""So many days are kept besides today."""
STALE_SECONDS = HOUR
"""A history that ends longer ago than this lacks the present."""
KIND_LABELS = (INSTANCE_TYPE_LABEL, "karpenter.sh/nodepool", *POOL_LABELS)
OTHER_KIND = 0
"""A node counts under this kind if its own came when the day was full."""
TRUSTED_SHARE = 0.95
"""This share of nodes is believed. What the highest of the others report may be a lie."""

EVERY_NODE = Workload("", "")
"""Its series count the nodes themselves."""
NODES, BORN = "nodes", "born"
"""Peaks with the one bin 1: the nodes that were measured, and those of them that were made that day."""

BIN_BITS = 5
"""A bin is 3% to 6% wide."""

Histogram = dict[int, int]
"""It counts nodes by an amount. A stored one has only the upper edges of bins, so it does not grow with the fleet."""
Count = Annotated[int, Meta(ge=0, lt=2**62)]
Totals = dict[str, dict[Resource, tuple[Count, Count]]]
"""By the name of a figure: its amount times seconds, and those seconds."""


class NodeKind(Struct, frozen=True, omit_defaults=True):
    labels: dict[str, str] = {}
    allocatable: Amounts = {}
    """This is the first such node's, in millicores and bytes."""


class DaySeries(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """One container of a DaemonSet on one kind of node or, without a container, the whole pod."""

    namespace: str
    daemon_set: str
    container: str = ""
    kind: Count
    seconds: Count = 0
    """This and the next are summed over pods."""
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
    """Days are counted from 1970."""
    through: float = 0
    """When it was last added to."""
    seconds: Count = 0
    """The fleet was watched for so long."""
    labels: tuple[str, ...] = KIND_LABELS
    """These labels tell kinds apart."""
    kinds: tuple[NodeKind, ...] = (NodeKind(),)
    series: tuple[DaySeries, ...] = ()
    """It is the last field, so that it can be written piece by piece."""

    def __post_init__(self) -> None:
        if not self.kinds or any(each.kind >= len(self.kinds) for each in self.series):
            raise ValueError("a series names a kind of node that is not listed")


def day_of(time: float) -> int:
    return int(time // DAY)


def limit_of(resource: Resource) -> str:
    """Names the peaks of recommended limits. They have only nodes that needed more than the template's."""
    return f"{resource}Limit"


def upper_edge(amount: int, bits: int = BIN_BITS) -> int:
    """Rounds up to this many significant bits. The edges of fewer bits are edges of more, too."""
    dropped = max(amount.bit_length() - bits, 0)
    return -(-amount >> dropped) << dropped


def covering(histogram: Mapping[int, int], share: float, nodes: int | None = None) -> int:
    """Returns the least amount that is enough for this share of nodes. Any of `nodes` that it lacks count as zero."""
    nodes = sum(histogram.values()) if nodes is None else nodes
    spare = nodes - math.ceil(share * nodes)
    for edge in sorted(histogram, reverse=True):
        if (spare := spare - histogram[edge]) < 0:
            return edge
    return 0


def joined(parts: Iterable[Mapping[int, int]]) -> Histogram:
    """Adds up histograms of different nodes."""
    whole: Counter[int] = Counter()
    for part in parts:
        whole.update(part)
    return {edge: nodes for edge, nodes in sorted(whole.items()) if nodes}


def overlaid(first: Mapping[int, int], second: Mapping[int, int]) -> Histogram:
    """Merges histograms of nodes that may be the same.

    At or above each edge the result has as many nodes as either, and so counts none twice.
    """
    whole: Histogram = {}
    in_first = in_second = counted = 0
    for edge in sorted(first.keys() | second.keys(), reverse=True):
        in_first, in_second = in_first + first.get(edge, 0), in_second + second.get(edge, 0)
        if more := max(in_first, in_second) - counted:
            whole[edge], counted = more, counted + more
    return whole
