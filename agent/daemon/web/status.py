"""The document behind `/status`, with what happens next to each daemon's pod."""

from typing import Any

from agent.daemon.sampling.daemon import Daemon
from agent.model.decision import Hold
from agent.model.node import Host, Node
from agent.model.pod import Container, Pod
from agent.model.quantity import DAY, Amounts, Resource, format_quantity
from agent.model.reason import Reason
from agent.model.report import NodeReserve
from agent.model.settings import Settings
from agent.model.wire import format_time, to_wire
from agent.sizing.recommend import Advice
from agent.sizing.split import Split, reserve_status
from agent.sizing.state.pod_state import AwaitingKernel
from agent.sizing.state.record import Attempt, DaemonRecord

STATUS_FORMAT = 1


def node_status(
    node: Node, host: Host, free: Amounts, reserve: NodeReserve | None, running_pods: int
) -> dict[str, Any]:
    return {
        "name": node.name,
        "allocatable": to_wire(node.allocatable),
        "free": to_wire({resource: max(amount, 0) for resource, amount in free.items()}),
        "reserve": reserve_status(reserve),
        "maxPods": node.max_pods,
        "runningPods": running_pods,
        "labels": node.labels,
        "conditions": sorted(node.conditions),
        "draining": node.draining,
        "kubeletVersion": "{}.{}".format(*node.kubelet_version),
        "host": {
            "cpuCount": host.cpu_count,
            "cpuBusyShare": host.cpu_busy_share,
            "memoryTotalBytes": host.memory_total_bytes,
            "memoryAvailableBytes": host.memory_available_bytes,
        },
    }


def daemon_status(daemon: Daemon, pod: Pod, splits: dict[str, Split], settings: Settings, now: float) -> dict[str, Any]:
    what, at = outlook(daemon, settings, now)
    decision, policy, entry = daemon.decision, daemon.policy, daemon.record.report
    return {
        "namespace": pod.namespace,
        "daemonSet": daemon.workload.name,
        "pod": pod.name,
        "qosClass": pod.qos(),
        "critical": pod.critical,
        "policy": policy and {"name": policy.name, "updateMode": policy.mode},
        "decision": decision
        and {
            "action": type(decision).__name__,
            "reason": decision.reason,
            "kind": decision.reason.kind,
            "message": decision.message,
        },
        "state": daemon.record.state.name,
        "next": {"what": what, "at": at and format_time(at)},
        "templateFits": entry and entry.template_fits,
        "notes": daemon.notes,
        "containers": [_container_status(daemon, each, splits.get(each.name)) for each in pod.sized_containers],
    }


def outlook(daemon: Daemon, settings: Settings, now: float) -> tuple[str, float | None]:
    """Returns what happens next to the pod, and when. The time is None for what waits on usage or on a person."""
    record, decision = daemon.record, daemon.decision
    if decision is None:
        return "the first decision follows once the pod's template is known", None
    if not isinstance(decision, Hold):
        return "the change is being made", now
    reason = decision.reason
    if retries := _retry_times(record, reason, now):
        return "the change is tried again", min(retries)
    if reason == Reason.WARMING_UP:
        watched = min(
            (s for history in record.containers.values() for s in history.evidence_seconds.values()), default=0
        )
        return "the warm-up ends, and the size follows usage", now + max(settings.warmup - watched, 0)
    if reason == Reason.COOLDOWN and record.resize:
        return "the cooldown ends, and the change is made", record.resize.time + settings.cooldown
    if reason in (Reason.RESIZING, Reason.DEFERRED) and (waiting := record.state.within(AwaitingKernel)):
        return "the resize is given up if it has not finished", waiting.since + settings.resize_timeout
    if reason == Reason.EVICTED_RECENTLY and record.disrupted_at is not None:
        return "the pod may be evicted again", record.disrupted_at + DAY
    if decision.request:
        return "the pod restarts at the new size as soon as the coordinator grants that", None
    order = daemon.directive.pin or daemon.directive.pause
    if reason in (Reason.PAUSED, Reason.PINNED) and order and order.until:
        return f"the {'pin' if daemon.directive.pin else 'pause'} ends", order.until
    if reason == Reason.RIGHT_SIZED:
        return "nothing, until usage leaves the band around the request", None
    return "nothing, until the reason given no longer holds; it is checked with every sample", None


