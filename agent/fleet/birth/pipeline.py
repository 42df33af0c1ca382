"""The size of a new DaemonSet pod. Whatever gives or predicts one calls this.

applies -> source -> template edits -> caps -> bounds -> room -> admission -> surge -> start -> boost
"""

from functools import partial

from msgspec.structs import replace

from agent.fleet.birth.first_pod import is_new
from agent.fleet.birth.site import Site, with_current_room
from agent.fleet.birth.sources import Newborn, Wish, wish_for
from agent.fleet.birth.stages import (
    Birth,
    Origin,
    Stage,
    after_template_edits,
    beside_old_pod,
    fit_birth,
    with_boost,
    with_start_limits,
    within_the_node,
)
from agent.fleet.birth.succession import (
    LAPSED_POLICY,
    given_away,
    is_owed_a_place,
    is_surging,
    reported_room,
    without_growth,
)
from agent.fleet.state import DRY_RUN, PAUSED, Fleet, find
from agent.model.decision import Hold
from agent.model.namespace import LimitRule
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.quantity import fits, total
from agent.model.reason import Reason
from agent.model.report import DaemonReport, NodeReport
from agent.model.size import Change
from agent.sizing.fit import Fitted, capped
from agent.sizing.start import boosts_for

_NO_AGENT = Hold(Reason.NO_DATA, "the node has no report, and no agent is expected there")
_NO_WISH = Hold(Reason.NO_DATA, "neither the node's report nor a rule has a size for it")
_WITHDRAWN = Hold(Reason.NO_ROOM, "an enlarged pod could not be scheduled on this node")


def birth_of(pod: Pod, fleet: Fleet, now: float, site: Site | None = None) -> Birth | Hold:
    """Sizes a pod that has its template's sizes. A Hold leaves them. Give a `site` where `needs_site` asks for one."""
    newborn = _newborn(pod, fleet, now, site)
    if isinstance(newborn, Hold):
        return newborn
    wish = wish_for(newborn)
    if wish is None:
        return _NO_WISH if newborn.entry or newborn.site else _NO_AGENT
    if not wish.sizes:
        return _WITHDRAWN
    if not newborn.governed:
        wish = replace(wish, template={})  # The whole template counts as an edit, and is followed as far as fits.
    return fulfil(pod, wish, newborn.policy, fleet.rules(pod.namespace))


def _newborn(pod: Pod, fleet: Fleet, now: float, site: Site | None) -> Newborn | Hold:
    """Gathers what the sources go by, or says why this pod is to be left alone."""
    node = fleet.nodes.get(pod.node or "") or (site.node if site else None)
    if pod.workload is None or node is None:
        return Hold(Reason.NOT_RUNNING, "it is not a daemon's pod for a known node")
    report = fleet.report_of(pod.node or "")
    report = report and with_current_room(report, pod, fleet, site)
    entry = find(report.spec.daemons, pod.workload) if report else None
    template_fits = not (report and entry) or _template_fits(pod, report, entry, fleet)

    policy, governed = fleet.policy_on(pod.workload, node), True
    if isinstance(policy, Hold):
        if template_fits or not (entry and is_owed_a_place(pod, entry, policy)):
            return policy
        policy, governed = LAPSED_POLICY, False
        entry = replace(entry, birth=without_growth(entry.applied, pod.spec_sizes, limits=False))

    directive = fleet.directive(pod.workload, node.name)
    pause = directive.pause
    # A pause that keeps rescues passes on the size that the agent holds, or the next pod would be killed again.
    has_a_size = directive.pin is not None or bool(directive.holds_sizes and entry and entry.birth)
    if hold := standing_back(bool(report and report.spec.dry_run), pause is not None and not has_a_size, template_fits):
        return pause.hold if pause and hold.reason == Reason.PAUSED else hold

    if report:
        site = None if entry else Site.reported(node, report)
    elif site and not (site.imagined or fleet.expects_agent(node)):
        site = None
    # Only an agent takes a boost back.
    attended = report is None or (fleet.is_attended(node.name) and not (entry and entry.fixed_cpu))
    return Newborn(
        pod=pod,
        node=node,
        policy=policy,
        governed=governed,
        fleet=fleet,
        now=now,
        report=report,
        entry=entry,
        site=site,
        boosts=boosts_for(pod, policy, node) if attended and not pause else {},
    )


def fulfil(pod: Pod, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...] = ()) -> Birth:
    """Takes a wish through the stages that make it valid for the pod, its namespace and its node."""
    pod = pod.mending(wish.sizes)
    template = pod.spec_sizes
    wished = {name: size.overlaid(wish.sizes.get(name, size)) for name, size in template.items()}
    birth = Birth(template, wish.source).then(wished, Origin(Stage.WISH, wish.source))
    birth = birth.then(after_template_edits(wish.sizes, wish.template, template), Origin(Stage.TEMPLATE_EDIT))
    ceilings = {name: {"max_limit": kept | policy.for_container(name).max_limit} for name, kept in wish.in_use.items()}
    stated, policy = policy, capped(policy.changed(ceilings), wish.caps)
    fitted = fit_birth(pod, birth.sizes, policy, rules, wish.room, wish.quota, wish.limits_are_fitted)
    birth = birth.then(fitted.sizes, partial(_what_held, fitted, wish))
    birth = birth.then(within_the_node(pod, birth.sizes, wish, policy, rules), Origin(Stage.ADMISSION, Reason.NO_ROOM))
    if wish.beside:
        squeezed = beside_old_pod(pod, birth.sizes, wish.beside, policy, rules, wish.quota)
        birth = birth.then(squeezed, Origin(Stage.SURGE))
    birth = birth.then(with_start_limits(pod, birth.sizes, wish, stated, rules), Origin(Stage.START))
    boosted = birth.then(with_boost(pod, birth.sizes, wish, stated, rules), Origin(Stage.BOOST))
    return replace(boosted, unboosted={name: size for name, size in birth.sizes.items() if size != boosted.sizes[name]})


def standing_back(dry_run: bool, paused: bool, template_fits: bool) -> Hold | None:
    """Says why a policy that applies sizes no new pod. A pause must not cost a node its daemon."""
    if dry_run:
        return DRY_RUN
    return PAUSED if paused and template_fits else None


def needs_site(pod: Pod, fleet: Fleet, now: float) -> bool:
    """Says whether the node's pods must be listed, for want of a report or of an agent that keeps it current."""
    node, report = fleet.nodes.get(pod.node or ""), fleet.report_of(pod.node or "")
    if pod.workload is None or pod.node is None or isinstance(fleet.policy_on(pod.workload, node), Hold):
        return False
    if report:
        return not (fleet.is_attended(pod.node) or report.spec.dry_run)
    # An old node without a report has no agent.
    directive = fleet.directive(pod.workload, pod.node)
    paused = directive.pause is not None and directive.pin is None
    return not (paused or fleet.only_dry_runs) and (node is None or is_new(node, now))


def _template_fits(pod: Pod, report: NodeReport, entry: DaemonReport, fleet: Fleet) -> bool:
    """The agent counts on the old pod's room, which a surge does not free, and on the old template."""
    if is_surging(pod, entry, fleet):
        return fits(pod.requests(), total([entry.spare, report.spec.node.free]))
    needs, reported = pod.requests(), pod.requests(entry.template)
    room = total([reported_room(entry), report.spec.node.free])
    raised_too_far = any(needs[r] > max(reported[r], room[r]) for r in given_away(pod, entry))
    return entry.template_fits and not raised_too_far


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
