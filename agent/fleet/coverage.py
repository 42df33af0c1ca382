"""Which DaemonSets each ClusterSizingPolicy covers.

`rule` decides that for each DaemonSet, `changes_for` lists the SizingPolicies to make, change or remove so that the
rulings hold, and `cluster_status` reports the outcome.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from msgspec import Struct

from agent.fleet.conditions import READY, Condition, dated, ignored_fields, some_of
from agent.model.cluster_policy import (
    GENERATED_SUFFIX,
    OPT_OUT_ANNOTATION,
    ClusterCoverage,
    ClusterPolicy,
    LeftOut,
    Omission,
    fingerprint,
)
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload
from agent.model.policy import Policy, UpdateMode, Vpa, by_target, governing
from agent.model.reason import Reason
from agent.model.selector import selects
from agent.model.wording import count

OVERLAP_RULE = "a selector beats a namespaceSelector, which beats neither; then the first name wins"
_OPTING_OUT = ("off", "false")
"""YAML reads a bare Off as false, and a chart that quotes its annotations passes that on."""
TARGET_GONE = "TargetNotFound"
LONGEST_NAME = 253
MOST_LISTED = 250
LONGEST_MESSAGE = 400
OVERLAPPING = "Overlapping"


class CoverageFacts(Struct, frozen=True, kw_only=True):
    """All that coverage depends on."""

    cluster_policies: Sequence[ClusterPolicy] = ()
    daemon_sets: Sequence[DaemonSet] = ()
    unreadable: Mapping[str, str] = {}
    """DaemonSets that exist but cannot be read, by namespace/name, each with its error."""
    namespaces: Mapping[str, Mapping[str, str]] = {}
    """The labels of those that are not being deleted."""
    policies: Sequence[Policy] = ()
    vpas: Sequence[Vpa] = ()


class Treatment(Enum):
    """What is done with a DaemonSet's generated policy. Only GENERATE makes one, and only REMOVE restores pods."""

    GENERATE = auto()
    UPDATE = auto()
    TURN_OFF = auto()
    KEEP = auto()
    REMOVE = auto()


class Why(NamedTuple):
    reason: Omission
    message: str


class Ruling(Struct, frozen=True):
    workload: Workload
    treatment: Treatment
    why: Why | None = None
    """None if it is covered, or if no policy matches it."""
    claimants: tuple[ClusterPolicy, ...] = ()
    """The policies that contend for it, the winner first."""
    passed_over: Mapping[str, Why] = {}
    """Why each policy that does not match it does not, by name."""


def rule(facts: CoverageFacts) -> list[Ruling]:
    ranked = sorted((policy for policy in facts.cluster_policies if not policy.terminating), key=_rank)
    policies = by_target(facts.policies)
    vpas: dict[str, list[Vpa]] = defaultdict(list)
    for vpa in facts.vpas:
        vpas[vpa.namespace].append(vpa)
    rulings = [
        Ruling(Workload(*key.split("/", 1)), Treatment.KEEP, Why(Omission.UNREADABLE, error))
        for key, error in facts.unreadable.items()
    ]
    for daemon_set in facts.daemon_sets:
        workload = daemon_set.workload
        if (labels := facts.namespaces.get(workload.namespace)) is None:
            why = Why(Omission.UNREADABLE, "its namespace is being deleted, or has not been seen yet")
            rulings.append(Ruling(workload, Treatment.KEEP, why))
        else:
            rulings.append(_ruling(daemon_set, labels, ranked, policies[workload], vpas[workload.namespace]))
    return sorted(rulings, key=lambda ruling: ruling.workload)


def matches(pattern: str, workload: Workload) -> bool:
    return fnmatchcase(str(workload), pattern)


def _rank(policy: ClusterPolicy) -> tuple[bool, bool, str]:
    """Age does not count, so that the same manifests give the same result in every cluster."""
    return policy.selector == (), policy.namespace_selector == (), policy.name


def _ruling(
    daemon_set: DaemonSet,
    namespace_labels: Mapping[str, str],
    ranked: Sequence[ClusterPolicy],
    policies: Sequence[Policy],
    vpas: Sequence[Vpa],
) -> Ruling:
    workload, sources = daemon_set.workload, {policy.generated_by for policy in policies}
    passed_over = {
        policy.name: why
        for policy in ranked
        # A spoilt edit lets go of nothing.
        if not (policy.error and policy.name in sources) and (why := _mismatch(policy, daemon_set, namespace_labels))
    }
    if exception := _exception(daemon_set, policies):
        return Ruling(workload, *exception, passed_over=passed_over)
    claimants = [policy for policy in ranked if policy.name not in passed_over]
    if not claimants:
        return Ruling(workload, Treatment.REMOVE, passed_over=passed_over)
    if claimants[0].error:
        # A spoilt policy takes nothing from another, and what it may be meant for does not fall to a wider one.
        claimants.sort(key=lambda policy: policy.name not in sources)
    return Ruling(workload, *_treatment(claimants[0], daemon_set, vpas), tuple(claimants), passed_over)


