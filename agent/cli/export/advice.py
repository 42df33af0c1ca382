"""Gathers what to commit to each DaemonSet, and the evidence for it."""

from argparse import Namespace
from collections.abc import Iterator

from msgspec import Struct

from agent.cli.home import home_of
from agent.cli.kubectl import connect
from agent.cli.listing import policies_in
from agent.cli.report.cluster import read_fleet
from agent.cli.report.history import add_history
from agent.fleet.savings.commit import Commit, rounded, to_commit
from agent.fleet.savings.suggestion import COVERED_SHARE, evidence, suggest
from agent.fleet.savings.summary import FleetTally
from agent.fleet.savings.tally import DaemonSetTally, PodTraits, Sums
from agent.kube import paths
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.policies import parse_limit_range, parse_policy
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.namespace import LimitRange, rules_in
from agent.model.pod import QoS
from agent.model.policy import Policy, governing
from agent.model.quantity import DAY, RESOURCES, format_quantity
from agent.model.wording import count, some
from agent.sizing.fit import Slot

DAYS_NAMED = (28, 14, 6, 1)


class AdvisedTemplate(Struct, frozen=True):
    daemon_set: DaemonSet
    commit: Commit
    evidence: list[str]
    """Coarse and without dates, so that it seldom makes a diff."""


class Export(Struct, frozen=True):
    templates: list[AdvisedTemplate]
    notes: list[str]


async def read_advice(args: Namespace) -> Export:
    namespace = None if args.all_namespaces else args.namespace
    async with connect(args) as client:
        listed = await client.list(paths.daemon_sets(namespace), parse_daemon_set)
        if missing := set(args.names) - {each.workload.name for each in listed}:
            raise UserError(f"there is no DaemonSet named {some(missing)}; check the name and --namespace")
        if namespace and not listed:
            raise UserError(f"there is no DaemonSet in namespace {namespace}; check --namespace")
        ranges = await client.list(paths.limit_ranges(namespace), parse_limit_range)
        policies = await client.list(policies_in(namespace), parse_policy)
        fleet = await read_fleet(client, namespace)
        fleet.traits = {each.workload: PodTraits.of_daemon_set(each, ranges) for each in listed}
        of_the_report = len(fleet.notes)
        await add_history(fleet, client, await home_of(client, args), args.since)
    advice = Export([], fleet.notes[of_the_report:])
    for daemon_set in sorted(listed, key=lambda each: each.workload):
        if daemon_set.workload.name in args.names or not (args.names or daemon_set.is_agent):
            _advise(advice, fleet, daemon_set, governing(daemon_set.workload, policies, ())[0], ranges)
    return advice


def _advise(
    advice: Export, fleet: FleetTally, daemon_set: DaemonSet, policy: Policy | None, ranges: list[LimitRange]
) -> None:
    workload = daemon_set.workload
    traits, tally = fleet.traits[workload], fleet.tallies.get(workload)
    if tally:
        # Until a rollout has begun, even the newest pod has an earlier template.
        tally.traits, tally.template = traits, traits.template
    if not tally or not (suggestion := suggest(tally)):
        advice.notes.append(f"{workload} has no advice yet: too few of its pods have been measured")
        return
    try:
        commit = to_commit(traits, suggestion, policy, rules_in(workload.namespace, ranges))
    except ValueError as error:
        advice.notes.append(f"{workload} is left out: {error}")
        return
    if traits.pod.qos() == QoS.GUARANTEED != traits.pod_with(traits.template | commit.sizes).qos():
        advice.notes.append(f"{workload}: these values make its pods Burstable")
    if daemon_set.managed_by:
        advice.notes.append(
            f"{workload} is made by {daemon_set.managed_by}, which may undo a patch; set the values there"
        )
    advice.templates.append(AdvisedTemplate(daemon_set, commit, list(_evidence(tally, commit))))


def _evidence(tally: DaemonSetTally, commit: Commit) -> Iterator[str]:
    basis, past = evidence(tally), tally.recalled
    nodes = _rounded_down(basis.nodes)
    days = next((days for days in DAYS_NAMED if (basis.seconds or 0) >= days * DAY), 0)
    watched = f"more than {count(days, 'day')}" if days else "less than a day"
    which = "departed nodes included, on the busiest day" if past else "of those that are alive"
    yield f"Advice that covers {COVERED_SHARE:.0%} of nodes, {which}."
    yield f"It rests on {count(nodes, 'node')} or more, over {watched}."
    yield "A weekly cycle has been seen." if basis.weekly_cycle_seen else "No weekly cycle has been seen yet."
    for name in commit.sizes:
        medians = {r: past.medians.get(Slot(name, r)) for r in RESOURCES} if past else {}
        if halves := [f"{format_quantity(r, rounded(r, amount, 1))} of {r}" for r, amount in medians.items() if amount]:
            yield f"On half of the nodes, {name} needs at most {' and '.join(halves)}."
    counts = Sums.over(tally.by_instance_type.values()).counts
    if seen := [words for name, words in (("kills", "OOM kills"), ("rescues", "rescues")) if counts[name] > 0]:
        yield f"There have been {' and '.join(seen)}."


def _rounded_down(nodes: int) -> int:
    """To 1, 2 or 5 times a power of ten."""
    power: int = 10 ** (len(str(nodes)) - 1)
    return next(digit * power for digit in (5, 2, 1, 0) if digit * power <= nodes)
