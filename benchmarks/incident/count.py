"""From what was seen on the nodes to what their users felt. Times are Unix times, and memory is in MiB."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import NamedTuple

from benchmarks.incident.course import Course, Reading, course
from benchmarks.incident.script import HOLD_SECONDS, KINDS, SIDES, WITHOUT, Kind, Script, describe

AGENT, COORDINATOR = "agent", "coordinator"
SIGKILL_EXIT = 137
LAST_SECONDS = 3
"""The readings from this long before a container's end show why it was killed."""
AT_THE_LIMIT = 0.98
"""A daemon that holds this share of its limit has no room left for its own program."""
PROBE_SECONDS = 15
"""A container that failed its probe ends within this long of the kubelet's event."""


class Cause(StrEnum):
    OWN_LIMIT = "OOM at its own limit"
    NODE_MEMORY = "OOM of the node"
    PROBE = "failed probe"
    OTHER = "other"
    EVICTION = "eviction"


class Traffic(NamedTuple):
    """What a node's clients had seen by then."""

    time: float
    requests: int
    failed_requests: int
    lines: int
    missing_lines: int
    bytes_received: int
    leaking: bool
    """A part of the leak has still to be sent, because the node is slow."""
    warm: bool
    """The cache is full, and Prometheus is scraping."""


class End(NamedTuple):
    time: float
    exit_code: int


@dataclass
class Life:
    """A pod that was placed on a node."""

    name: str
    node: str
    workload: str
    is_application: bool
    request: float
    placed: float
    gone: float = inf
    ends: dict[str, End] = field(default_factory=dict)
    """By container ID, while the pod lived on."""
    failed_probes: list[tuple[float, float]] = field(default_factory=list)
    """The first and last time of each event that tells of a restart for a probe."""


@dataclass
class Recording:
    script: Script
    began: float
    steps: list[tuple[float, str]] = field(default_factory=list)
    settled: float = inf
    """The nodes are quiet and full, and the first incident is about to come."""
    incident_starts: list[float] = field(default_factory=list)
    ended: float = inf
    lives: dict[str, Life] = field(default_factory=dict)
    readings: list[Reading] = field(default_factory=list)
    traffic: dict[str, list[Traffic]] = field(default_factory=dict)
    outages: dict[tuple[str, str], list[tuple[float, float]]] = field(default_factory=dict)
    """By node and daemon, the spans without a Ready pod. One that has not ended lasts to infinity."""
    resizes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By node and daemon."""
    writes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The agents' requests to change something, by node and resource."""


@dataclass(frozen=True)
class Harm:
    second: float
    workload: str
    cause: Cause
    is_application: bool
    is_bystander: bool


@dataclass
class Tally:
    """One node's counts."""

    requests: int
    failed_requests: int
    lines: int
    lost_lines: int
    harms: list[Harm]
    downtime: float
    missing: list[str]
    """The daemons that were not back at the end."""
    placed: float
    """The applications' requests, as a mean from the first incident on."""
    unrequested: float
    quiet_requests: dict[str, float]
    """By daemon, the agent included. On a twin these are the templates'."""
    quiet_use: dict[str, float]
    last_requests: dict[str, float]
    resizes: int
    courses: dict[str, Course] = field(default_factory=dict)
    """By daemon."""
    writes: dict[str, int] = field(default_factory=dict)
    """The agent's, by resource."""


@dataclass
class Counts:
    """All that the verdicts need of one seed."""

    seed: int
    story: str
    tallies: dict[str, Tally]
    """By node."""


def count(recording: Recording) -> Counts:
    script = recording.script
    arrival = f"Applications come {'before' if script.applications_first else 'after'} the shrink"
    story = f"{arrival}. Then: {'; '.join(map(describe, script.incidents))}."
    story += f" The troubles that come at once are held for {script.hold_seconds:g} s." * (
        script.hold_seconds != HOLD_SECONDS
    )
    tallies = {kind.node(side): _tally(recording, kind, kind.node(side)) for kind in KINDS for side in SIDES}
    return Counts(script.seed, story, tallies)


