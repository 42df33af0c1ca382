"""The size of a new DaemonSet pod. Whatever gives or predicts one calls this.

applies -> source -> template edits -> caps -> bounds -> room -> admission -> start -> boost
"""

import math
from functools import partial

from msgspec.structs import replace

from agent.fleet.birth.admission import Admission, admitted, after_failure, every_size, quota_for, sure_room
from agent.fleet.birth.first_pod import is_new
from agent.fleet.birth.site import Site
from agent.fleet.birth.sources import Newborn, Source, Wish, wish_for, with_what_was_learned
from agent.fleet.birth.stages import (
    Birth,
    Origin,
    Stage,
    after_template_edits,
    fit_birth,
    with_boost,
    with_start_limits,
)
from agent.fleet.birth.succession import last_failure, vacated_for
from agent.fleet.state import DRY_RUN, Fleet, find
from agent.model.control import NO_DIRECTIVE
from agent.model.decision import Hold
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, Amounts, fits, total
from agent.model.reason import Reason
from agent.model.report import DaemonReport, NodeReport
from agent.model.size import Change, Size, Sizes
from agent.sizing.decide.orders import HANDS_OFF_POLICY
from agent.sizing.fit import Fitted, capped
from agent.sizing.start import boosts_for

_NO_AGENT = Hold(Reason.NO_DATA, "the node has no report, and no agent is expected there")
_NO_WISH = Hold(Reason.NO_DATA, "neither the node's report nor a rule has a size for it")
_WITHDRAWN = Hold(Reason.NO_ROOM, "an enlarged pod could not be scheduled on this node")


def birth_of(pod: Pod, fleet: Fleet, now: float, site: Site | None = None) -> Birth | Hold:
    """Sizes a pod that has its template's sizes. A Hold leaves them. Give a `site` where `needs_site` asks for one."""
    node = fleet.nodes.get(pod.node or "") or (site.node if site else None)
    if pod.workload is None or node is None:
        return Hold(Reason.NOT_RUNNING, "it is not a daemon's pod for a known node")
    report, policy = fleet.report_of(node.name), fleet.policy_on(pod.workload, node)
    entry = find(report.spec.daemons, pod.workload) if report else None
    failure, quota, admission = last_failure(pod, fleet, now), quota_for(pod, fleet.quota(pod), fleet, site), None
    if report and entry and _is_owed_a_place(entry, report, policy):
        room = sure_room(pod, entry, report, node, fleet, site, now)
        room = after_failure(room, failure) if failure else room
        admission = Admission(room, entry.applied, quota_for(pod, fleet.sure_quota(pod), fleet, site))

    wish: Wish | Hold
    if isinstance(policy, Hold):
        wish = policy
    elif entry is None and failure and failure.enlarged:
        wish = _WITHDRAWN
    else:
        known = Newborn(pod=pod, node=node, policy=policy, fleet=fleet, now=now, report=report, entry=entry)
        wish = _wish(replace(known, quota=quota, admission=admission), site)
    rules = fleet.rules(pod.namespace)
    if not isinstance(wish, Hold):
        return fulfil(pod, wish, policy if isinstance(policy, Policy) else HANDS_OFF_POLICY, rules)
    if admission is None or admitted(pod, admission, rules) == pod:
        return wish
    as_it_is = Wish(Source.TEMPLATE, pod.spec_sizes, pod.spec_sizes, {}, quota, admission=admission)
    return fulfil(pod, with_what_was_learned(as_it_is, pod, HANDS_OFF_POLICY, entry, node), HANDS_OFF_POLICY, rules)


def _is_owed_a_place(entry: DaemonReport, report: NodeReport, policy: Policy | Hold) -> bool:
    """A daemon that has a policy, or that daemonfit has ever sized, keeps its node."""
    concerned = entry.once_sized or entry.sized or isinstance(policy, Policy)
    return concerned and entry.workload.is_daemon_set and not report.spec.dry_run


def _wish(newborn: Newborn, site: Site | None) -> Wish | Hold:
    """Asks the sources for a size under a policy that applies, or says why none is to be given."""
    pod, node, fleet, report, entry = newborn.pod, newborn.node, newborn.fleet, newborn.report, newborn.entry
    directive = fleet.directive(pod.workload, node.name)
    if report and report.spec.dry_run:
        return DRY_RUN
    # A pause that keeps rescues passes on the size that the agent holds, or the next pod would be killed again.
    if directive.pause and not (directive.pin or (directive.holds_sizes and entry and entry.birth)):
        return directive.pause.hold

    attended = report is None or fleet.is_attended(node.name)
    if entry:
        site = None
    elif report:
        reported = Site.reported(node, report)
        site = reported if attended else reported.confirmed_by(site, report)
    elif site and not (site.imagined or fleet.expects_agent(node)):
        site = None
    # Only an agent takes a boost back.
    may_boost = attended and not (entry and entry.fixed_cpu) and not directive.pause
    boosts = boosts_for(pod, newborn.policy, node) if may_boost else {}
    return wish_for(replace(newborn, site=site, boosts=boosts)) or (_NO_WISH if entry or site else _NO_AGENT)


