"""From what was seen of the twins' pods to the counts and the verdicts. Times are seconds since the script began."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import NamedTuple

from benchmarks.twin.script import Action, Leave, Outage, Rollout, Script
from tests.cluster.kit import is_ready, statuses

WITH, WITHOUT = SIDES = ("with", "without")
"""Each names a node and a namespace."""
BOUND_SECONDS = 120
"""From the coordinator's return until a pod that was born without it has to be Ready."""
NOISE_SECONDS = 5
"""By how much one replacement of a pod may be slower on one side by chance."""


class Sighting(NamedTuple):
    """One pod at one moment."""

    workload: str
    ready: bool
    placed: bool
    ending: bool
    killed: frozenset[str]
    """The IDs of its containers that show as killed."""


@dataclass
class Recording:
    script: Script
    looks: list[tuple[float, dict[str, list[Sighting]]]] = field(default_factory=list)
    """Each has both sides, from one list of pods."""
    actions: list[tuple[float, Action]] = field(default_factory=list)
    coordinator_back: float = 0
    agent_lost: bool = False
    agent_log: str = ""
    last_pods: list[dict] = field(default_factory=list)


class Incident(NamedTuple):
    time: float
    workload: str


class Gap(NamedTuple):
    """The node had no Ready pod of this daemon."""

    daemon: str
    start: float
    end: float
    closed: bool
    excused: float
    """The part that is due to a birth in the outage, up to the bound."""

    @property
    def counted(self) -> float:
        return self.end - self.start - self.excused


@dataclass
class Tally:
    gaps: list[Gap]
    daemon_kills: list[Incident]
    application_kills: list[Incident]
    evictions: list[Incident]
    placed_mebibytes: float
    """The applications' requests, as a mean over time."""

    def downtimes(self, daemon: str) -> list[float]:
        """Longest first."""
        return sorted((gap.counted for gap in self.gaps if gap.daemon == daemon), reverse=True)

    def missing(self) -> set[str]:
        return {gap.daemon for gap in self.gaps if not gap.closed}


def sight(pod: dict) -> Sighting:
    ending = "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] in ("Failed", "Succeeded")
    ends = (status.get(key, {}).get("terminated") for status in statuses(pod) for key in ("state", "lastState"))
    # An OOM kill can show as an error, like the end of a grace period. And on cgroup v1, a node that runs out of memory
    # has even a later clean exit show as OOMKilled.
    killed = (end for end in ends if end and end["exitCode"] and (end.get("reason") == "OOMKilled" or not ending))
    ids = frozenset(end.get("containerID", "") for end in killed)
    return Sighting(pod["metadata"]["labels"]["app"], is_ready(pod), "nodeName" in pod["spec"], ending, ids)


def count(recording: Recording, side: str) -> Tally:
    looks = [(time, sides[side]) for time, sides in recording.looks]
    requests = {application.name: application.request for application in recording.script.applications}
    kills: dict[tuple[str, str], Incident] = {}
    for time, pods in looks:
        for pod in pods:
            for container in pod.killed:
                kills.setdefault((pod.workload, container), Incident(time, pod.workload))
    placed = [(time, {p.workload for p in pods if p.placed and not p.ending} & set(requests)) for time, pods in looks]
    area = sum((end - start) * sum(map(requests.get, names)) for (start, names), (end, _) in pairwise(placed))
    return Tally(
        gaps=[gap for daemon in recording.script.daemons for gap in _gaps(recording, looks, daemon.name)],
        daemon_kills=[kill for kill in kills.values() if kill.workload not in requests],
        application_kills=[kill for kill in kills.values() if kill.workload in requests],
        evictions=_evictions(recording, looks),
        placed_mebibytes=area / (looks[-1][0] - looks[0][0]),
    )


def _gaps(recording, looks, daemon):
    born = next((time for time, action in recording.actions if action == Outage(daemon)), None)

    def gap(start, end, closed):
        of_the_outage = born is not None and born <= start <= recording.coordinator_back
        excused = min(end, recording.coordinator_back + BOUND_SECONDS) - start if of_the_outage else 0
        return Gap(daemon, start, end, closed, excused)

    since = None
    for time, pods in looks:
        ready = any(pod.ready for pod in pods if pod.workload == daemon)
        if ready and since is not None:
            yield gap(since, time, closed=True)
            since = None
        elif not ready and since is None:
            since = time
    if since is not None:
        yield gap(since, looks[-1][0], closed=False)


def _evictions(recording, looks):
    """An application is evicted when it ends before the script ends it, whether preempted or refused by the kubelet."""
    leaves = {action.application: time for time, action in recording.actions if isinstance(action, Leave)}
    evictions = []
    for name in (application.name for application in recording.script.applications):
        for time, pods in looks:
            if not any(pod.workload == name and not pod.ending for pod in pods):
                if time < leaves.get(name, float("inf")):
                    evictions.append(Incident(time, name))
                break
    return evictions


def unmatched_losses(ours: Tally, twins: Tally) -> list[str]:
    """The applications that were killed, or evicted, more often than their namesakes on the twin."""

    def losses(tally):
        kinds = (("killed", tally.application_kills), ("evicted", tally.evictions))
        return Counter(f"{incident.workload} {kind}" for kind, incidents in kinds for incident in incidents)

    return sorted(losses(ours) - losses(twins))


def excess_downtime(script: Script, ours: Tally, twins: Tally) -> list[str]:
    """Daemon by daemon, so that a gain for one cannot hide the loss of another."""
    rollouts = Counter(action.daemon for action, _ in script.steps if isinstance(action, Rollout))
    kills = Counter(kill.workload for kill in ours.daemon_kills) & Counter(kill.workload for kill in twins.daemon_kills)
    faults = []
    for name in (daemon.name for daemon in script.daemons):
        # Paired by length and not by time, because a rescue can put a kill off.
        longer = [a - b for a, b in zip_longest(ours.downtimes(name), twins.downtimes(name), fillvalue=0)]
        excess = sum(longer)
        if name in ours.missing() - twins.missing():
            faults.append(f"{name} never came back")
        elif excess > NOISE_SECONDS * (rollouts[name] + kills[name]) or (excess > 0 and max(longer) > NOISE_SECONDS):
            faults.append(f"{name} was down {excess:.0f} s longer")
        elif any(gap.daemon == name and gap.excused and gap.counted > 0 for gap in ours.gaps):
            faults.append(f"{name} came back after the bound")
    return faults


def verdicts(recording: Recording) -> dict[str, list[str]]:
    """Each promise, with how it was broken."""
    ours, twins = count(recording, WITH), count(recording, WITHOUT)
    downtime = excess_downtime(recording.script, ours, twins)
    if recording.agent_lost:
        downtime.append("daemonfit's agent never came back")
    more_kills = len(ours.daemon_kills) - len(twins.daemon_kills)
    gain = round(ours.placed_mebibytes - twins.placed_mebibytes)
    return {
        "No kill or eviction of an application that the twin did not have": unmatched_losses(ours, twins),
        "No more daemon kills": [f"{more_kills} more"] if more_kills > 0 else [],
        "No more daemon downtime beyond the bound": downtime,
        "More applications placed": [] if gain > 0 else [f"{-gain} MiB less"],
    }
