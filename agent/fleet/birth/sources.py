"""Where a new pod's size comes from. `SOURCES` is the one ordered list, and the first that has a wish decides."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.birth.admission import Admission
from agent.fleet.birth.first_pod import FirstPod, is_bought, with_limits_in
from agent.fleet.birth.site import Site
from agent.fleet.birth.succession import last_failure, reported_room, vacated_for
from agent.fleet.samples import Requests
from agent.fleet.state import Fleet, find
from agent.model.control import Pin
from agent.model.node import Node
from agent.model.pod import Pod, QoS
from agent.model.policy import Autoscaler, Boost, Policy
from agent.model.quantity import MEMORY, RESOURCES, Amounts, total
from agent.model.reason import Reason
from agent.model.report import DaemonReport, Disruption, NodeReport
from agent.model.size import Size, Sizes
from agent.sizing.decide.orders import at_stated
from agent.sizing.fit import DEFAULT_MAX_LIMIT_FACTOR
from agent.sizing.recommend import LIMIT_OVER_PEAK, MIN_REQUEST

QUOTA_LAG_SECONDS = 60
"""How long past a grant's expiry a quota may still count the evicted pod."""


class Source(StrEnum):
    REPORT = "NodeReport"
    GRANT = "Grant"
    RULE = "Rule"
    AUTOSCALER = "Autoscaler"
    BEST_EFFORT = "BestEffort"
    BOOST = "StartupBoost"
    PIN = "Pin"
    TEMPLATE = "Template"
    """Nothing asks for a size, and the template's is cut to what can start."""


class Wish(Struct, frozen=True):
    """The size that a source wants for a new pod, and the room that goes with it."""

    source: Source
    sizes: Sizes
    """They may come from a report, and are not trusted."""
    template: Sizes
    """The template as it was when the wish was made."""
    room: Amounts
    """The most that the whole pod may request if it is enlarged."""
    quota: Size = Size()
    """What ResourceQuotas leave it."""
    caps: Requests = {}
    """The most that each container may request, for this birth alone."""
    admission: Admission | None = None
    """A successor is cut to this, even below its template."""
    start: dict[str, Amounts] = {}
    """The limits that this revision has been seen to start with."""
    in_use: dict[str, Amounts] = {}
    """Limits that the last pod had and needed. Whoever set them, the default ceiling is no lower."""
    limits_are_fitted: bool = False
    """The node has no memory for higher ones, so a request that asks for more yields to its limit."""
    boosts: dict[str, Boost] = {}
    boosts_requests: bool = True
    """False where an autoscaler would take a boosted request for the whole fleet's, or has planned without it."""


class Newborn(Struct, frozen=True, kw_only=True):
    """A pod that is being created, and all that the sources may go by."""

    pod: Pod
    node: Node
    policy: Policy
    fleet: Fleet
    now: float
    report: NodeReport | None = None
    entry: DaemonReport | None = None
    """The agent's entry about the predecessor, if the pod replaces one."""
    site: Site | None = None
    """The node's room, if this is the DaemonSet's first pod there and an agent will look after it."""
    boosts: dict[str, Boost] = {}
    quota: Size = Size()
    admission: Admission | None = None

    @property
    def pin(self) -> Pin | None:
        return self.fleet.directive(self.pod.workload, self.node.name).pin

    @property
    def is_best_effort(self) -> bool:
        return self.pod.qos() == QoS.BEST_EFFORT


def _grant(newborn: Newborn) -> Wish | None:
    """The last pod was evicted for the sake of a size."""
    pod, report, entry = newborn.pod, newborn.report, newborn.entry
    if not (report and entry and (grant := find(report.status.grants, pod.workload))):
        return None
    if grant.action != Disruption.EVICT or grant.completed_at is not None or grant.pod_uid != entry.pod_uid:
        return None
    wish, needs = _replacing(newborn, entry, Source.GRANT, grant.sizes), pod.requests(grant.sizes)
    if grant.used_at is not None:
        # The old pod was evicted, so it does not stay for a surge.
        wish = replace(wish, room=reported_room(entry))
    # The grant was checked against the quota without the old pod, and against the pods that it may displace.
    if newborn.now < grant.expires_at + QUOTA_LAG_SECONDS:
        quota = Size(_raised(wish.quota.requests, needs), _raised(wish.quota.limits, pod.limits(grant.sizes)))
        wish = replace(wish, quota=quota, admission=wish.admission and replace(wish.admission, quota=Size()))
    if not newborn.policy.allow_displacement or last_failure(pod, newborn.fleet, newborn.now):
        return wish
    room = _raised(total([wish.room]), needs)
    return replace(wish, room=room, admission=wish.admission and replace(wish.admission, room=room))


def _autoscaler(newborn: Newborn) -> Wish | None:
    """The node was just bought, and the pods that it was bought for fit only beside daemons of the planned size."""
    if newborn.site is None or not is_bought(newborn.node, newborn.policy, newborn.now):
        return None
    first = _first_pod(newborn, newborn.site)
    return _first(first, Source.AUTOSCALER, first.planned_for())


def _pin(newborn: Newborn) -> Wish | None:
    """A person has stated the size."""
    pod, pin, report, entry = newborn.pod, newborn.pin, newborn.report, newborn.entry
    if pin and newborn.site:
        return _first(_first_pod(newborn, newborn.site), Source.PIN, {})
    # The report keeps no room for a BestEffort pod until its agent asks for a size.
    if not (pin and report and entry) or (newborn.is_best_effort and not entry.birth):
        return None
    wish = _replacing(newborn, entry, Source.PIN, entry.birth)
    if pin.id in report.spec.orders and entry.birth and entry.reason != Reason.NOT_RUNNING:
        return wish  # The agent follows the pin, and has fitted it to the node.
    last = {name: size.overlaid(entry.birth.get(name, size)) for name, size in pod.spec_sizes.items()}
    sizes = at_stated(last, pin.sizes, pod)
    return replace(wish, sizes=with_limits_in(wish.room.get(MEMORY, 0) - pod.requests(sizes)[MEMORY], sizes, last))


