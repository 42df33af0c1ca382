"""A SizingPolicy's status. Every agent hears each write, so it holds only what changes slowly.

Besides conditions and counts, it carries what the fleet knows and one node cannot: the learned rules, what a revision
needs to start, and the stop on shrinking that follows when pods fail after a shrink.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.autoscaler import Skew
from agent.fleet.conditions import Condition, dated, ignored_fields, of_type, some_of
from agent.fleet.forgetting import teachers
from agent.fleet.learning import Model, busiest_need, describe_model, steady_busiest
from agent.fleet.missing import STRANDED, describe_stranded, stranded_pods
from agent.fleet.state import Fleet, Member
from agent.fleet.tail import Tails, fleet_tails, steady_tails
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Hold
from agent.model.pod import Pod, Workload
from agent.model.policy import Autoscaler, FleetStatus, Policy, ShrinkStop, Starts, applying, governing, inheriting
from agent.model.quantity import HOUR, RESOURCES, Amounts, Resource
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.wire import parse_time
from agent.sizing.fit import with_floors
from agent.sizing.forgetting import without_lessons
from agent.sizing.situation import tight_in_fleet

SHRINKING_STOPPED = "ShrinkingStopped"
FAILING_SHARE = 0.02
FAILING_NODES = (2, 20)
"""One node may be a stray or a liar, and a large fleet always has a few pods that restart."""
LEAST_START_NODES = 2
"""One false report must not set the fleet's limits."""
COUNTS_SECONDS = 600
FIRST_COUNTS_SECONDS = 15
"""For a count that leaves zero, or a first rule, which somebody may be waiting to see."""
MODEL_SECONDS_PER_NODE = 2
"""A small fleet learns quickly, and its writes cost little."""
SKEWED = "SampleSkewed"


class PolicyStatus(Struct, frozen=True, rename="camel"):
    """A policy's status without `fleet`, which is read with the policy."""

    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    nodes: int = 0
    nodes_where_template_does_not_fit: int = 0
    model: str = ""
    generated_by: str = ""
    """The ClusterSizingPolicy from which `observed_generation` came."""


class Census(Struct, frozen=True):
    nodes: int = 0
    template_unfit: int = 0
    failed_after_shrink: tuple[Member, ...] = ()
    tight: dict[Resource, int] = {}
    stranded: tuple[Pod, ...] = ()
    starts: Starts = Starts()
    busiest: dict[str, Amounts] = {}
    tail: Tails = {}


class Findings(Struct, frozen=True, kw_only=True):
    """What is known about one policy's DaemonSet. Where something is None, what is published stands."""

    census: Census = Census()
    model: Model | None = None
    autoscaler: Autoscaler | None = None
    skew: Skew | None = None
    net: bool | None = None


def take_census(fleet: Fleet, workload: Workload, now: float) -> Census:
    entries = fleet.entries.get(workload, {}).values()
    unfit = sum(not entry.template_fits for entry in entries)
    tight = {resource: sum(resource in entry.tight for entry in entries) for resource in RESOURCES}
    failed, stranded = failed_members(fleet, workload), stranded_pods(fleet, workload, now)
    taught = [entry for _, entry in teachers(fleet, workload)]
    learned = fleet_starts(entries), busiest_need(taught), fleet_tails(entry.spikes for entry in taught)
    return Census(len(entries), unfit, tuple(failed), tight, tuple(stranded), *learned)