def _mismatch(policy: ClusterPolicy, daemon_set: DaemonSet, namespace_labels: Mapping[str, str]) -> Why | None:
    if not selects(policy.namespace_selector or (), namespace_labels):
        return Why(Omission.NOT_SELECTED, "namespaceSelector does not match its namespace's labels")
    if not selects(policy.selector or (), daemon_set.own_labels):
        return Why(Omission.NOT_SELECTED, "selector does not match the DaemonSet's labels")
    pattern = next((pattern for pattern in policy.exclude if matches(pattern, daemon_set.workload)), None)
    return Why(Omission.EXCLUDED, f"it matches {pattern} in exclude") if pattern else None


def _exception(daemon_set: DaemonSet, policies: Sequence[Policy]) -> tuple[Treatment, Why] | None:
    """Returns the treatment that holds whichever cluster policy matches, if there is one."""
    if own := [policy for policy in policies if not policy.generated_by]:
        # Until its status is written, it goes by what the generated one has learned.
        treatment = Treatment.REMOVE if all(policy.has_status for policy in own) else Treatment.KEEP
        return treatment, Why(Omission.OWN_POLICY, f"it has SizingPolicy {min(policy.name for policy in own)}")
    if daemon_set.is_agent:
        return Treatment.REMOVE, Why(Omission.OWN_AGENT, "it is daemonfit's own")
    if any(value.strip().lower() in _OPTING_OUT for value in daemon_set.stated_modes):
        return Treatment.REMOVE, Why(Omission.OPTED_OUT, f'it is annotated {OPT_OUT_ANNOTATION}: "Off"')
    return None


def _treatment(winner: ClusterPolicy, daemon_set: DaemonSet, vpas: Sequence[Vpa]) -> tuple[Treatment, Why | None]:
    if winner.error:
        message = f"ClusterSizingPolicy {winner.name} cannot be used; a policy generated earlier stays in force"
        return Treatment.KEEP, Why(Omission.INVALID_POLICY, message)
    if daemon_set.stated_modes:
        message = (
            f"its annotation {OPT_OUT_ANNOTATION} is {daemon_set.stated_modes[0][:40]!r}, and only Off has a meaning; "
            "its pods keep their sizes. For another mode, give it a SizingPolicy"
        )
        return Treatment.TURN_OFF, Why(Omission.INVALID_ANNOTATION, message)
    rival = governing(daemon_set.workload, (), vpas, daemon_set.managed_by)[1]
    if rival and winner.mode != UpdateMode.OFF:
        # From a policy that stays, agents know the DaemonSet's operator, and so the rival that targets that.
        return Treatment.UPDATE, Why(Omission.CONFLICT, f"{rival} sizes it; see `daemonfit from-vpa`")
    return Treatment.GENERATE, None


class GeneratedPolicy(Struct, frozen=True, kw_only=True):
    """A SizingPolicy to be made or, if there is a `current` one, set right."""

    workload: Workload
    name: str
    spec: dict[str, Any]
    owners: tuple[ClusterPolicy, ...]
    """Its source, and then those that would take over: the garbage collector must not come before that."""
    current: Policy | None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.spec, self.owners[0].name, (owner.uid for owner in self.owners))


class Removal(Struct, frozen=True):
    current: Policy
    reason: str
    message: str


def generated_names(workload: Workload) -> tuple[str, ...]:
    """Returns names by preference. They ignore the source, so that a policy's status outlasts a change of source."""
    ending = f"-{hashlib.sha256(workload.name.encode()).hexdigest()[:8]}{GENERATED_SUFFIX}"
    names = workload.name + GENERATED_SUFFIX, workload.name[: LONGEST_NAME - len(ending)].rstrip(".") + ending
    return tuple(name for name in names if len(name) <= LONGEST_NAME)


def changes_for(rulings: Sequence[Ruling], policies: Sequence[Policy]) -> Iterator[GeneratedPolicy | Removal]:
    generated = {(policy.namespace, policy.name): policy for policy in policies if policy.generated_by}
    taken = {(policy.namespace, policy.name) for policy in policies}
    for ruling in rulings:
        keys = [(ruling.workload.namespace, name) for name in generated_names(ruling.workload)]
        # By name, since a hand may have changed the target.
        current = next((generated.pop(key) for key in keys if key in generated), None)
        if ruling.treatment == Treatment.REMOVE and current:
            yield Removal(current, *ruling.why or (Omission.NOT_SELECTED, "no ClusterSizingPolicy matches it"))
        elif current and ruling.treatment != Treatment.KEEP:
            if (wanted := _generated(ruling, current.name, current)).fingerprint != current.fingerprint:
                yield wanted
        elif ruling.treatment == Treatment.GENERATE:
            # With no name free, the API server refuses the last, and that is reported.
            key = next((key for key in keys if key not in taken), keys[-1])
            taken.add(key)
            yield _generated(ruling, key[1], None)
    present = {ruling.workload for ruling in rulings}
    for policy in generated.values():
        if policy.target in present:
            yield Removal(policy, "Duplicate", f"it is not the one that is generated for {policy.target}")
        else:
            yield Removal(policy, TARGET_GONE, f"there is no DaemonSet {policy.target}")


