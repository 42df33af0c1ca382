"""Need and reserve apart, as the node's page and `explain` show them. No decision reads this."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agent.model.namespace import LimitRule
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import MEMORY, Amounts, describe_quantity, round_up
from agent.model.reason import Alert, Kind, Reason, Trait, reasons
from agent.model.report import DaemonReport, NodeReserve
from agent.model.size import Size, Sizes
from agent.model.wire import to_wire
from agent.model.wording import memory_and_cpu
from agent.sizing.fit import Frame, Slot, bound
from agent.sizing.recommend import LIMIT_OVER_PEAK

_NOT_SHRINKING = reasons(Trait.UNGOVERNED, Kind.WITHHELD, Alert.LEFT_PAUSED, Alert.POLICY_UNUSABLE) | {
    Reason.PINNED,
    Reason.DRY_RUN,
    Reason.NOT_RUNNING,
}


class Split(Struct, frozen=True):
    """One container's recommended requests, which are its need plus its reserve."""

    need: Amounts
    reserve: Amounts
    freeable: Amounts
    """`reservePercent: 0` would free this much. It leaves out what the pod does not have, or a floor holds anyway."""


def without_reserve(entry: DaemonReport) -> Sizes:
    """Returns the recommended sizes less the reserve. A limit that only follows its request falls with it."""
    sizes = dict(entry.recommended)
    for name, size in entry.recommended.items():
        for resource, request in size.requests.items():
            need, limit = max(request - entry.reserve.get(name, {}).get(resource, 0), 0), size.limits.get(resource)
            sizes[name] = sizes[name].replacing(resource, need, need if limit == request else limit)
    return sizes


def split_requests(
    entry: DaemonReport, pod: Pod, policy: Policy | None, rules: Iterable[LimitRule]
) -> dict[str, Split]:
    """Returns each container's split. `pod` may also be the template's, since only its class and priority count."""
    needs = {name: size.requests for name, size in without_reserve(entry).items()}
    frame = None
    if policy and policy.mode != UpdateMode.OFF and entry.reason not in _NOT_SHRINKING:
        frame = Frame(
            pod=pod, policy=policy, template=entry.template, current=entry.requested, budget={}, rules=tuple(rules)
        )
    return {
        name: Split(need, entry.reserve.get(name, {}), _freeable(entry, name, need, frame) if frame else {})
        for name, need in needs.items()
    }


def _freeable(entry: DaemonReport, name: str, need: Amounts, frame: Frame) -> Amounts:
    if name not in entry.requested:
        return {}
    recommended, is_guaranteed = entry.recommended[name], frame.pod.qos(entry.template) == QoS.GUARANTEED
    frame_at_zero = replace(frame, policy=frame.policy.changed({name: {"reserve_percent": 0}}))
    freeable: Amounts = {}
    for resource in (each for each in need if each in entry.reserve.get(name, {})):
        slot = Slot(name, resource)
        # A Guaranteed pod requests its limit, which stays above its peak. The report has no peak, so need stands in.
        limit = round_up(need[resource] * LIMIT_OVER_PEAK, frame.step(slot))
        at_zero = bound(frame_at_zero, slot, Size(need, {resource: limit}), is_guaranteed)[0].amount
        as_it_is = bound(frame, slot, recommended, is_guaranteed)[0].amount
        if (freed := min(as_it_is, entry.requested[name].requests.get(resource, 0)) - at_zero) > 0:
            freeable[resource] = freed
    return freeable


def reserve_status(reserve: NodeReserve | None) -> dict[str, Any] | None:
    """Returns a node's reserve as `/status` and `explain` print it."""
    return None if reserve is None else to_wire(reserve) | {"fallsShort": reserve.falls_short}


def describe_freeable(freeable: Amounts) -> str:
    return f"reservePercent: 0 would free {memory_and_cpu(freeable) or 'nothing'}"


def describe_cover(kept: Amounts, largest_return: Amounts) -> str:
    has, needs = (describe_quantity(MEMORY, each.get(MEMORY, 0)) for each in (kept, largest_return))
    return f"{has}, against {needs} for its largest daemon's return"


def describe_node_reserve(reserve: NodeReserve) -> str:
    verdict = "it falls short" if reserve.falls_short else "that is enough"
    if not reserve.applications_use_memory:
        verdict = "applications have not been seen to use their memory, so it need not cover that"
    return f"{describe_cover(reserve.kept, reserve.largest_return)}; {verdict}"
