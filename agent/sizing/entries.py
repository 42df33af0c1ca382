"""Each daemon's entry in the NodeReport, with its share of the room for births."""

from msgspec.structs import asdict, replace

from agent.model.decision import Decision, Hold
from agent.model.node import INSTANCE_TYPE_LABEL, Node
from agent.model.pod import Pod, Workload
from agent.model.quantity import MEMORY, MI, RESOURCES, STEP, Amounts, excess, fits, round_up, total
from agent.model.reason import Reason
from agent.model.report import DaemonReport, NodeFacts
from agent.model.size import Size, Sizes, increases, is_near
from agent.sizing.decide.resizer import Plan
from agent.sizing.own_pods import wanted_by
from agent.sizing.recommend import for_a_burst, learned_start_limits
from agent.sizing.room import NodeRoom
from agent.sizing.situation import Situation, tight_on_node
from agent.sizing.state.pod_state import AwaitingGrant
from agent.sizing.state.record import DaemonRecord, was_sized

MESSAGE_CHARACTERS = 1000
BIRTH_DRIFT = 0.1


def entry_of(workload: Workload, situation: Situation, plan: Plan, decision: Decision) -> DaemonReport:
    pod, record, template, policy = situation.pod, situation.record, situation.template, situation.policy
    has_run = any(container.running for container in pod.sized_containers)
    held, free = pod.reserved(), excess(situation.room.free, {})
    # The newer pod's entry has the DaemonSet's counts.
    counted = DaemonRecord() if situation.outgoing else record
    sized_at_birth = workload.is_daemon_set and not situation.dry_run and plan.birth != template
    sized = was_sized(pod, record) and not situation.dry_run
    return DaemonReport(
        namespace=pod.namespace,
        daemon_set=workload.name,
        pod=pod.name,
        pod_uid=pod.uid,
        revision=pod.revision,
        created_at=pod.created_at,
        template=template,
        used={
            name: {r: round_up(a.seen, STEP[r]) for r, a in each.items() if a.seen}
            for name, each in plan.advice.items()
        },
        need=_own_need(situation),
        usual={
            name: {MEMORY: round_up(history.usual.median, MI)}
            for name, history in record.containers.items()
            if history.usual.seconds and history.memory.observed_seconds >= situation.settings.warmup
        },
        reserve={
            name: kept
            for name, each in plan.advice.items()
            if (kept := {r: a.reserve for r, a in each.items() if a.reserve})
        },
        burst={
            each.name: part
            for each in pod.sized_containers
            if each.name in plan.advice
            and (part := for_a_burst(situation, each, plan.advice[each.name][MEMORY])) != Size()
        },
        incident={
            name: {MEMORY: round_up(history.memory.incident.peak, MI)}
            for name, history in record.containers.items()
            if history.memory.incident
        },
        spikes={name: history.memory.spikes for name, history in record.containers.items() if history.memory.spikes},
        pods_seen=round(record.pods_seen),
        group=situation.node.labels.get(policy.group_label if policy else INSTANCE_TYPE_LABEL, ""),
        recommended=plan.recommended,
        requested=pod.spec_sizes,
        applied=pod.sizes_in_force if has_run else record.report.applied if record.report else {},
        birth=_steady(plan.birth, pod, record.report, decision) if sized_at_birth else {},
        start=learned_start_limits(situation),
        held=held,
        template_fits=bool(wanted_by(pod)) or fits(pod.requests(template), total([held, free])),
        sized=sized,
        once_sized=sized or bool(record.report and (record.report.once_sized or record.report.sized)),
        birth_rewritten=record.birth_rewritten,
        fixed_cpu=record.fixed_cpu,
        tight=tight_on_node(record, situation.now),
        reason=str(decision.reason),
        message=decision.message[:MESSAGE_CHARACTERS],
        request=decision.request if isinstance(decision, Hold) and not situation.dry_run else None,
        rescues=counted.rescues,
        kills=sum(history.kill_count for history in counted.containers.values()),
        failed_after_shrink_at=record.failed_after_shrink_at and float(round(record.failed_after_shrink_at)),
    )


