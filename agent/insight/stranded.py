"""What `status` and `doctor` say of a stranded daemon: the cause, and what to do."""

from collections.abc import Iterator

from msgspec.structs import replace

from agent.fleet.birth.recovery import is_worth_replacing
from agent.fleet.missing import SLOTS, Cause, Stranded, describe_lack, stranded_in
from agent.fleet.state import Fleet
from agent.insight.snapshot import DAEMONS, Lack, Part, Snapshot
from agent.model.policy import Policy
from agent.model.quantity import RESOURCES
from agent.model.target import is_targeted
from agent.model.wording import count, some

STRANDED_INPUTS = (
    DAEMONS | Part.NODES | Part.POLICIES | Part.VPAS | Part.ORDERS | Part.WAITING_PODS | Part.REPORTS | Part.SHORTFALLS
)

_MOVE = "move another pod off the node"


def stranded_with_remedies(snapshot: Snapshot) -> Iterator[tuple[Stranded, str]]:
    """Finds them as the coordinator does, which may be down."""
    fleet, scope = snapshot.fleet(), snapshot.scope
    for each in stranded_in(fleet, snapshot.now, snapshot.refused_pods):
        if not is_targeted(each.workload, scope.targets) or scope.workload not in (None, each.workload):
            continue
        if each.pod:
            yield each, _remedy_for_room(each, fleet, snapshot.now)
        elif (nodes := snapshot.short_of_quota.get(each.workload)) is not None:
            yield replace(each, nodes=nodes), _remedy_for_quota(each, fleet)


def may_miss_some(snapshot: Snapshot) -> bool:
    """Says whether a daemon could be stranded unseen."""
    hidden = snapshot.gaps_in(Part.SHORTFALLS, Lack.FORBIDDEN, Lack.FAILED)
    return bool(hidden or snapshot.gaps_in(Part.DAEMON_SETS | Part.WAITING_PODS))


def describe_cause(stranded: Stranded) -> str:
    lack, quota = describe_lack(stranded.lacks), f"ResourceQuota {stranded.quota}"
    if stranded.cause == Cause.QUOTA:
        names = " and ".join(stranded.lacks)
        return f"{quota} wants every container to state {names}" if stranded.unstated else f"{quota} is out of {names}"
    if stranded.cause == Cause.KUBELET_REFUSAL:
        return f"the kubelet refuses it for lack of {lack}"
    if stranded.cause == Cause.STALLED_SURGE:
        return f"the rollout is stalled for lack of {lack}, while the old pod still runs"
    return f"the daemon is missing for lack of {lack}"


def describe_absence(daemon_set: str, node_count: int, nodes: tuple[str, ...]) -> str:
    return f"{daemon_set} has no pod on {some(nodes) or count(node_count, 'node')}"


def _remedy_for_room(stranded: Stranded, fleet: Fleet, now: float) -> str:
    pod, report = stranded.pod, fleet.report_of(stranded.nodes[0])
    by_hand = _MOVE + (", or raise the kubelet's maxPods" if SLOTS in stranded.lacks else "")
    by_hand += ", or roll out with maxSurge: 0" if stranded.cause == Cause.STALLED_SURGE else ""
    if pod is None or pod.finished or report is None or not set(stranded.lacks) <= set(RESOURCES):
        return by_hand
    if any(each.pod_uid == pod.uid for each in report.status.awaited):
        return f"the node's daemons have been asked to make way from their reserve; if that is too little, {by_hand}"
    # The other waiting pods have no say in this, and there may be thousands.
    if is_worth_replacing(pod, replace(fleet, unscheduled={pod.uid: pod}), now):
        return f"a running coordinator replaces it with a smaller pod within seconds; if it stays, {by_hand}"
    return f"{by_hand}; the node's daemons make way only with a coordinator, and if no Pending pod could take the room"


def _remedy_for_quota(stranded: Stranded, fleet: Fleet) -> str:
    if stranded.unstated:
        return "state that in the template, or give the namespace a LimitRange with defaults"
    by_hand = "raise the quota, or free some of it"
    if SLOTS not in stranded.lacks and isinstance(fleet.policy(stranded.workload), Policy):
        return f"a running coordinator cuts a pod that replaces another to the quota; otherwise {by_hand}"
    return by_hand
