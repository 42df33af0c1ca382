"""Which daemons were hurt, whether daemonfit may be the cause, and how to stop it. Every command says it this way."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from agent.fleet.history.blame import moves_at, risky_neighbours, suspects_of
from agent.fleet.history.day import KEPT_DAYS, Day, HarmSeries
from agent.model.control import Control, Orders
from agent.model.daemon_set import DaemonSet
from agent.model.harm import KEPT_SECONDS, Harm, HarmRecord, describe_harms
from agent.model.pod import Workload
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, describe_quantity
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.size import Change
from agent.model.wire import format_time, parse_time
from agent.model.wording import count, duration, some

ONGOING_SECONDS = HOUR
"""A harm counts as going on for so long, since a daemon that is short of memory may fail only now and then."""
NODES_NAMED = 10
RESTORED_BY_NAME = 2
"""For more suspects than this, the advice is to restore the whole fleet."""
RESTORES = "pauses sizing and rescues, and returns pods to their templates' sizes as far as nodes have room"

_LIMITS = {Harm.OOM_KILL: MEMORY, Harm.THROTTLED: CPU}


class Cause(StrEnum):
    """What daemonfit had to do with a harm. The likeliest ways for it to be the cause come first."""

    SHRINK = "Shrink"
    """The pod had less than its template's size."""
    NEIGHBOUR = "Neighbour"
    """The node ran short of memory, after daemonfit had cut another daemon's request or raised its limit."""
    ROOM = "Room"
    """The pod is missing from a node, or under a quota, where daemonfit has changed sizes."""
    PAST = "Past"
    """Only the history has it, and that tells that daemonfit may be the cause, but not how."""
    POLICY = "Policy"
    """daemonfit evicted or restarted the pod, as its policy allows."""
    OWN_LIMIT = "OwnLimit"
    """The container has a limit of which it ran short, and that was no lower than its template's."""
    NONE = "None"


SUSPECT = (Cause.SHRINK, Cause.NEIGHBOUR, Cause.ROOM, Cause.PAST)

_VERDICTS = {
    Cause.SHRINK: "daemonfit may be the cause: it had shrunk the pod",
    Cause.NEIGHBOUR: "daemonfit may be the cause: it had resized other daemons on the node",
    Cause.ROOM: "daemonfit may be the cause: it has resized pods that share the room",
    Cause.PAST: "daemonfit may be the cause, by the history; the reports no longer have it",
    Cause.POLICY: "daemonfit did that, as the policy allows; updateMode InPlace never evicts",
    Cause.OWN_LIMIT: "daemonfit is not the cause: it had not lowered the limit, which may be too small",
    Cause.NONE: "daemonfit is not the cause: none of its changes could lead to that",
}


class DaemonSetHarm(Struct, frozen=True, kw_only=True, rename="camel"):
    daemon_set: str
    counts: dict[Harm, int]
    suspected: dict[Harm, int]
    """daemonfit may have caused this part of them."""
    cause: Cause
    """This is the likeliest of those harms' causes."""
    ongoing: bool
    """One of the suspected harms came within the last hour, and after any order to restore."""
    node_count: int
    nodes: tuple[str, ...]
    """These are the first few, those with suspected harms first. The history names none."""
    last: str | None
    evidence: str
    """This says what daemonfit had done, at the latest harm of that cause."""
    suspects: tuple[str, ...]
    """daemonfit's sizes for these DaemonSets may be the cause."""
    stop: str | None
    """This command stops it. There is none if nothing is left to stop."""

    @property
    def verdict(self) -> str:
        said, suspected = _VERDICTS[self.cause], sum(self.suspected.values())
        is_partly = 0 < suspected < sum(self.counts.values())
        said = said.replace("the cause", f"the cause of {suspected:,}") if is_partly else said
        if self.cause == Cause.OWN_LIMIT and Harm.OOM_KILL in self.counts:
            said += ", or the node too full"
        if self.suspects and not self.stop:
            said += (
                "; the restore has not helped, so move other pods off the node"
                if self.ongoing
                else "; a restore has been ordered since"
            )
        return said

    def describe(self, now: float) -> str:
        """Says what happened, where and when."""
        where = some(self.nodes) if self.node_count <= 2 else count(self.node_count, "node")
        what = describe_harms(self.counts) + (f" on {where}" if where else "")
        if self.last is None:
            return what
        return f"{what}, last {duration(age)} ago" if (age := now - parse_time(self.last)) >= 1 else f"{what}, now"