def _report(newborn: Newborn) -> Wish | None:
    """The node's agent knows the DaemonSet, and asks for a size."""
    entry = newborn.entry
    return _replacing(newborn, entry, Source.REPORT, entry.birth) if entry and entry.birth else None


def _rule(newborn: Newborn) -> Wish | None:
    """The fleet has learned, or the policy states, how need follows the node."""
    ruled = any(newborn.policy.rule_for(name, resource) for name in newborn.pod.spec_sizes for resource in RESOURCES)
    if not (ruled and newborn.site):
        return None
    first = _first_pod(newborn, newborn.site)
    return _first(first, Source.RULE, {}) if any(first.requests().values()) else None


def _best_effort(newborn: Newborn) -> Wish | None:
    """A pod without requests could never be resized, so it gets the least there is."""
    pod, report, entry = newborn.pod, newborn.report, newborn.entry
    if not newborn.is_best_effort:
        return None
    if not (report and entry):
        return _first(_first_pod(newborn, newborn.site), Source.BEST_EFFORT, {}) if newborn.site else None
    wish = _replacing(newborn, entry, Source.BEST_EFFORT, dict.fromkeys(pod.spec_sizes, Size(MIN_REQUEST)))
    # The free room is not this daemon's alone, so the caps keep it from taking more.
    room, caps = total([wish.room, report.spec.node.free]), dict.fromkeys(pod.spec_sizes, MIN_REQUEST)
    return replace(wish, room=room, caps=caps)


def _boost(newborn: Newborn) -> Wish | None:
    """The pod keeps its template's size, to which the last stage adds the startup boost."""
    if not newborn.boosts:
        return None
    if newborn.entry is None:
        return _first(_first_pod(newborn, newborn.site), Source.BOOST, {}) if newborn.site else None
    template = newborn.pod.spec_sizes
    return replace(_replacing(newborn, newborn.entry, Source.BOOST, template), template=template)


SOURCES = (_grant, _autoscaler, _pin, _report, _rule, _best_effort, _boost)


def wish_for(newborn: Newborn) -> Wish | None:
    """Returns the first source's wish, with what the later stages need to know of the node."""
    if (wish := next(filter(None, (source(newborn) for source in SOURCES)), None)) is None:
        return None
    wish = with_what_was_learned(wish, newborn.pod, newborn.policy, newborn.entry, newborn.node)
    return replace(
        wish,
        room={r: min(amount, wish.admission.room[r]) for r, amount in wish.room.items()}
        if wish.admission
        else wish.room,
        limits_are_fitted=newborn.pin is not None,
        boosts=newborn.boosts,
        boosts_requests=not _autoscaler_reads_requests(newborn),
    )


def _replacing(newborn: Newborn, entry: DaemonReport, source: Source, sizes: Sizes) -> Wish:
    """Wishes for these sizes, in the room that the agent keeps for a replacement."""
    pod, report = newborn.pod, newborn.report
    room = total([vacated_for(pod, report, newborn.fleet) if report else {}, entry.spare])
    return Wish(source, sizes, entry.template, room, newborn.quota, admission=newborn.admission)


def _first_pod(newborn: Newborn, site: Site) -> FirstPod:
    return FirstPod(newborn.pod, newborn.policy, site, newborn.fleet, newborn.now)


def _first(first: FirstPod, source: Source, caps: Requests) -> Wish:
    """Wishes for what is predicted for the node, in a share of its free room."""
    sizes, room = first.sizes_and_room(caps)
    return Wish(source, sizes, first.pod.spec_sizes, room, first.fleet.quota(first.pod), caps)


def _autoscaler_reads_requests(newborn: Newborn) -> bool:
    policy, report = newborn.policy, newborn.report
    sampled = report is not None and find(report.status.sampled, newborn.pod.workload) is not None
    return sampled or policy.fleet.autoscaler == Autoscaler.KARPENTER or is_bought(newborn.node, policy, newborn.now)


def with_what_was_learned(wish: Wish, pod: Pod, policy: Policy, entry: DaemonReport | None, node: Node) -> Wish:
    """Adds the limits that a start needs, as the node or else the fleet has seen them, and those that were in use."""
    start = policy.fleet.starts.limits if policy.fleet.starts.revision == pod.revision else {}
    if entry is None:
        return replace(wish, start=start)
    in_use: dict[str, Amounts] = {}
    for name, size in pod.spec_sizes.items():
        for resource, reported in entry.applied.get(name, Size()).limits.items():
            limit = min(reported, node.allocatable.get(resource, 0))
            # A limit above the default ceiling, as VPA may leave one, is passed on while the use still calls for it.
            ceiling = size.limits.get(resource, limit) * DEFAULT_MAX_LIMIT_FACTOR
            if min(limit, entry.used.get(name, {}).get(resource, limit) * LIMIT_OVER_PEAK) > ceiling:
                in_use.setdefault(name, {})[resource] = limit
    return replace(wish, start=(entry.revision == pod.revision and entry.start) or start, in_use=in_use)


def _raised(bounds: Amounts, to: Amounts) -> Amounts:
    return {resource: max(bound, to[resource]) for resource, bound in bounds.items()}
