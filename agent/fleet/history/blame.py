"""Whose sizes may be the cause of a harm. The history and the commands both go by this."""

from collections.abc import Iterable, Iterator, Sequence

from agent.fleet.missing import SLOTS, Cause, Stranded
from agent.fleet.state import Fleet, find
from agent.model.harm import Harm, HarmRecord, makes_node_fuller
from agent.model.pod import Workload
from agent.model.quantity import MEMORY, fits, total
from agent.model.report import DaemonReport
from agent.model.size import Change, Size, Sizes, changes


def suspects_of(entry: DaemonReport, record: HarmRecord, entries: Sequence[DaemonReport]) -> set[Workload]:
    """`entries` are all those of the node. Where the neighbour can no longer be told, each sized one is suspected."""
    if not record.suspect or record.kind == Harm.DISRUPTION:
        return set()
    neighbours = {workload for workload, _ in risky_neighbours(entry, record, entries)}
    if record.shrunk:
        return neighbours | {entry.workload}
    return neighbours or {each.workload for each in entries if each.once_sized} - {entry.workload}


def risky_neighbours(
    entry: DaemonReport, record: HarmRecord, entries: Iterable[DaemonReport]
) -> Iterator[tuple[Workload, Change]]:
    """Yields each change by which another daemon made the node fuller. Freed room hurts nobody until it is taken."""
    for other in () if record.kind == Harm.THROTTLED else entries:
        is_full = MEMORY in other.tight or not other.template_fits or not record.shrunk
        if is_full and (other.sized or other.changes) and other.workload != entry.workload:
            yield from ((other.workload, each) for each in moves_at(other, record) if makes_node_fuller(each))


def moves_at(entry: DaemonReport, record: HarmRecord) -> Iterator[Change]:
    """Yields how the daemon's size differed from its template's as the harms began, and as they ended."""
    for time in (record.first_at, record.last_at):
        yield from changes(entry.template, _sizes_at(entry, time))


def may_have_lost_its_room(stranded: Stranded, fleet: Fleet) -> bool:
    """No size of daemonfit's takes a pod slot, or explains a template that would not fit beside the other daemons'."""
    workload = stranded.workload
    if stranded.unstated or stranded.lacks == (SLOTS,):
        return False
    if stranded.cause == Cause.QUOTA:
        return any(each.namespace == workload.namespace for each in fleet.policies.values())
    report, daemon_set = fleet.report_of(stranded.nodes[0]), fleet.daemon_set(workload)
    if report is None or not any(entry.sized or entry.once_sized for entry in report.spec.daemons):
        return False
    others = (size.requests for e in report.spec.daemons if e.workload != workload for size in e.template.values())
    needed, room = total([*others, daemon_set.requests if daemon_set else {}]), report.spec.node.allocatable
    return find(report.spec.daemons, workload) is not None or fits(needed, needed | room)


def _sizes_at(entry: DaemonReport, time: float) -> Sizes:
    """A shrink is undone right after a harm, so the size that the report has now would hide it."""
    later = [each.before for each in reversed(entry.changes) if each.last_at >= time]
    earlier = [each.after for each in entry.changes if each.last_at < time]
    sizes = dict(entry.requested if entry.sized else entry.template)
    for values in (*later, *earlier):
        sizes |= {name: sizes.get(name, Size()).overlaid(size) for name, size in values.items()}
    return sizes