class Harms(Struct, frozen=True, kw_only=True, rename="camel"):
    since: str
    summary: str
    """This one sentence leads a command's output."""
    stop: str | None
    """This one command stops all that daemonfit may be causing."""
    daemon_sets: list[DaemonSetHarm]
    """The worst come first."""
    uncounted_pods: int
    """Their agents are too old to count harm."""
    unreported_pods: int = 0
    """No agent reports these, as on a node without one."""


class Missing(NamedTuple):
    workload: Workload
    pods: int
    nodes: tuple[str, ...]
    is_suspect: bool


class _Hurt:
    """What has been found of one DaemonSet so far."""

    def __init__(self) -> None:
        self.counts: defaultdict[Cause, Counter[Harm]] = defaultdict(Counter)
        self.latest: dict[Cause, tuple[float, str]] = {}
        """Each cause has the time and the evidence of its latest harm."""
        self.nodes: dict[str, bool] = {}
        """Each node says whether it has a suspected harm."""
        self.suspects: set[Workload] = set()
        self.in_history: Counter[Harm] = Counter()
        self.suspected_in_history: Counter[Harm] = Counter()
        self.past_suspects: set[Workload] = set()
        self.past_last = self.past_last_suspected = 0.0

    def add(self, cause: Cause, kind: Harm, number: int, nodes: Iterable[str], time: float, evidence: str) -> None:
        self.counts[cause][kind] += number
        self.latest[cause] = max(self.latest.get(cause, (0, "")), (time, evidence))
        self.nodes.update({node: cause in SUSPECT or self.nodes.get(node, False) for node in nodes})

    def add_history(self, series: HarmSeries, day: Day, since: float, now: float) -> None:
        """Of the harms of a kind that began before `since`, only the last is known to have come later."""
        for kind, number in series.harms.items():
            if series.first.get(kind, day.number * DAY) < since:
                number = int(series.last.get(kind, 0) >= since)
            if not number:
                continue
            last = min(series.last.get(kind, 0), now)
            self.in_history[kind] += number
            self.past_last = max(self.past_last, last)
            if series.suspect and kind != Harm.DISRUPTION:
                self.suspected_in_history[kind] += number
                # A pod that is still missing is found in the cluster.
                if kind != Harm.MISSING:
                    self.past_suspects |= series.suspects
                    self.past_last_suspected = max(self.past_last_suspected, last)

    def all_suspects(self) -> set[Workload]:
        return self.suspects | (self.past_suspects if self.past_suspects and Cause.PAST in self.by_cause() else set())

    def by_cause(self) -> dict[Cause, Counter[Harm]]:
        """The history has the same harms as the reports, so it adds only what it has more of."""
        counts = defaultdict(Counter, {cause: each.copy() for cause, each in self.counts.items()})
        more = self.in_history - sum(self.counts.values(), Counter[Harm]())
        suspected = more & (self.suspected_in_history - _suspected(self.counts))
        counts[Cause.PAST] += suspected
        for kind, number in (more - suspected).items():
            counts[Cause.POLICY if kind == Harm.DISRUPTION else Cause.NONE][kind] += number
        return {cause: counts[cause] for cause in Cause if counts[cause]}


