"""What daemonfit has changed since a time, by DaemonSet, from the few changes that each report keeps."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from agent.model.harm import NEW_POD, SizeChange
from agent.model.pod import Workload
from agent.model.quantity import CPU, MEMORY, RESOURCES, Amounts, Resource
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.size import Size, describe_changes
from agent.model.wording import amount, count

_NO_SIZE = Size()
_NOUNS: dict[str, str] = {
    Reason.SHRINK: "shrink",
    Reason.GROW: "increase",
    Reason.RESCUE: "rescue",
    Reason.OOM_KILLED: "rescue",
    Reason.LIMIT_LOWERED: "lowered limit",
    Reason.RESTORE: "restore",
    Reason.PINNED: "pin",
    NEW_POD: "new pod",
}


class DaemonSetChanges(Struct, kw_only=True, rename="camel"):
    daemon_set: str
    node_count: int = 0
    reasons: dict[str, int] = {}
    """Changes that an agent has merged count under the last one's reason."""
    saved: Amounts = {}
    """The requests have fallen by this much together."""
    added: Amounts = {}
    first_at: float
    """This is before the time that was asked for if an agent has merged a change with earlier ones."""
    last_at: float = 0
    node: str = ""
    latest: str = ""
    """This was the last change, on that node."""

    def describe(self) -> str:
        nouns: Counter[str] = Counter()
        for reason, number in self.reasons.items():
            nouns[_NOUNS.get(reason, "other change")] += number
        what = ", ".join(count(number, noun) for noun, number in nouns.most_common())
        effects = [f"{verb} {_sum(each)}" for verb, each in (("saves", self.saved), ("costs", self.added)) if each]
        where = self.node if self.node_count == 1 else count(self.node_count, "node")
        return f"{what} on {where}; {', '.join(effects) or 'requests are as before'}"


class ChangeTally:
    """Sums up the reports' entries as they arrive, so that none has to be kept."""

    def __init__(self, since: float) -> None:
        self._since = since
        self._by_workload: dict[Workload, DaemonSetChanges] = {}
        self._growth: Counter[tuple[Workload, Resource]] = Counter()

    def add(self, node: str, entry: DaemonReport) -> None:
        if not (recent := [each for each in entry.changes if each.last_at >= self._since]):
            return
        workload, first, last = entry.workload, recent[0], recent[-1]
        if (own := self._by_workload.get(workload)) is None:
            own = self._by_workload[workload] = DaemonSetChanges(daemon_set=str(workload), first_at=first.first_at)
        own.node_count += 1
        own.first_at = min(own.first_at, first.first_at)
        for each in recent:
            own.reasons[each.reason] = own.reasons.get(each.reason, 0) + each.count
        for resource, growth in _growth(recent).items():
            self._growth[workload, resource] += growth
        if last.last_at > own.last_at:
            own.last_at, own.node, own.latest = last.last_at, node, describe_changes(last.before, last.after)

    def latest_first(self) -> list[DaemonSetChanges]:
        for workload, own in self._by_workload.items():
            growth = {resource: self._growth[workload, resource] for resource in RESOURCES}
            own.saved = {resource: -each for resource, each in growth.items() if each < 0}
            own.added = {resource: each for resource, each in growth.items() if each > 0}
        return sorted(self._by_workload.values(), key=lambda each: (-each.last_at, each.daemon_set))


def _growth(recent: Iterable[SizeChange]) -> Amounts:
    """Goes from each request's first value to its last. A sum of steps would count every new pod's saving again."""
    first: dict[tuple[str, Resource], int] = {}
    last: dict[tuple[str, Resource], int] = {}
    for each in recent:
        for name, size in each.after.items():
            for resource, request in size.requests.items():
                first.setdefault((name, resource), each.before.get(name, _NO_SIZE).requests.get(resource, 0))
                last[name, resource] = request
    growth = dict.fromkeys(RESOURCES, 0)
    for key, before in first.items():
        growth[key[1]] += last[key] - before
    return growth


def _sum(amounts: Amounts) -> str:
    return " and ".join(amount(r, amounts[r]) + suffix for r, suffix in ((MEMORY, ""), (CPU, " CPU")) if r in amounts)