def _retry_times(record: DaemonRecord, reason: Reason, now: float) -> list[float]:
    """Returns the ends of the backoffs that a hold with this reason waits for."""
    waiting = {attempt: backoff for attempt, backoff in record.backoffs.items() if backoff.until > now}
    if reason == Reason.NOT_RESTORED:  # A restore has this one reason for whatever its resizes run into.
        return [backoff.until for attempt, backoff in waiting.items() if attempt != Attempt.EVICTION]
    return [backoff.until for backoff in waiting.values() if backoff.reason == reason]


def _container_status(daemon: Daemon, container: Container, split: Split | None) -> dict[str, Any]:
    name, plan = container.name, daemon.plan
    advice = plan.advice.get(name, {}) if plan else {}
    return {
        "name": name,
        "template": to_wire((daemon.record.template or {}).get(name)),
        "recommended": to_wire(plan and plan.recommended.get(name)),
        **(to_wire(split) or dict.fromkeys(Split.__struct_fields__)),
        "requested": to_wire(container.spec),
        "applied": to_wire(container.applied),
        "birth": to_wire(plan and plan.birth.get(name)),
        "usage": _usage(daemon, name),
        "startPeaks": to_wire(daemon.record.containers[name].runs.start_peaks),
        "oomKills": daemon.record.containers[name].kill_count,
        "evidence": {resource: _evidence(daemon, name, resource, one) for resource, one in advice.items()},
    }


def _usage(daemon: Daemon, name: str) -> dict[str, Any] | None:
    probe = daemon.probes.get(name)
    if probe is None or probe.latest is None or probe.reading is None:
        return None
    sample, memory, history = probe.latest, probe.latest.memory, daemon.record.containers[name]
    return {
        "time": format_time(sample.time),
        "cpuMillicores": sample.cpu_millicores,
        "cpuSeconds": probe.reading.cpu_seconds,
        "throttledShare": sample.throttled_share,
        "cpuWaitShare": sample.cpu_wait_share,
        "waitedForCpuAt": history.waits.waited_at and format_time(history.waits.waited_at),
        "memoryHighBytes": probe.reading.memory_high,
        "throttledAtMemoryHigh": sample.throttled_at_bytes is not None,
        "memoryStallShare": sample.memory_stall_share,
        "refaultedBytes": sample.refaulted_bytes,
        "memoryBytes": memory
        and {
            "need": history.need_bytes,
            "workingSet": memory.working_set,
            "total": memory.usage,
            "anonymous": memory.anonymous,
            "shared": memory.shared,
            "leftover": probe.leftover_bytes,
            "swapped": memory.swapped,
            "kernel": memory.kernel,
            "reclaimableSlab": memory.reclaimable_slab,
            "activeFile": memory.active_file,
            "inactiveFile": memory.inactive_file,
        },
    }


def _evidence(daemon: Daemon, name: str, resource: Resource, advice: Advice) -> dict[str, Any]:
    def quantity(amount: int | None) -> str | None:
        return None if amount is None else format_quantity(resource, amount)

    caps = [
        cap for cap in (daemon.plan.caps if daemon.plan else ()) if (cap.container, cap.resource) == (name, resource)
    ]
    return {
        "observedSeconds": advice.observed_seconds,
        "seen": quantity(advice.seen),
        "peak": quantity(advice.peak),
        "rule": advice.rule,
        "limitRule": advice.limit_rule,
        "withheld": advice.withheld,
        "caps": [
            {"on": cap.kind, "wanted": quantity(cap.wanted), "allowed": quantity(cap.allowed), "reason": cap.reason}
            for cap in caps
        ],
    }
