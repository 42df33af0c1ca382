"""Need and reserve that are not met, and will not be without somebody's help."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from agent.model.pod import Workload
from agent.model.quantity import CPU, MEMORY, MI, Amounts, larger, total
from agent.model.reason import OBSTACLES, Kind, Trait, reasons
from agent.model.report import DaemonReport, NodeReserve
from agent.model.size import Sizes, increases
from agent.sizing.split import without_reserve

SHORT_SHARE = 0.1
NEGLIGIBLE: Amounts = {CPU: 10, MEMORY: 16 * MI}
"""A smaller difference in one pod is not worth a person's attention."""


def shortfall(entry: DaemonReport) -> Amounts:
    """Returns what the pod lacks of its need, which leaves out the reserve."""
    return _lack(entry, without_reserve(entry) if entry.reserve else entry.recommended)


def lacking_reserve(entry: DaemonReport) -> Amounts:
    """Returns what it lacks of its reserve, for each resource of which it has its need."""
    short = shortfall(entry)
    return {resource: amount for resource, amount in _lack(entry, entry.recommended).items() if resource not in short}


def _lack(entry: DaemonReport, wanted: Sizes) -> Amounts:
    """Returns what its requests or its limits lack, whichever is more. It is empty if the pod is about to get that."""
    if entry.reason in reasons(Trait.SIZED, Kind.CHANGING, Kind.WAITING):
        return {}
    gaps = [
        change
        for change in increases(entry.applied, wanted)
        if change.container in entry.applied
        and (change.before or change.kind == "request")
        and change.after - change.before >= max(SHORT_SHARE * change.before, NEGLIGIBLE[change.resource])
    ]
    requests, limits = (
        total({each.resource: each.after - each.before} for each in gaps if each.kind == kind)
        for kind in ("request", "limit")
    )
    return {resource: amount for resource, amount in larger(requests, limits).items() if amount}


def severity(reason: str, short: Amounts) -> tuple[bool, int, int]:
    """What daemonfit would give but cannot weighs more than what it was told to leave, and memory more than CPU."""
    return reason in OBSTACLES, short.get(MEMORY, 0), short.get(CPU, 0)


class UnmetNeed(Struct, kw_only=True, rename="camel"):
    daemon_set: str
    pods: int = 0
    reasons: dict[str, int] = {}
    node: str = ""
    """This node is the worst off, and the next fields are about its pod."""
    pod: str = ""
    reason: str = ""
    message: str = ""
    short: Amounts = {}


class ShortReserve(Struct, frozen=True, rename="camel"):
    """A node whose reserve does not cover its largest daemon's return."""

    node: str
    kept: Amounts
    largest_return: Amounts

    @property
    def lack(self) -> int:
        return self.largest_return.get(MEMORY, 0) - self.kept.get(MEMORY, 0)


def short_reserve(node: str, reserve: NodeReserve | None, entries: Iterable[DaemonReport]) -> ShortReserve | None:
    """Where daemonfit has lowered no memory request, the node is as it would be without daemonfit."""
    if reserve and reserve.falls_short and any(map(_was_lowered, entries)):
        return ShortReserve(node, reserve.kept, reserve.largest_return)
    return None


def _was_lowered(entry: DaemonReport) -> bool:
    gaps = increases(entry.requested, entry.template)
    return entry.sized and any((each.resource, each.kind) == (MEMORY, "request") for each in gaps)


class NeedTally:
    """Sums up the reports' entries as they arrive, so that none has to be kept."""

    def __init__(self) -> None:
        self._by_workload: dict[Workload, UnmetNeed] = {}

    def add(self, node: str, entry: DaemonReport) -> None:
        if not (short := shortfall(entry)):
            return
        need = self._by_workload.setdefault(
            entry.workload, UnmetNeed(daemon_set=str(entry.workload), reasons=Counter())
        )
        need.pods += 1
        need.reasons[entry.reason] += 1
        if severity(entry.reason, short) > severity(need.reason, need.short):
            need.node, need.pod, need.short = node, entry.pod, short
            need.reason, need.message = entry.reason, entry.message

    def worst_first(self) -> list[UnmetNeed]:
        return sorted(self._by_workload.values(), key=lambda each: severity(each.reason, each.short), reverse=True)
