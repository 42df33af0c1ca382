"""Each daemon's entry in the NodeReport, with its share of the room for births."""

from collections.abc import Iterable

from msgspec.structs import replace

from agent.daemon.daemon_state import Daemon
from agent.model.decision import Decision, Hold
from agent.model.node import INSTANCE_TYPE_LABEL, Node
from agent.model.pod import Pod
from agent.model.quantity import RESOURCES, STEP, Amounts, excess, round_up, total
from agent.model.reason import Reason
from agent.model.report import DaemonReport, NodeFacts
from agent.model.size import Sizes, changes
from agent.sizing.constraints.room import Ledger
from agent.sizing.decide import Plan
from agent.sizing.situation import Situation

MESSAGE_CHARACTERS = 1000
BIRTH_DRIFT = 0.1


def entry_for(daemon: Daemon, situation: Situation, plan: Plan, decision: Decision, dry_run: bool) -> DaemonReport:
    pod, record, template, policy = situation.pod, situation.record, situation.template, situation.policy
    has_run = any(container.running for container in pod.sized_containers)
    held, needs, free = pod.reserved(), pod.requests(template), situation.room.free
    sized_at_birth = daemon.workload.is_daemon_set and not dry_run and plan.birth != template
    return DaemonReport(
        namespace=pod.namespace,
        daemon_set=daemon.workload.name,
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
        pods_seen=round(record.pods_seen),
        group=situation.node.labels.get(policy.group_label if policy else INSTANCE_TYPE_LABEL, ""),
        recommended=plan.recommended,
        requested=pod.spec_sizes,
        applied=pod.sizes_in_force if has_run else record.report.applied if record.report else {},
        birth=_steady(plan.birth, pod, record.report, decision) if sized_at_birth else {},
        held=held,
        template_fits=all(needs[resource] <= held[resource] + max(free[resource], 0) for resource in RESOURCES),
        reason=str(decision.reason),
        message=decision.message[:MESSAGE_CHARACTERS],
        request=decision.request if isinstance(decision, Hold) and not dry_run else None,
        rescues=record.rescues,
        kills=sum(history.kill_count for history in record.containers.values()),
        failed_after_shrink_at=record.failed_after_shrink_at and float(round(record.failed_after_shrink_at)),
    )


def node_facts(node: Node, running_pods: int, unclaimed: Amounts) -> NodeFacts:
    return NodeFacts(
        allocatable=node.allocatable,
        max_pods=node.max_pods,
        running_pods=running_pods,
        kubelet_version="{}.{}".format(*node.kubelet_version),
        instance_type=node.labels.get(INSTANCE_TYPE_LABEL, ""),
        free={resource: _coarse(unclaimed[resource], STEP[resource]) for resource in RESOURCES},
    )


def share_out_rest(daemons: Iterable[Daemon], ledger: Ledger) -> None:
    """What is still free goes to pods that might be born beside their predecessors, as `maxSurge` has them."""
    for daemon in daemons:
        entry, record = daemon.record.report, daemon.record
        if entry and any(change.after > change.before for change in changes(entry.template, entry.birth)):
            more = ledger.take(excess(record.birth_requests, entry.spare))
            record.report = replace(entry, spare=total([entry.spare, more]))


def keep_room(daemon: Daemon, ledger: Ledger) -> None:
    """For the successor of a pod that is gone or going."""
    record = daemon.record
    if record.report and record.report.reason != Reason.NOT_RUNNING:
        record.report = replace(record.report, reason=str(Reason.NOT_RUNNING), message="the pod is stopping, or gone")
    if record.report is None or not record.report.birth:
        return
    held = daemon.pod.reserved() if daemon.pod and not daemon.pod.finished else {}
    claim = excess(record.birth_requests, held)
    share = ledger.take(claim)
    if share != claim and record.request is None:
        record.report = replace(record.report, held=total([held, share]), spare={})


def _own_need(situation: Situation) -> dict[str, Amounts]:
    """Free of any rule, so that the fleet's model never learns from itself."""
    need: dict[str, Amounts] = {}
    for name, history in situation.record.containers.items():
        for resource in RESOURCES:
            demand = history.demand(resource)
            if demand.observed_seconds >= situation.settings.warmup and (estimate := demand.estimate(situation.now)):
                need.setdefault(name, {})[resource] = round_up(max(estimate.target, 1), STEP[resource])
    return need


def _steady(birth: Sizes, pod: Pod, last: DaemonReport | None, decision: Decision) -> Sizes:
    """A size that waits for the next pod follows usage, but the report need not follow its every small step."""
    if last is None or last.pod_uid != pod.uid or birth.keys() != last.birth.keys() or birth == pod.spec_sizes:
        return birth
    if not isinstance(decision, Hold) or decision.request:
        return birth
    near = all(
        abs(change.after - change.before) <= BIRTH_DRIFT * change.before for change in changes(last.birth, birth)
    )
    return last.birth if near else birth


def _coarse(amount: int, step: int) -> int:
    """Down to a power of two, so that most pods come and go without a write."""
    return step << (amount // step).bit_length() - 1 if amount >= step else 0
