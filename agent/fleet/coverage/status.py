"""A ClusterSizingPolicy's status. No agent watches it, so it is written on every change."""

from collections import Counter
from collections.abc import Mapping, Sequence

from agent.fleet.coverage.rulings import OVERLAP_RULE, Ruling, Why, matches
from agent.fleet.status.conditions import READY, Condition, dated, ignored_fields, some_of
from agent.model.cluster_policy import ClusterCoverage, ClusterPolicy, LeftOut, Omission
from agent.model.pod import Workload
from agent.model.policy import UpdateMode
from agent.model.reason import Reason
from agent.model.wording import count

MOST_LISTED = 250
LONGEST_MESSAGE = 400
OVERLAPPING = "Overlapping"


class ClusterPolicyStatus(ClusterCoverage, frozen=True, kw_only=True):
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
