"""Notices when the pod that an autoscaler samples is not at the reference size, and says why."""

from enum import StrEnum

from msgspec import Struct

from agent.fleet.birth.stages.request_bounds import within_policy
from agent.fleet.state import Member, find
from agent.model.policy import Policy
from agent.model.quantity import RESOURCES, describe_quantity
from agent.model.reason import Trait, reasons
from agent.model.report import DaemonReport
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.advice.recommend import MIN_CHANGE
from agent.sizing.autoscaler.landing import NEW_NODE_SECONDS
from agent.sizing.autoscaler.reference import held_requests

TOLERANCE = 0.1
SETTLING_SECONDS = 120


class SkewCause(StrEnum):
    GUARANTEED_POD = "GuaranteedPod"
    NO_ROOM = "NoRoom"
    COORDINATOR_OUTAGE = "CoordinatorOutage"
    REPLACEMENT = "Replacement"
    FIRST_POD = "FirstPod"
    NOT_HELD = "NotHeld"


_WHY = {
    SkewCause.GUARANTEED_POD: "a Guaranteed pod's requests follow its limits; make the template Burstable",
    SkewCause.NO_ROOM: "its node has no room for the reference; a newer sample ends that",
    SkewCause.COORDINATOR_OUTAGE: "it became the sample while no coordinator ran",
    SkewCause.REPLACEMENT: "a replacement starts at its node's size, and is then brought to the reference",
    SkewCause.FIRST_POD: "it started at what its node was bought with, and grows once that node's pods have landed",
    SkewCause.NOT_HELD: "it has not been brought to the reference; `daemonfit explain` on the pod says why",
}


class Skew(Struct, frozen=True, kw_only=True):
    cause: SkewCause
    node: str
    pod: str
    message: str
    sizes: Sizes
    reference: Sizes
    pod_uid: str = ""


def find_skew(sample: Member, policy: Policy, started_at: float, now: float) -> Skew | None:
    entry = sample.entry
    goals = within_policy(held_requests(policy, entry.template), policy)
    reference = {name: Size(size.requests | goals.get(name, {}), size.limits) for name, size in entry.requested.items()}
    gaps = (gap for gap in changes(entry.requested, reference) if _is_wide(gap) and not _is_needed(gap, entry))
    gap = next(gaps, None)
    if gap is None:
        return None
    cause = _cause(sample, gap, started_at, now)
    has, wanted = (describe_quantity(gap.resource, amount) for amount in (gap.before, gap.after))
    message = (
        f"{policy.fleet.autoscaler} may plan with {has} of {gap.resource} for {gap.container[:63]} instead of "
        f"{wanted}, from pod {entry.pod} on {sample.node.name}: {_WHY[cause]}"
    )
    return Skew(
        cause=cause,
        node=sample.node.name,
        pod=entry.pod,
        message=message,
        sizes=entry.requested,
        reference=reference,
        pod_uid=entry.pod_uid,
    )


def _is_wide(gap: Change) -> bool:
    return abs(gap.after - gap.before) > max(TOLERANCE * gap.after, MIN_CHANGE[gap.resource])


def _is_needed(gap: Change, entry: DaemonReport) -> bool:
    """A sample that needs more than the reference follows its node."""
    need = entry.recommended.get(gap.container, Size()).requests.get(gap.resource, 0)
    return gap.after < min(gap.before, need)


def _cause(sample: Member, gap: Change, started_at: float, now: float) -> SkewCause:
    node, report, entry = sample
    mark = find(report.status.sampled, entry.workload)
    if all(0 < size.requests.get(r, 0) == size.limits.get(r) for size in entry.requested.values() for r in RESOURCES):
        return SkewCause.GUARANTEED_POD
    if entry.reason in reasons(Trait.LANDING) and now - node.created_at < NEW_NODE_SECONDS and gap.before < gap.after:
        return SkewCause.FIRST_POD
    if entry.reason in reasons(Trait.LACKS_ROOM) and gap.before < gap.after:
        return SkewCause.NO_ROOM
    if entry.created_at < started_at > now - SETTLING_SECONDS and (mark is None or mark.pod_uid != entry.pod_uid):
        return SkewCause.COORDINATOR_OUTAGE
    if now - entry.created_at < SETTLING_SECONDS:
        return SkewCause.FIRST_POD if entry.created_at - node.created_at < SETTLING_SECONDS else SkewCause.REPLACEMENT
    return SkewCause.NOT_HELD