def _tally(recording: Recording, kind: Kind, node: str) -> Tally:
    start, end = recording.settled, recording.ended
    lives = [life for life in recording.lives.values() if life.node == node]
    applications = [life for life in lives if life.is_application]
    readings = [reading for reading in recording.readings if reading.node == node]
    quiet = {reading.daemon: reading for reading in readings if reading.time <= start}
    outages = {daemon: spans for (where, daemon), spans in recording.outages.items() if where == node}
    requested = sum(life.request for life in applications if life.placed <= start < life.gone)
    traffic = recording.traffic[node][-1]
    resizes = Counter({daemon: n for (where, daemon), n in recording.resizes.items() if where == node})

    def course_of(daemon: str) -> Course:
        own = [reading for reading in readings if reading.daemon == daemon]
        return course(own, recording.incident_starts, end, resizes[daemon])

    def overlap(since: float, until: float) -> float:
        return max(min(until, end) - max(since, start), 0)

    return Tally(
        requests=traffic.requests,
        failed_requests=traffic.failed_requests,
        lines=traffic.lines,
        lost_lines=traffic.missing_lines,
        harms=sorted((harm for life in lives for harm in _harms(recording, kind, life)), key=lambda harm: harm.second),
        downtime=sum(overlap(*span) for daemon, spans in outages.items() if daemon != AGENT for span in spans),
        missing=sorted(daemon for daemon, spans in outages.items() if spans[-1][1] == inf),
        placed=sum(life.request * overlap(life.placed, life.gone) for life in applications) / (end - start),
        unrequested=kind.mebibytes - requested - sum(reading.request for reading in quiet.values()),
        quiet_requests={daemon: reading.request for daemon, reading in quiet.items()},
        quiet_use={daemon: reading.working_set for daemon, reading in quiet.items()},
        last_requests={reading.daemon: reading.request for reading in readings},
        resizes=resizes.total(),
        courses={daemon: course_of(daemon) for daemon in sorted(quiet)},
        writes={resource: n for (where, resource), n in sorted(recording.writes.items()) if where == node},
    )


def _harms(recording: Recording, kind: Kind, life: Life) -> list[Harm]:
    """A pod that ends was evicted, whether by the kubelet, the scheduler or daemonfit."""
    causes = [(end.time, _cause(recording, life, end)) for end in life.ends.values()]
    if life.gone < inf:
        causes.append((life.gone, Cause.EVICTION))

    def is_bystander(time: float) -> bool:
        return life.is_application or not _is_driven_past_its_limit(recording, kind, life.workload, time)

    return [
        Harm(time - recording.began, life.workload, cause, life.is_application, is_bystander(time))
        for time, cause in causes
    ]


def _cause(recording: Recording, life: Life, end: End) -> Cause:
    """The runtime's own reason is no guide: on cgroup v1, every exit after a node's OOM shows as OOMKilled."""
    if any(first - 1 <= end.time <= last + PROBE_SECONDS for first, last in life.failed_probes):
        return Cause.PROBE
    if end.exit_code != SIGKILL_EXIT:
        return Cause.OTHER
    peak = _last_peak(recording, life, end)
    return Cause.OWN_LIMIT if peak and peak.limit - peak.held < peak.node_room else Cause.NODE_MEMORY


def _last_peak(recording: Recording, life: Life, end: End) -> Reading | None:
    # The end's time is rounded down to a second.
    own = (each for each in recording.readings if (each.node, each.daemon) == (life.node, life.workload))
    last = (each for each in own if end.time - LAST_SECONDS <= each.time <= end.time + 1)
    return max(last, key=lambda reading: reading.held, default=None)


def _is_driven_past_its_limit(recording: Recording, kind: Kind, daemon: str, time: float) -> bool:
    """Whether it reached its template's limit in the incident of that time, on either side."""

    def is_same_incident(other: float) -> bool:
        return bisect_right(recording.incident_starts, other) == bisect_right(recording.incident_starts, time)

    nodes = [kind.node(side) for side in SIDES]
    readings = [each for each in recording.readings if each.daemon == daemon and each.node in nodes]
    template_limit = next((each.limit for each in readings if each.node == kind.node(WITHOUT)), inf)
    if any(each.held >= AT_THE_LIMIT * template_limit and is_same_incident(each.time) for each in readings):
        return True
    # A fast climb can end between two readings.
    lives = (life for life in recording.lives.values() if life.workload == daemon and life.node in nodes)
    ends = [(life, end) for life in lives for end in life.ends.values() if is_same_incident(end.time)]
    peaks = (_last_peak(recording, *each) for each in ends if _cause(recording, *each) == Cause.OWN_LIMIT)
    return any(peak.limit >= template_limit for peak in peaks)