class HarmTally:
    """Sums up the harms since a time as the reports arrive, so that none has to be kept."""

    def __init__(self, now: float, seconds: float = KEPT_SECONDS) -> None:
        self._now, self._seconds = now, seconds
        self._hurt: defaultdict[Workload, _Hurt] = defaultdict(_Hurt)
        self._uncounted: Counter[Workload] = Counter()
        self._reported: Counter[Workload] = Counter()
        self._failed_at: dict[Workload, float] = {}
        """A smaller size of each of these last failed then, or may have hurt a neighbour."""

    @property
    def since(self) -> float:
        return self._now - self._seconds

    def add_node(self, node: str, entries: Sequence[DaemonReport]) -> None:
        """Takes all of a node's entries, of every namespace, since one daemon's size can hurt another."""
        self._reported.update({entry.workload for entry in entries})
        for entry in entries:
            if entry.failed_after_shrink_at:
                self._note_failure([entry.workload], entry.failed_after_shrink_at)
            # In a surge, the second entry leaves the counting to the first.
            if entry.watched_at is None and not any(e.watched_at and e.workload == entry.workload for e in entries):
                self._uncounted[entry.workload] += entry.reason != Reason.NOT_RUNNING
            for record in entry.harms:
                suspects = suspects_of(entry, record, entries)
                self._note_failure(suspects, record.last_at)
                if number := record.count_since(self.since):
                    self._add(node, entry, record, number, entries)
                    self._hurt[entry.workload].suspects |= suspects

    def add_failures(self, days: Iterable[Day]) -> None:
        """Takes the failed shrinks from the history, which also has the nodes that have gone."""
        for day in days:
            for series in (each for each in day.harms if each.harms):
                undone = [series.workload] if series.harms.get(Harm.UNDONE_SHRINK) else []
                last = max(series.last.values(), default=(day.number + 1) * DAY)
                self._note_failure([*series.suspects, *undone], last)

    def has_failed_shrink(self, workload: Workload, seconds: float = KEPT_DAYS * DAY) -> bool:
        """A failure counts for so long, and for a day at least."""
        return workload in self._failed_at and self._now - self._failed_at[workload] <= max(seconds, KEPT_SECONDS)

    def result(
        self,
        is_shown: Callable[[Workload], bool] = bool,
        *,
        daemon_sets: Iterable[DaemonSet] = (),
        missing: Iterable[Missing] = (),
        days: Iterable[Day] = (),
        orders: Orders | None = None,
        flags: Sequence[str] = (),
    ) -> Harms:
        """Adds what no report tells of: the pods that are missing now, and what only the stored `days` still have.

        A DaemonSet has a row if it or any of its suspects `is_shown`. `daemon_sets` tell how many pods to expect.
        `orders` tell what is being restored already. Printed commands get `flags`, to reach the same cluster.
        """
        every, known = deepcopy(self._hurt), self._reported.copy()
        for workload, pods, nodes, is_suspect in missing:
            every[workload].add(Cause.ROOM if is_suspect else Cause.NONE, Harm.MISSING, pods, nodes, self._now, "")
            known[workload] += pods
        for day in days:
            for series in (each for each in day.harms if each.harms):
                every[series.workload].add_history(series, day, self.since, self._now)
        rows = [
            self._row(workload, hurt, orders or Orders(), flags)
            for workload, hurt in sorted(every.items())
            if any(map(is_shown, (workload, *hurt.all_suspects()))) and hurt.by_cause()
        ]
        rows.sort(key=_gravity)
        uncounted = sum(pods for workload, pods in self._uncounted.items() if is_shown(workload))
        unreported = sum(max(x.scheduled - known[x.workload], 0) for x in daemon_sets if is_shown(x.workload))
        to_stop = [row for row in rows if row.stop and row.ongoing]
        return Harms(
            since=format_time(self.since),
            summary=_summary(rows, self._seconds, uncounted, unreported),
            stop=_restore({name for row in to_stop for name in row.suspects}, flags),
            daemon_sets=rows,
            uncounted_pods=uncounted,
            unreported_pods=unreported,
        )

    def _note_failure(self, workloads: Iterable[Workload], time: float) -> None:
        for each in workloads:
            self._failed_at[each] = max(self._failed_at.get(each, 0), time)

    def _add(
        self, node: str, entry: DaemonReport, record: HarmRecord, number: int, entries: Sequence[DaemonReport]
    ) -> None:
        hurt, evidence = self._hurt[entry.workload], ""
        if record.kind == Harm.DISRUPTION:
            cause = Cause.POLICY
        elif not record.suspect:
            cause = Cause.OWN_LIMIT if _has_a_limit_for(record.kind, entry) else Cause.NONE
        elif record.shrunk:
            cause = Cause.SHRINK
            if cuts := [each for each in moves_at(entry, record) if each.after < each.before]:
                evidence = f"on {node}, its {_describe(max(cuts, key=_weight))}"
        else:
            cause = Cause.NEIGHBOUR
            if risky := list(risky_neighbours(entry, record, entries)):
                neighbour, change = max(risky, key=lambda each: _weight(each[1]))
                evidence = f"on {node}, {neighbour}'s {_describe(change)}"
        hurt.add(cause, record.kind, number, [node], min(record.last_at, self._now), evidence)

    def _row(self, workload: Workload, hurt: _Hurt, orders: Orders, flags: Sequence[str]) -> DaemonSetHarm:
        by_cause = hurt.by_cause()
        cause = next(iter(by_cause))
        counts = sum(by_cause.values(), Counter[Harm]())
        suspected = _suspected(by_cause)
        suspects = hurt.all_suspects()
        restores = {each: _restored_since(each, orders) for each in suspects}
        unrestored = {str(each) for each, since in restores.items() if since is None}
        stopped_at = 0 if unrestored else max(filter(None, restores.values()), default=0)
        last_suspected = max((hurt.latest[each][0] for each in SUSPECT if each in hurt.latest), default=0)
        last_suspected = max(last_suspected, hurt.past_last_suspected if Cause.PAST in by_cause else 0)
        last = max([hurt.past_last, *(time for time, _ in hurt.latest.values())])
        return DaemonSetHarm(
            daemon_set=str(workload),
            counts={kind: counts[kind] for kind in Harm if counts[kind]},
            suspected={kind: suspected[kind] for kind in Harm if suspected[kind]},
            cause=cause,
            ongoing=last_suspected > max(self._now - ONGOING_SECONDS, stopped_at),
            node_count=max(len(hurt.nodes), hurt.counts[Cause.ROOM][Harm.MISSING]),
            nodes=tuple(sorted(hurt.nodes, key=lambda node: (not hurt.nodes[node], node))[:NODES_NAMED]),
            last=format_time(last) if last else None,
            evidence=hurt.latest.get(cause, (0, ""))[1],
            suspects=tuple(sorted(map(str, suspects))),
            stop=_restore(unrestored, flags),
        )


