"""What to do about a resize that has not finished."""

import math

from msgspec import Struct

from agent.model.decision import Hold, Resize
from agent.model.pod import Container, Pod, QoS
from agent.model.quantity import CPU, DAY, MEMORY, MI, RESOURCES, Amounts, Resource, describe_quantity
from agent.model.reason import Reason, Trait, reasons
from agent.model.size import Change, Sizes, changes, describe_changes
from agent.sizing.fit import Frame, Slot, admits, admits_resize, fit
from agent.sizing.progress import (
    Progress,
    applied_sizes,
    raise_missing_in_kernel,
    stale_resource,
    taken_back,
    unapplied_resources,
)
from agent.sizing.situation import Situation
from agent.sizing.state.pod_state import AwaitingKernel
from agent.sizing.state.record import Obstacle

MAX_NUDGES = 3
STALE_WHILE_DOWN_SECONDS = 60
"""A container that dies at once is never seen running, so it cannot be nudged."""
KUBELET_SECONDS = 3
"""By then the kubelet has answered a patch."""
_STALE = {MEMORY: "the pod's cgroup keeps its old memory limit", CPU: "the pod's cgroup keeps its old CPU limit"}
_NUDGE: Amounts = {MEMORY: MI, CPU: 10}
_NAMED_IN_REFUSAL = {"cpu manager": CPU, "memory manager": MEMORY, "swap": MEMORY}


class Setback(Struct, frozen=True):
    """A resize that will not finish."""

    reason: Reason
    message: str
    obstacle: Obstacle | None = None

    @property
    def hold(self) -> Hold:
        return Hold(self.reason, self.message)


def waited(situation: Situation) -> float:
    waiting = situation.record.state.within(AwaitingKernel)
    return situation.now - waiting.since if waiting else 0


def nudges(situation: Situation) -> int:
    waiting = situation.record.state.within(AwaitingKernel)
    return waiting.nudges if waiting else 0


def find_setback(situation: Situation, progress: Progress) -> Setback | None:
    if progress == Progress.DONE:
        return None
    pod, timeout, sent = situation.pod, situation.settings.resize_timeout, situation.record.resize
    condition = pod.resize_pending or pod.resize_in_progress
    said = f" ({condition.message})" if condition and condition.message else ""
    since_patch = situation.now - sent.time if sent else math.inf

    # On 1.33 a condition does not name its patch, so it may be about the request that a rescue has just undone.
    after_rescue = sent and sent.reason in reasons(Trait.RESCUE) and since_patch < KUBELET_SECONDS
    may_be_outdated = after_rescue and condition and condition.observed_generation is None
    if progress == Progress.INFEASIBLE:
        return None if may_be_outdated else _infeasible(situation, said)
    if progress == Progress.DEFERRED and is_own_resize(situation) and not may_be_outdated:
        message = f"the kubelet has no room for the resize{said}"
        return _blocking(situation, Reason.DEFERRED, message, _refused_despite_room(situation))
    if progress == Progress.ERROR and any(c.kind == "limit" and c.after < c.before for c in _unapplied(pod)):
        return Setback(Reason.LIMIT_CUT_FAILED, f"the lower limit did not apply{said}")
    if progress == Progress.POD_CGROUP_STALE:
        patience = timeout if pod.ready else min(timeout, STALE_WHILE_DOWN_SECONDS)
        given_up = nudges(situation) >= MAX_NUDGES or waited(situation) >= patience
        stale = stale_resource(pod, situation.kernel) or MEMORY
        return _blocking(situation, Reason.POD_CGROUP_STALE, _STALE[stale], (stale,)) if given_up else None
    if min(waited(situation), since_patch) < timeout:
        return None
    if progress == Progress.DEFERRED:
        message = f"the kubelet found no room in {timeout:.0f} s{said}"
        return _blocking(situation, Reason.DEFERRED, message, _refused_despite_room(situation))
    if raise_missing_in_kernel(pod, situation.kernel):
        message = f"a higher limit has not reached the kernel in {timeout:.0f} s{said}"
        return _blocking(situation, Reason.STUCK, message, unapplied_resources(pod) or RESOURCES)
    return Setback(Reason.UNVERIFIED, f"status and kernel do not confirm the size after {timeout:.0f} s{said}")


def is_own_resize(situation: Situation) -> bool:
    """Says whether the pod's spec is the last one that daemonfit sent."""
    sent = situation.record.resize
    return sent is not None and sent.after == situation.pod.spec_sizes


def _infeasible(situation: Situation, said: str) -> Setback:
    pod, known = situation.pod, situation.record.obstacle
    too_large = any(amount > situation.node.allocatable[r] for r, amount in pod.requests().items())
    if too_large or "enough capacity" in said:
        message = f"the node can never hold that size{said}"
        return _blocking(
            situation, Reason.NODE_CAPACITY, message, () if too_large else _refused_despite_room(situation)
        )
    # A static CPU manager may still let memory move, and so a rescue.
    unapplied = unapplied_resources(pod) or RESOURCES
    named = {resource for word, resource in _NAMED_IN_REFUSAL.items() if word in said.lower()}
    refused = named.intersection(unapplied) or set(unapplied)
    if known and known.reason == Reason.INFEASIBLE:
        refused.update(known.resources)
    message = f"the kubelet cannot resize this pod in place{said}"
    return _blocking(situation, Reason.INFEASIBLE, message, tuple(r for r in RESOURCES if r in refused))