def fulfil(pod: Pod, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...] = ()) -> Birth:
    """Takes a wish through the stages that make it valid for the pod, its namespace and its node."""
    pod = pod.mending(wish.sizes)
    template = pod.spec_sizes
    wished = {name: size.overlaid(wish.sizes.get(name, size)) for name, size in template.items()}
    birth = Birth(template, wish.source).then(wished, Origin(Stage.WISH, wish.source))
    birth = birth.then(after_template_edits(wish.sizes, wish.template, template), Origin(Stage.TEMPLATE_EDIT))
    ceilings = {name: {"max_limit": kept | policy.for_container(name).max_limit} for name, kept in wish.in_use.items()}
    stated, policy = policy, capped(policy.changed(ceilings), wish.caps)
    room, quota = _room_to_grow(pod, wish)
    fitted = fit_birth(pod, birth.sizes, policy, rules, room, quota, wish.limits_are_fitted)
    birth = birth.then(fitted.sizes, partial(_what_held, fitted, wish))
    unsized: Sizes = {}
    if wish.admission:
        cut = admitted(pod.with_specs(birth.sizes), wish.admission, rules)
        birth = birth.then(cut.spec_sizes, partial(_what_cut, wish.admission))
        unsized = {n: size for n, size in every_size(cut).items() if n not in template and size != every_size(pod)[n]}
        pod = pod.with_specs(unsized)
    birth = birth.then(with_start_limits(pod, birth.sizes, wish, stated, rules), Origin(Stage.START))
    boosted = birth.then(with_boost(pod, birth.sizes, wish, stated, rules), Origin(Stage.BOOST))
    unboosted = {name: size for name, size in birth.sizes.items() if size != boosted.sizes[name]}
    return replace(boosted, unboosted=unboosted, unsized=unsized)


def _room_to_grow(pod: Pod, wish: Wish) -> tuple[Amounts, Size]:
    """A Guaranteed pod's limit falls with its request, so only admission may cut the memory that it ran with."""
    if wish.admission is None or pod.qos() != QoS.GUARANTEED:
        return wish.room, wish.quota
    ran = pod.requests(wish.admission.ran)[MEMORY]
    room, requests = total([wish.room]), dict(wish.quota.requests)
    for bounds in (room, requests):
        if MEMORY in bounds:
            bounds[MEMORY] = max(bounds[MEMORY], ran)
    return room, Size(requests, wish.quota.limits)


def needs_site(pod: Pod, fleet: Fleet, now: float) -> bool:
    """Says whether the node's pods must be listed, because its report cannot vouch for the new pod's room."""
    node, report = fleet.nodes.get(pod.node or ""), fleet.report_of(pod.node or "")
    if pod.workload is None or pod.node is None:
        return False
    policy, directive = fleet.policy_on(pod.workload, node), fleet.directive(pod.workload, pod.node)
    if report and (entry := find(report.spec.daemons, pod.workload)):
        as_planned = isinstance(policy, Policy) and directive == NO_DIRECTIVE and entry.template == pod.spec_sizes
        has_its_room = fits(pod.requests(entry.birth), total([vacated_for(pod, report, fleet), entry.spare]))
        is_unopposed = fleet.queue.is_calm(now) and fleet.quota(pod) == Size() and not last_failure(pod, fleet, now)
        is_sure = as_planned and has_its_room and is_unopposed and fleet.is_attended(pod.node) and not pod.may_preempt
        return _is_owed_a_place(entry, report, policy) and not is_sure
    if isinstance(policy, Hold):
        return False
    if report:
        return not (fleet.is_attended(pod.node) or report.spec.dry_run)
    # An old node without a report has no agent.
    paused = directive.pause is not None and directive.pin is None
    return not (paused or fleet.only_dry_runs) and (node is None or is_new(node, now))


def _what_cut(admission: Admission, change: Change) -> Origin:
    resource, quota = change.resource, admission.quota
    by_limits = change.kind == "limit" and resource in quota.limits
    by_quota = by_limits or quota.requests.get(resource, math.inf) < admission.room[resource]
    return Origin(Stage.ADMISSION, Reason.QUOTA if by_quota else Reason.NO_ROOM)


def _what_held(fitted: Fitted, wish: Wish, change: Change) -> Origin:
    """Caps, bounds and room are met in one fit, because each can move what another has set."""
    cap = next((each for each in fitted.caps if (each.container, each.resource, each.kind) == change[:3]), None)
    if cap is None:
        return Origin(Stage.BOUNDS)
    if cap.reason in (Reason.NO_ROOM, Reason.QUOTA):
        return Origin(Stage.ROOM, cap.reason)
    if cap.reason == Reason.MAX_ALLOWED and cap.allowed == wish.caps.get(cap.container, {}).get(cap.resource):
        return Origin(Stage.CAPS, wish.source)
    return Origin(Stage.BOUNDS, cap.reason)