def _generated(ruling: Ruling, name: str, current: Policy | None) -> GeneratedPolicy:
    target = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": ruling.workload.name}
    spec = ruling.claimants[0].spec | {"targetRef": target}
    if ruling.treatment == Treatment.TURN_OFF:
        spec["updatePolicy"] = (spec.get("updatePolicy") or {}) | {"updateMode": UpdateMode.OFF.value}
    return GeneratedPolicy(workload=ruling.workload, name=name, spec=spec, owners=ruling.claimants, current=current)


class ClusterPolicyStatus(ClusterCoverage, frozen=True, kw_only=True):
    """A ClusterSizingPolicy's status. No agent watches it, so it is written on every change."""

    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()


def cluster_status(
    policy: ClusterPolicy,
    current: ClusterPolicyStatus,
    rulings: Sequence[Ruling],
    refusals: Mapping[Workload, str],
    now: float,
) -> ClusterPolicyStatus:
    """`refusals` has the API server's answer for each DaemonSet whose generated policy could not be written."""
    covered: list[str] = []
    left_out: list[LeftOut] = []
    for ruling in rulings:
        if why := _why_not(policy, ruling, refusals):
            left_out.append(LeftOut(str(ruling.workload), why.reason.value, why.message[:LONGEST_MESSAGE]))
        else:
            covered.append(str(ruling.workload))
    left_out.sort(key=lambda each: each.rank)
    idle = [
        f"spec.exclude {pattern} (it matches no DaemonSet)"
        for pattern in policy.exclude
        if not any(matches(pattern, ruling.workload) for ruling in rulings)
    ]
    conditions = (
        _ready(policy, len(covered), left_out),
        _overlapping(policy, rulings),
        ignored_fields([*policy.ignored_fields, *([some_of(idle)] if idle else [])]),
    )
    return ClusterPolicyStatus(
        observed_generation=policy.generation,
        conditions=dated(conditions, current.conditions, now),
        covered=tuple(covered[:MOST_LISTED]),
        left_out=tuple(left_out[:MOST_LISTED]),
        covered_count=len(covered),
        left_out_count=len(left_out),
        left_out_by_reason=dict(Counter(each.reason for each in left_out)),
    )


def _why_not(policy: ClusterPolicy, ruling: Ruling, refusals: Mapping[Workload, str]) -> Why | None:
    # Without a claimant it is a removal that fails, and the DaemonSet is still sized against the ruling.
    if ruling.workload in refusals and (not ruling.claimants or ruling.claimants[0].name == policy.name):
        return Why(Omission.REJECTED, refusals[ruling.workload])
    if why := ruling.passed_over.get(policy.name):
        return why
    if ruling.claimants and (winner := ruling.claimants[0].name) != policy.name:
        return Why(Omission.OVERLAP, f"ClusterSizingPolicy {winner} wins")
    return ruling.why


def _ready(policy: ClusterPolicy, covered: int, left_out: Sequence[LeftOut]) -> Condition:
    if policy.error:
        message = f"{policy.error}; policies generated earlier stay in force, and no more are made"
        return Condition(READY, "False", Reason.INVALID_POLICY.value, message)
    if refused := [each.daemon_set for each in left_out if each.reason == Omission.REJECTED]:
        message = f"the SizingPolicy of {some_of(refused)} cannot be written; status.leftOut says why"
        return Condition(READY, "False", Omission.REJECTED.value, message)
    if policy.mode == UpdateMode.OFF:
        return Condition(READY, "True", Reason.MODE_OFF.value, f"recommending only, for {count(covered, 'DaemonSet')}")
    return Condition(READY, "True", "Active", f"covering {count(covered, 'DaemonSet')}")


def _overlapping(policy: ClusterPolicy, rulings: Sequence[Ruling]) -> Condition:
    contests = [names for ruling in rulings if policy.name in (names := [each.name for each in ruling.claimants])]
    contests = [names for names in contests if len(names) > 1]
    if not contests:
        return Condition(OVERLAPPING, "False", "NoOverlap")
    others = some_of({name for names in contests for name in names} - {policy.name})
    won = sum(names[0] == policy.name for names in contests)
    message = f"shares {count(len(contests), 'DaemonSet')} with {others}, and wins {won}: {OVERLAP_RULE}"
    return Condition(OVERLAPPING, "True", Omission.OVERLAP.value, message)
