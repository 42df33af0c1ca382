"""What a person should do about one DaemonSet."""

import math
from collections.abc import Iterator

from agent.fleet.savings.document import Figures, Kind, ReportFinding
from agent.fleet.savings.suggestion import COVERED_SHARE, NEGLIGIBLE, Suggestion, suggest
from agent.fleet.savings.tally import DaemonSetTally
from agent.model.pod import WHOLE_POD, QoS
from agent.model.policy import Autoscaler, Policy, applying
from agent.model.quantity import RESOURCES, Resource, describe_quantity, total
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.decide.autoscaler import reference_requests

TEMPLATE_OFF_SHARE = 0.1
PLAN_OFF_SHARE = 0.25
CROWDING_SHARE = 0.25
LEARNED_REFERENCE = "spec.referenceSize: Learned"


def findings(
    tally: DaemonSetTally,
    figures: Figures,
    suggestion: Suggestion | None,
    policy: Policy | None,
    autoscaler: Autoscaler | None,
) -> Iterator[ReportFinding]:
    yield from (ReportFinding(kind=Kind.CAVEAT, message=caveat) for caveat in tally.caveats)
    if _is_left_alone(tally):
        message = (
            "The template sets spec.resources, and such pods are left alone. Give its containers resources instead."
        )
        yield ReportFinding(kind=Kind.OBSTACLE, message=message)
        return
    if suggestion:
        yield from _about_template(tally, suggestion)
        # Cluster Autoscaler plans with pods as they are resized.
        if autoscaler and not (autoscaler == Autoscaler.CLUSTER_AUTOSCALER and is_acting(policy)):
            yield from _about_autoscaler(tally, suggestion, policy, autoscaler)
    yield from _obstacles(tally, figures, policy)


def misleads_an_autoscaler(tally: DaemonSetTally) -> bool:
    suggestion = None if _is_left_alone(tally) else suggest(tally)
    return suggestion is not None and bool(_misplanned(tally, tally.template, suggestion.sizes))


def is_acting(policy: Policy | None) -> bool:
    return isinstance(applying(policy, None), Policy)


def planned_sizes(tally: DaemonSetTally, policy: Policy | None) -> Sizes:
    """What the pod that an autoscaler samples is held at."""
    if policy is None or not is_acting(policy):
        return tally.template
    return {name: Size(requests) for name, requests in reference_requests(policy, tally.template).items()}


def _is_left_alone(tally: DaemonSetTally) -> bool:
    return tally.traits.pod.pod_level is not None and WHOLE_POD not in tally.template


def _about_template(tally: DaemonSetTally, suggestion: Suggestion) -> Iterator[ReportFinding]:
    template = tally.template
    if suggestion.static:
        message = "One static size would do: its nodes need nearly the same. Keep a policy only if the need changes."
        yield ReportFinding(kind=Kind.STATIC_SIZE, message=message)
    if worthwhile := _worthwhile(list(changes(template, suggestion.sizes))):
        covered = "every node" if suggestion.static else f"{COVERED_SHARE:.0%} of nodes"
        message = f"Commit to the template, to cover {covered}: {', '.join(map(str, worthwhile))}."
        pod = tally.traits.pod_with(suggestion.sizes)
        if tally.traits.pod_with(template).qos() == QoS.GUARANTEED != pod.qos():
            message += " That makes the pods Burstable."
        running = total(size.requests for size in suggestion.sizes.values())
        for resource, request in pod.requests().items():
            if request > running[resource]:
                message += (
                    f" Init containers keep the pod's {resource} request at {describe_quantity(resource, request)}."
                )
            share = request / min(tally.points[resource][0], default=math.inf)
            if share > CROWDING_SHARE:
                message += f" Without a policy, that takes {share:.0%} of the smallest node's {resource}."
        yield ReportFinding(kind=Kind.TEMPLATE, message=message)


def _worthwhile(moves: list[Change]) -> list[Change]:
    """Also a limit's small rise, where the new request would otherwise be above it."""
    large = [move for move in moves if _is_off(move.resource, move.before, move.after, TEMPLATE_OFF_SHARE)]
    requests = {(move.container, move.resource): move.after for move in large if move.kind == "request"}
    return [move for move in moves if move in large or requests.get((move.container, move.resource), 0) > move.before]


def _about_autoscaler(
    tally: DaemonSetTally, suggestion: Suggestion, policy: Policy | None, autoscaler: Autoscaler
) -> Iterator[ReportFinding]:
    planned = planned_sizes(tally, policy)
    # What the coordinator has learned is what the policy line would give.
    learned = policy.fleet.reference if policy else {}
    needed = {name: Size(size.requests | learned.get(name, {})) for name, size in suggestion.sizes.items()}
    if not (errors := _misplanned(tally, planned, needed)):
        return
    message = f"{autoscaler} plans new nodes with {' and '.join(errors)}."
    if policy is None or not policy.learned_reference:
        where = policy.source if policy else "a SizingPolicy"
        message += f" Correct the template, or put this in {where}:"
        yield ReportFinding(kind=Kind.AUTOSCALER, message=message, policy_line=LEARNED_REFERENCE)
    else:
        until = "a size is learned" if is_acting(policy) else f"{policy.source} acts"
        yield ReportFinding(kind=Kind.AUTOSCALER, message=f"{message} The template stands in until {until}.")


def _misplanned(tally: DaemonSetTally, planned: Sizes, needed: Sizes) -> list[str]:
    plan, need = tally.traits.pod_with(planned).requests(), tally.traits.pod_with(needed).requests()
    return [
        f"{describe_quantity(r, plan[r])} of {r} where {describe_quantity(r, need[r])} is needed "
        f"({'too much' if plan[r] > need[r] else 'too little'})"
        for r in RESOURCES
        if _is_off(r, plan[r], need[r], PLAN_OFF_SHARE)
    ]


def _obstacles(tally: DaemonSetTally, figures: Figures, policy: Policy | None) -> Iterator[ReportFinding]:
    """Why a default policy would not reach the recommended sizes."""
    if not tally.template:
        return
    qos, shrinks = tally.traits.pod_with(tally.template).qos(), any(figures.would_free[r] for r in RESOURCES)
    settings = [policy.for_container(name) for name in tally.template] if policy else []
    if qos == QoS.BEST_EFFORT and not all(figures.applied[r] for r in RESOURCES):
        if not (policy and policy.allow_qos_change and policy.mode.evicts):
            message = "BestEffort pods get requests only at their next rollout, or with an updateMode that evicts and:"
            yield ReportFinding(
                kind=Kind.OBSTACLE, message=message, policy_line="spec.updatePolicy.allowQoSChange: true"
            )
    elif qos == QoS.GUARANTEED and shrinks and not any(each.allow_limits_below_template for each in settings):
        line = "spec.resourcePolicy.containerPolicies[].allowLimitsBelowTemplate: true"
        message = "Guaranteed pods free nothing without this, and a floor for CPU; `daemonfit doctor` prints both:"
        yield ReportFinding(kind=Kind.OBSTACLE, message=message, policy_line=line)
    if tally.traits.critical and shrinks and not any(each.min_allowed for each in settings):
        line = "spec.resourcePolicy.containerPolicies[].minAllowed"
        message = "System-critical pods free nothing without a lower bound of your choice:"
        yield ReportFinding(kind=Kind.OBSTACLE, message=message, policy_line=line)


def _is_off(resource: Resource, actual: int, wanted: int, share: float) -> bool:
    return abs(actual - wanted) >= (max(share * wanted, NEGLIGIBLE[resource]) if actual else 1)
