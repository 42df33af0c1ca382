"""A report's free room expires when no agent keeps it current. The node's pods can then confirm it, for one birth."""

from msgspec.structs import replace

from agent.fleet.birth.site import Site, first_share
from agent.fleet.birth.wish import is_surging, reported_room
from agent.fleet.state import Fleet, find
from agent.model.pod import Pod
from agent.model.quantity import Amounts, excess, larger, total
from agent.model.report import NodeReport


def attended_node(agent: Pod) -> str:
    """The node whose report this agent's pod keeps current, or else empty."""
    return agent.node if agent.node and agent.ready and not agent.terminating else ""


def with_current_room(report: NodeReport, newborn: Pod, fleet: Fleet, site: Site | None) -> NodeReport:
    """The report as this pod's birth may use it."""
    if fleet.is_attended(report.name):
        return report
    held, spare, free = _confirmed(report, newborn, fleet, site)
    own = find(report.spec.daemons, newborn.workload)
    daemons = tuple(replace(e, held=held, spare=spare) if e is own else e for e in report.spec.daemons)
    return replace(report, spec=replace(report.spec, node=replace(report.spec.node, free=free), daemons=daemons))


def _confirmed(report: NodeReport, newborn: Pod, fleet: Fleet, site: Site | None) -> tuple[Amounts, Amounts, Amounts]:
    """How much is still there: of the room that the daemon held, of its spare room, and of the node's free room."""
    entries = {entry.workload: entry for entry in reversed(report.spec.daemons)}
    own = entries.get(newborn.workload) if newborn.workload else None
    surging = own is not None and is_surging(newborn, own, fleet)
    held, spare = (own.held, own.spare) if own else ({}, {})
    if site is None or site.taken is None:
        # Unknown room is no reason to start below the template.
        return held, _at_most(spare, newborn.requests()) if surging else {}, {}
    taken = dict(site.taken)
    if not surging:
        taken.pop(newborn.workload, None)
        held = _at_most(held, excess(site.node.allocatable, total(taken.values())))
    # Other daemons may be born at this moment too: each gets what it held, and a part of the rest.
    for workload, entry in entries.items():
        taken[workload] = larger(entry.held, taken.get(workload, {}))
    claims = [spare, *(excess(reported_room(e), taken[workload]) for workload, e in entries.items() if e is not own)]
    left = excess(site.node.allocatable, total(taken.values()))
    part = first_share(left, [total([claim]) for claim in claims])
    return held, _at_most(spare, part), _at_most(report.spec.node.free, excess(left, total(claims)))


def _at_most(amounts: Amounts, most: Amounts) -> Amounts:
    return {resource: min(amount, most[resource]) for resource, amount in amounts.items()}