def next_status(
    policy: Policy, current: PolicyStatus, fleet: Fleet, findings: Findings, written_ago: float, now: float
) -> tuple[PolicyStatus, FleetStatus] | None:
    """Returns the status to write, or None when no write is due."""
    if policy.generated_by and policy.target:
        followed, _ = governing(policy.target, fleet.policies.values(), ())
        if followed and followed.name != policy.name:
            return None  # It is about to be removed.
    policy = _handed_over(policy, current, fleet)
    published, policy = policy.fleet, without_lessons(policy, fleet.orders.forgets)
    census, known = findings.census, policy.fleet
    model = findings.model or Model(known.rules, known.reference, known.groups)
    daemon_set = fleet.daemon_set(policy.target) if policy.target else None
    if daemon_set:
        model = replace(model, reference=with_floors(model.reference, daemon_set.pod, policy))
    since = shrinking_since(current.conditions)
    shared = FleetStatus(
        autoscaler=findings.autoscaler or known.autoscaler,
        rules=model.rules,
        reference=model.reference,
        groups=model.groups,
        shrink_stop=next_stop(policy, daemon_set, census.failed_after_shrink, fleet, since, now),
        tight=tight_in_fleet(census.tight, census.nodes, known.tight),
        starts=census.starts,
        busiest=steady_busiest(known.busiest, census.busiest, daemon_set.template if daemon_set else ()),
        tail=steady_tails(known.tail, census.tail, daemon_set.template if daemon_set else ()),
        owner=daemon_set.managed_by if daemon_set else known.owner,
        net=known.net if findings.net is None else findings.net,
        forgotten=known.forgotten,
    )
    conditions = [
        _ready(policy, fleet, census),
        ignored_fields(policy.ignored_fields),
        stop_condition(shared.shrink_stop),
    ]
    if shared.autoscaler != Autoscaler.NONE:
        conditions.append(_skewed(findings.skew))
    if census.stranded:
        conditions.append(Condition(STRANDED, "True", Reason.NO_ROOM.value, describe_stranded(census.stranded)))
    status = PolicyStatus(
        observed_generation=policy.generation,
        conditions=dated(conditions, current.conditions, now),
        nodes=census.nodes,
        nodes_where_template_does_not_fit=census.template_unfit,
        model=describe_model(policy, model),
        generated_by=policy.generated_by,
    )
    if (status, shared) == (current, published) or written_ago < _rest(current, published, status, shared):
        return None
    return status, shared


def _handed_over(policy: Policy, current: PolicyStatus, fleet: Fleet) -> Policy:
    """A DaemonSet that passes from a cluster policy to another, or to its own, takes a shrink stop along."""
    heir = inheriting(policy, fleet.policies.values())
    if (stop := heir.fleet.shrink_stop) and (heir is not policy or current.generated_by != policy.generated_by):
        return replace(heir, fleet=replace(heir.fleet, shrink_stop=replace(stop, policy_generation=policy.generation)))
    return heir


def _rest(before: PolicyStatus, known: FleetStatus, after: PolicyStatus, shared: FleetStatus) -> float:
    """Returns how long after the last write this change may be written."""

    def urgent(status: PolicyStatus, fleet: FleetStatus) -> object:
        conditions = [condition for condition in status.conditions if condition.type not in (SKEWED, STRANDED)]
        followed = status.observed_generation, status.generated_by
        return followed, conditions, fleet.autoscaler, fleet.shrink_stop, fleet.owner, fleet.net, fleet.forgotten

    def skewed(status: PolicyStatus) -> bool:
        return (condition := of_type(status.conditions, SKEWED)) is not None and condition.status == "True"

    def ruled(fleet: FleetStatus) -> int:
        return sum(map(len, fleet.rules.values())) + len(fleet.groups)

    # A skew shows at once and goes slowly, so that a rollout's many replacements make one write.
    if urgent(before, known) != urgent(after, shared) or skewed(after) > skewed(before):
        return 0
    was_stranded, stranded = (of_type(status.conditions, STRANDED) for status in (before, after))
    if was_stranded != stranded:
        return FIRST_COUNTS_SECONDS if was_stranded else 0
    counts = [
        (before.nodes, after.nodes),
        (before.nodes_where_template_does_not_fit, after.nodes_where_template_does_not_fit),
    ]
    if any(new and not old for old, new in counts) or ruled(shared) > ruled(known):
        return FIRST_COUNTS_SECONDS
    if shared != known:
        return min(max(MODEL_SECONDS_PER_NODE * after.nodes, FIRST_COUNTS_SECONDS), COUNTS_SECONDS)
    return COUNTS_SECONDS


def _ready(policy: Policy, fleet: Fleet, census: Census) -> Condition:
    target = policy.target
    if policy.error or target is None:
        return Condition("Ready", "False", Reason.INVALID_POLICY.value, policy.error or "")
    if target.is_daemon_set and fleet.daemon_set(target) is None:
        return Condition("Ready", "False", "TargetNotFound", f"there is no DaemonSet {target}")
    if not target.is_daemon_set and not census.nodes:
        return Condition("Ready", "False", "TargetNotFound", f"no agent reports a daemon pod of {target}")
    first, rival = governing(target, fleet.policies.values(), fleet.vpas.values())
    hold = applying(policy, f"SizingPolicy {first.name}" if first and first.name != policy.name else rival)
    if isinstance(hold, Hold):
        if hold.reason == Reason.MODE_OFF:
            return Condition("Ready", "True", hold.reason.value, "recommending only")
        return Condition("Ready", "False", hold.reason.value, hold.message)
    if not target.is_daemon_set and not policy.mode.resizes:
        message = f"pods of {target} can only be resized in place, which updateMode {policy.mode} never does"
        return Condition("Ready", "False", Reason.IN_PLACE_ONLY.value, message)
    directive = fleet.directive(target)
    if order := directive.pin or directive.pause:
        return Condition("Ready", "True", order.hold.reason.value, order.hold.message)
    if not target.is_daemon_set:
        message = f"resizing the pods of {target} in place; they are neither evicted nor sized at birth"
        return Condition("Ready", "True", Reason.IN_PLACE_ONLY.value, message)
    return Condition("Ready", "True", "Active", f"sizing the pods of {target}")