def as_reported(record: DaemonRecord, outgoing: bool) -> DaemonReport | None:
    """Adds the journal, which also moves when no step is taken. In a surge, the newer pod's entry has it."""
    if (entry := record.report) is None or outgoing:
        return entry
    return replace(entry, **asdict(record.journal))


def node_facts(node: Node, running_pods: int, room: NodeRoom) -> NodeFacts:
    return NodeFacts(
        allocatable=node.allocatable,
        max_pods=node.max_pods,
        running_pods=running_pods,
        kubelet_version="{}.{}".format(*node.kubelet_version),
        instance_type=node.labels.get(INSTANCE_TYPE_LABEL, ""),
        free={resource: _coarse(room.free[resource], STEP[resource]) for resource in RESOURCES},
        reserve=room.reserve,
    )


def with_room_for_a_start(record: DaemonRecord, requests: Amounts, room: NodeRoom) -> DaemonReport | None:
    """Takes room for a successor's start from what is free once every daemon has its steady size."""
    if (entry := record.report) is None or not requests:
        return entry
    return replace(entry, spare=total([entry.spare, room.take(excess(requests, total([entry.held, entry.spare])))]))


def with_room_for_a_surge(record: DaemonRecord, room: NodeRoom) -> DaemonReport | None:
    """What is still free goes to pods that might be born beside their predecessors, as `maxSurge` has them."""
    entry = record.report
    if entry is None or not increases(entry.template, entry.birth):
        return entry
    return replace(entry, spare=total([entry.spare, room.take(excess(record.birth_requests, entry.spare))]))


def with_room_kept(record: DaemonRecord, pod: Pod | None, room: NodeRoom) -> DaemonReport | None:
    """Keeps room for the successor of a pod that is gone or going."""
    entry = record.report
    if entry and entry.reason != Reason.NOT_RUNNING:
        entry = replace(entry, reason=str(Reason.NOT_RUNNING), message="the pod is stopping, or gone")
    if entry is None or not (entry.birth or entry.spare):
        return entry
    held = pod.reserved() if pod and not pod.finished else {}
    growth = excess(record.birth_requests, held)
    share = room.take(growth)
    if share != growth and not record.state.within(AwaitingGrant):
        return replace(entry, held=total([held, share]), spare={})
    kept = total([growth, room.take(excess(entry.spare, growth))])  # The rest is for a start or a surge.
    return replace(entry, spare={resource: min(amount, kept[resource]) for resource, amount in entry.spare.items()})


def _own_need(situation: Situation) -> dict[str, Amounts]:
    """Free of any rule, so that the fleet's model never learns from itself, and of what may be an incident."""
    need: dict[str, Amounts] = {}
    for name, history in situation.record.containers.items():
        for resource in RESOURCES:
            warm = history.demand(resource).observed_seconds >= situation.settings.warmup
            if warm and (estimate := history.demand(resource).ordinary(situation.now, situation.is_tight(resource))):
                need.setdefault(name, {})[resource] = round_up(max(estimate.target, 1), STEP[resource])
    return need


def _steady(birth: Sizes, pod: Pod, last: DaemonReport | None, decision: Decision) -> Sizes:
    """A size that waits for the next pod follows usage, but the report need not follow its every small step."""
    if last is None or last.pod_uid != pod.uid or birth.keys() != last.birth.keys() or birth == pod.spec_sizes:
        return birth
    if not isinstance(decision, Hold) or decision.request:
        return birth
    return last.birth if is_near(last.birth, birth, BIRTH_DRIFT) else birth


def _coarse(amount: int, step: int) -> int:
    """Down to a power of two, so that most pods come and go without a write."""
    return step << (amount // step).bit_length() - 1 if amount >= step else 0
