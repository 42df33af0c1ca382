"""The most that a daemon can request on a bought node, if the pods that it was bought for are to fit."""

from agent.fleet.autoscaler.purchase import Purchase, purchase_of
from agent.fleet.birth.stages.request_bounds import within_policy
from agent.fleet.samples import Requests, pool_of, requests_in
from agent.fleet.state import Fleet
from agent.model.node import Node
from agent.model.pod import Workload
from agent.model.policy import Autoscaler, Policy
from agent.model.quantity import STEP, Amounts, excess, round_down, total
from agent.model.size import Sizes
from agent.sizing.autoscaler.reference import held_requests


def affordable(workload: Workload, template: Sizes, policy: Policy, node: Node, fleet: Fleet) -> Requests:
    """What the autoscaler set aside, and a share of the plan's slack, so that a low sample is not passed on.

    Every daemon makes up the same part of its gap to the reference, and so the slack is spent once.
    """
    autoscaler = policy.fleet.autoscaler
    purchase = purchase_of(node, fleet.claims.values() if autoscaler == Autoscaler.KARPENTER else ())
    pool = pool_of(node, autoscaler)
    lows = _lowest(workload, template, pool, purchase, fleet)
    own = _gaps(within_policy(held_requests(policy, template), policy), lows)
    if not any(purchase.slack.values()) or not any(total(own.values()).values()):
        return lows

    gaps, slack = total(own.values()), purchase.slack
    for other, daemon_set in fleet.daemon_sets_for(node):
        if other == workload:
            continue
        sizes, theirs = daemon_set.template, fleet.policy_on(other, node)
        seen = _lowest(other, sizes, pool, purchase, fleet)
        if isinstance(theirs, Policy) and theirs.mode.resizes:
            gaps = total([gaps, *_gaps(within_policy(held_requests(theirs, sizes), theirs), seen).values()])
        else:
            # It starts at its template's size, whatever was set aside.
            slack = excess(slack, total(_gaps(requests_in(sizes), seen).values()))
    return lows | {name: total([lows[name], _part(gap, slack, gaps)]) for name, gap in own.items()}


def _lowest(workload: Workload, template: Sizes, pool: str, purchase: Purchase, fleet: Fleet) -> Requests:
    return fleet.known_samples([workload]).lowest(workload, pool, purchase.since, purchase.until, template)


def _gaps(goals: Requests, lows: Requests) -> Requests:
    return {name: excess(goal, lows[name]) for name, goal in goals.items()}


def _part(gap: Amounts, slack: Amounts, gaps: Amounts) -> Amounts:
    return {r: own if slack[r] >= gaps[r] else round_down(own * slack[r] // gaps[r], STEP[r]) for r, own in gap.items()}
