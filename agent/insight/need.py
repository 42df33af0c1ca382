"""Need that is not met, and will not be without somebody's help."""

from collections import Counter

from msgspec import Struct

from agent.insight.savings.template import NEGLIGIBLE
from agent.model.pod import Workload
from agent.model.quantity import CPU, MEMORY, Amounts, larger, total
from agent.model.reason import OBSTACLES, Kind, Reason, reasons
from agent.model.report import DaemonReport
from agent.model.size import increases

SHORT_SHARE = 0.1


def shortfall(entry: DaemonReport) -> Amounts:
    """Returns what its requests or its limits lack, whichever is more. It is empty if the pod is about to get that."""
    if entry.reason == Reason.RIGHT_SIZED or entry.reason in reasons(Kind.CHANGING, Kind.WAITING):
        return {}
    gaps = [
        change
        for change in increases(entry.applied, entry.recommended)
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
