"""What can go wrong for a daemon, and what was done to its size, as a NodeReport keeps both. A stored format."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from agent.model.quantity import DAY, MEMORY, MINUTE
from agent.model.size import Change, Sizes, increases

KEPT_SECONDS = DAY
"""An agent keeps harms and changes for so long. A report may have older ones, since their end causes no write."""
MOST_HARMS, MOST_CHANGES = 12, 6
"""An entry has at most so many records. The agent merges the others into them."""
LATE_SECONDS = 5 * MINUTE
"""A harm has reached the coordinator by then."""


class Harm(StrEnum):
    """Each row has the name, and the words for one and for several. The worst come first."""

    one: str
    several: str

    def __new__(cls, name: str, one: str = "", several: str = "") -> "Harm":
        harm = str.__new__(cls, name)
        harm._value_, harm.one, harm.several = name, one, several
        return harm

    MISSING = "Missing", "missing pod", "missing pods"
    """A node lacked the daemon, for want of room or quota. Only the coordinator sees this, so no report has it."""
    OOM_KILL = "OOMKill", "OOM kill", "OOM kills"
    FAILED_PROBE = "FailedProbe", "restart after a failed probe", "restarts after failed probes"
    CRASH = "Crash", "crash", "crashes"
    """A container ended for any other cause, such as a runtime whose heap is full."""
    KUBELET_EVICTION = "KubeletEviction", "eviction by the kubelet", "evictions by the kubelet"
    UNDONE_SHRINK = "UndoneShrink", "undone shrink", "undone shrinks"
    UNREADY = "Unready", "failed readiness probe", "failed readiness probes"
    """A running container stopped being Ready, or never became so. It counts again while that lasts."""
    THROTTLED = "Throttled", "minute of CPU throttling", "minutes of CPU throttling"
    DISRUPTION = "Disruption", "eviction or restart by daemonfit", "evictions or restarts by daemonfit"
    """The policy allowed this, for a size that could not be set on the running container."""


RESTARTS = frozenset({Harm.OOM_KILL, Harm.FAILED_PROBE, Harm.CRASH})
"""These are the causes of the restarts that daemonfit did not ask for."""

MOST_COUNT = 10**6
_Count = Annotated[int, Meta(ge=1, le=MOST_COUNT)]


class HarmRecord(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, gc=False):
    """One harm, or several alike from `first_at` to `last_at`."""

    kind: Harm
    first_at: float
    last_at: float
    count: _Count = 1
    sized: bool = False
    """daemonfit had changed the pod's size by then."""
    shrunk: bool = False
    """It had also left a request or a limit below the template's."""
    suspect: bool = False
    """daemonfit may be the cause: what it had cut bears on this harm, or it had let the node's memory be fuller."""

    def count_since(self, since: float) -> int:
        """Takes those of a record that began earlier as evenly spread. The last one always counts."""
        if since <= self.first_at or since > self.last_at:
            return self.count if since <= self.first_at else 0
        return 1 + int((self.count - 1) * (self.last_at - since) / (self.last_at - self.first_at))


class SizeChange(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """One change of a daemon's size by daemonfit, or several in a row from `first_at` to `last_at`."""

    reason: str
    """A `Reason`, or `NEW_POD`. Where changes for different reasons were merged, it is the last one's."""
    first_at: float
    last_at: float
    count: _Count = 1
    before: Sizes = {}
    after: Sizes = {}
    """Both have only the values that were changed, by container. Those of merged changes may be equal."""


NEW_POD = "NewPod"
"""The reason of a change from the template that a pod was given as it was made."""


def harm_day(time: float) -> int:
    """Returns the day of the history that counts a harm. No record spans two of them."""
    return int((time + LATE_SECONDS) // DAY)


def is_shrunk(template: Sizes, sizes: Sizes) -> bool:
    """Tells whether any request or limit is below the template's."""
    return any(change.container in sizes for change in increases(sizes, template))


def makes_node_fuller(change: Change) -> bool:
    """A memory request below the template's lets more pods in, and a limit above it lets the daemon take more."""
    is_lower = change.after < change.before
    return change.resource == MEMORY and change.before > 0 and is_lower == (change.kind == "request")


def spoils_a_day(kind: Harm, suspect: bool) -> bool:
    """Throttling at a template's own limit may be there every day, and would then hide every other harm."""
    return kind != Harm.DISRUPTION and (suspect or kind != Harm.THROTTLED)


def count_harms(records: Iterable[HarmRecord], since: float = 0) -> Counter[Harm]:
    counts: Counter[Harm] = Counter()
    for each in records:
        counts[each.kind] += each.count_since(since)
    return +counts


def describe_harms(counts: Mapping[Harm, int]) -> str:
    """Gives "2 OOM kills, 1 crash and 1 undone shrink", or nothing if there are none."""
    parts = [f"{n:,} {harm.one if n == 1 else harm.several}" for harm in Harm if (n := counts.get(harm))]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