def _skewed(skew: Skew | None) -> Condition:
    return Condition(SKEWED, "True", skew.cause.value, skew.message) if skew else Condition(SKEWED, "False", "NoSkew")


def next_stop(
    policy: Policy, daemon_set: DaemonSet | None, failed: Sequence[Member], fleet: Fleet, since: float, now: float
) -> ShrinkStop | None:
    """Returns the shrink stop in force. Failures before `since`, when the last one ended, do not count."""
    revision = daemon_set.revision if daemon_set else ""
    if stop := policy.fleet.shrink_stop:
        ended = stop.policy_generation != policy.generation or (revision and stop.revision != revision)
        return None if ended else stop
    earliest = max(since, now - HOUR)
    failing = [m.node.name for m in failed if earliest < (m.entry.failed_after_shrink_at or 0) < now + HOUR]
    least, most = FAILING_NODES
    if len(failing) < least or len(failing) < min(math.ceil(FAILING_SHARE * _covered(policy, fleet, most)), most):
        return None
    message = f"pods restarted or turned unready soon after a shrink, on {some_of(failing)}"
    return ShrinkStop(message=message, stopped_at=round(now), policy_generation=policy.generation, revision=revision)


def _covered(policy: Policy, fleet: Fleet, most: int) -> int:
    """A canary is judged by its own size. Counting ends where it no longer matters."""
    nodes = (fleet.nodes.get(name) for name in (fleet.entries.get(policy.target, ()) if policy.target else ()))
    return sum(islice((1 for node in nodes if node and policy.covers(node)), math.ceil(most / FAILING_SHARE)))


def failed_members(fleet: Fleet, workload: Workload) -> list[Member]:
    """Pods of an older revision say nothing about the current one."""
    entries = fleet.entries.get(workload, {})
    failed = [(name, entry) for name, entry in entries.items() if entry.failed_after_shrink_at]
    if failed and workload.is_daemon_set:
        current = current_revision(entries.values())
        failed = [(name, entry) for name, entry in failed if entry.revision == current]
    return [member for member in fleet.members(failed) if not member.report.spec.dry_run]


def current_revision(entries: Iterable[DaemonReport]) -> str | None:
    """Returns the revision of the newest pods. It takes two, or one false report would hide every real failure."""
    seen: set[str] = set()
    for entry in sorted(entries, key=lambda entry: -entry.created_at):
        if entry.revision in seen:
            return entry.revision
        seen.add(entry.revision)
    return None


def shrinking_since(conditions: Sequence[Condition]) -> float:
    if condition := of_type(conditions, SHRINKING_STOPPED):
        with suppress(ValueError):
            return parse_time(condition.last_transition_time)
    return 0


def stop_condition(stop: ShrinkStop | None) -> Condition:
    if stop is None:
        return Condition(SHRINKING_STOPPED, "False", "NoFailures")
    ends = "a new revision of the DaemonSet, or any edit" if stop.revision else "any edit"
    return Condition(
        SHRINKING_STOPPED, "True", "FailedAfterShrink", f"{stop.message}; {ends} of this policy's spec ends the stop"
    )


def fleet_starts(entries: Collection[DaemonReport]) -> Starts:
    """Returns the most that any node has needed to start the current revision."""
    if not any(entry.start for entry in entries):
        return Starts()
    revision = current_revision(entries) or ""
    seen = [entry.start for entry in entries if entry.revision == revision and entry.start]
    limits: dict[str, Amounts] = {}
    for name, amounts in seen[0].items() if len(seen) >= LEAST_START_NODES else ():
        for resource in amounts:
            if all(needs := [each.get(name, {}).get(resource, 0) for each in seen]):
                limits.setdefault(name, {})[resource] = max(needs)
    return Starts(revision, limits) if limits else Starts()