def _suspected(by_cause: Mapping[Cause, Counter[Harm]]) -> Counter[Harm]:
    return sum((by_cause[each] for each in SUSPECT if each in by_cause), Counter[Harm]())


def _gravity(row: DaemonSetHarm) -> tuple[bool, bool, int, int]:
    worst = next(iter(row.suspected or row.counts))
    return not row.ongoing, not row.suspected, list(Harm).index(worst), -row.counts[worst]


def _summary(rows: Sequence[DaemonSetHarm], seconds: float, uncounted: int, unreported: int) -> str:
    lately = f"in the last {duration(seconds).removeprefix('1 ')}"
    unseen = {"with an older agent": uncounted, "that no agent reports": unreported}
    blind = "".join(f"; not counted for {count(pods, 'pod')} {why}" for why, pods in unseen.items() if pods)
    if not rows:
        return f"none {'seen ' if blind else ''}{lately}{blind}"
    suspected, ongoing = sum(bool(row.suspected) for row in rows), sum(row.ongoing for row in rows)
    if suspected:
        verdict = "daemonfit may be the cause" + (f" for {suspected:,}" if suspected < len(rows) else "")
        verdict += "" if ongoing else ", but it has not come again lately"
    elif any(row.cause == Cause.POLICY for row in rows):
        verdict = "daemonfit caused only what policies allow"
    else:
        verdict = "daemonfit is not the cause"
    return f"{count(len(rows), 'DaemonSet')} hurt {lately}; {verdict}{blind}"


def _restore(suspects: Collection[str], flags: Sequence[str]) -> str | None:
    """`restore` takes one DaemonSet, or all. A pause would not do, since it keeps the pods small."""
    targets = [[each] for each in sorted(suspects)] if len(suspects) <= RESTORED_BY_NAME else [[]]
    return "; ".join(shlex.join(["daemonfit", "restore", *each, *flags]) for each in targets) or None


def _restored_since(workload: Workload, orders: Orders) -> float | None:
    pauses = (each for each in orders.pauses if each.covers(workload, ""))
    return max((each.since for each in pauses if each.restored or each.state == Control.RESTORING), default=None)


def _has_a_limit_for(kind: Harm, entry: DaemonReport) -> bool:
    return any(_LIMITS.get(kind) in size.limits for size in entry.template.values())


def _weight(change: Change) -> tuple[bool, int]:
    return change.resource == MEMORY, abs(change.after - change.before)


def _describe(change: Change) -> str:
    template, size = (describe_quantity(change.resource, each) for each in (change.before, change.after))
    return f"{'memory' if change.resource == MEMORY else 'CPU'} {change.kind} was {size}, and the template's {template}"
