"""Each daemon's template, use and size through the phases of a script. Memory is in MiB, and CPU in millicores."""

from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import NamedTuple


class Reading(NamedTuple):
    """A daemon's pod at one moment."""

    time: float
    node: str
    daemon: str
    held: float
    """The memory that the kernel cannot reclaim."""
    working_set: float
    request: float
    limit: float
    node_room: float
    """What the node's pods may use together, less what they hold."""
    cpu_seconds: float
    """Used since the pod started."""
    cpu_request: float


class Figures(NamedTuple):
    """The highest of a phase. CPU use is its mean."""

    working_set: float
    request: float
    limit: float | None
    cpu: float
    cpu_request: float


@dataclass
class Course:
    template: Figures
    """The first reading, which comes before any policy."""
    phases: list[Figures | None]
    """The last seconds before the first incident, each incident with its recovery, and the last seconds of all."""
    resizes: int
    seconds_above: float
    """With a working set above its request, from the first incident on. The kubelet evicts such pods first."""


MOMENT_SECONDS = 5
"""The length of the first and the last phase."""


def course(readings: list[Reading], incident_starts: list[float], ended: float, resizes: int) -> Course:
    """Takes the readings of one daemon on one node, oldest first."""
    edges = [incident_starts[0] - MOMENT_SECONDS, *incident_starts, ended - MOMENT_SECONDS, ended]
    phases = [[each for each in readings if since <= each.time < until] for since, until in pairwise(edges)]
    steps = pairwise(each for each in readings if incident_starts[0] <= each.time <= ended)
    # A pod that was there for only one of two readings counts for nothing in between.
    above = sum(
        after.time - before.time
        for before, after in steps
        if before.working_set > before.request and after.cpu_seconds >= before.cpu_seconds
    )
    return Course(_figures(readings[:1]), [_figures(each) if each else None for each in phases], resizes, above)


def _figures(readings: list[Reading]) -> Figures:
    limit = max(each.limit for each in readings)
    # A new pod counts from zero again.
    used = sum(max(after.cpu_seconds - before.cpu_seconds, 0) for before, after in pairwise(readings))
    return Figures(
        working_set=max(each.working_set for each in readings),
        request=max(each.request for each in readings),
        limit=limit if limit < inf else None,
        cpu=1000 * used / (readings[-1].time - readings[0].time or inf),
        cpu_request=max(each.cpu_request for each in readings),
    )