def _refused_despite_room(situation: Situation) -> tuple[Resource, ...]:
    """Returns nothing if the node's pods explain the refusal.

    Otherwise the kubelet knows better, and asking again is futile.
    """
    growing = {c.resource for c in _unapplied(situation.pod) if c.kind == "request" and c.after > c.before}
    explained = any(situation.room.free[resource] < 0 for resource in growing)
    return () if explained else tuple(resource for resource in RESOURCES if resource in growing)


def _blocking(situation: Situation, reason: Reason, message: str, resources: tuple[Resource, ...]) -> Setback:
    of_requests = any(change.kind == "request" for change in _unapplied(situation.pod))
    return Setback(reason, message, Obstacle(reason, message, resources, situation.now, of_requests))


def _unapplied(pod: Pod) -> list[Change]:
    return list(changes(applied_sizes(pod), pod.spec_sizes))


def standing_obstacle(situation: Situation, progress: Progress, setback: Setback | None) -> Obstacle | None:
    """Infeasible holds for the pod's life; a lack of room or a stuck kubelet is forgotten after a day."""
    if setback and setback.obstacle:
        return setback.obstacle
    obstacle = situation.record.obstacle
    if obstacle is None or obstacle.reason == Reason.INFEASIBLE:
        return obstacle
    if obstacle.reason == Reason.POD_CGROUP_STALE:
        return None if progress == Progress.DONE else obstacle
    return obstacle if situation.now - obstacle.time < DAY else None


def take_back(situation: Situation, setback: Setback) -> Resize | None:
    """A request that waits blocks scheduling and every later resize, so none is left standing."""
    pod = situation.pod
    sizes = taken_back(pod, situation.node)
    if setback.reason in reasons(Trait.LEFT_IN_PLACE) or sizes == pod.spec_sizes:
        return None
    if not admits_resize(situation.rules, pod, sizes):
        return None
    message = f"{setback.message}; taking back {describe_changes(sizes, pod.spec_sizes)}"
    return Resize(setback.reason, message, sizes, takes_back=True)


def nudge(situation: Situation, frame: Frame) -> Resize | Hold:
    """The kubelet rewrites a pod's cgroup only for a change of that resource to a running container."""
    pod, resource = situation.pod, stale_resource(situation.pod, situation.kernel) or MEMORY
    stale, step = _STALE[resource], _NUDGE[resource]
    for container in pod.sized_containers:
        name, old = container.name, container.spec.limits[resource]
        for limit in (old + step, old - step) if container.running and Slot(name, resource) not in frame.pinned else ():
            sizes = _with_limit(pod, container, resource, limit)
            if fit(sizes, frame).sizes[name].limits[resource] == limit and _is_valid(situation, sizes, frame):
                return Resize(
                    Reason.POD_CGROUP_STALE, f"{stale}; nudging it by {describe_quantity(resource, step)}", sizes
                )
    retreat = _back_to_the_quota(situation, frame) if resource == CPU else None
    return retreat or Hold(Reason.POD_CGROUP_STALE, f"{stale}; it can be repaired once the container runs")


def _back_to_the_quota(situation: Situation, frame: Frame) -> Resize | None:
    """On cgroup v1 a container cannot start with more than its pod has, so it would never run to be nudged."""
    pod, enforced = situation.pod, situation.kernel.pod[CPU] if situation.kernel else 0
    for container in pod.sized_containers:
        sizes = _with_limit(pod, container, CPU, container.spec.limits[CPU] - (pod.cgroup_limits[CPU] - enforced))
        may_move = CPU in frame.policy.for_container(container.name).controlled
        if not container.running and may_move and _is_valid(situation, sizes, frame):
            message = f"{_STALE[CPU]}; taking back {describe_changes(sizes, pod.spec_sizes)} until the container runs"
            return Resize(Reason.POD_CGROUP_STALE, message, sizes, takes_back=True)
    return None


def _with_limit(pod: Pod, container: Container, resource: Resource, limit: int) -> Sizes:
    follows = pod.qos() == QoS.GUARANTEED or container.spec.requests.get(resource, 0) > limit
    return pod.spec_sizes | {container.name: container.spec.replacing(resource, limit if follows else None, limit)}


def _is_valid(situation: Situation, sizes: Sizes, frame: Frame) -> bool:
    pod = situation.pod
    positive = all(change.after > 0 for change in changes(pod.spec_sizes, sizes))
    return positive and pod.qos(sizes) == pod.qos() and admits(frame.rules, pod, sizes)
