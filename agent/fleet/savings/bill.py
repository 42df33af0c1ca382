"""How much of the room a node autoscaler acts on, and the one change that would release more."""

from collections.abc import Sequence

from agent.fleet.savings.commit import Commit, to_commit
from agent.fleet.savings.document import Bill, DaemonSetPart, OwnCost, Pair, Prices
from agent.fleet.savings.findings import is_acting, planned_sizes
from agent.fleet.savings.money import less, per_month, summed, worth
from agent.fleet.savings.suggestion import Suggestion
from agent.fleet.savings.tally import DaemonSetTally, PodTraits, Sums
from agent.model.pod import QoS
from agent.model.policy import Autoscaler, Policy
from agent.model.quantity import RESOURCES
from agent.model.size import Sizes
from agent.model.wording import count

COMMIT = "Commit the suggested template"
GIVE_POLICY = "Let a policy resize it"
RUN_AUTOSCALER = "Run a node autoscaler, or remove nodes yourself"
NOTHING, UNKNOWN = summed([]), Pair.of({})


def bill_of(
    tally: DaemonSetTally,
    applied: Pair,
    recommended: Pair,
    suggestion: Suggestion | None,
    policy: Policy | None,
    autoscaler: Autoscaler | None,
    prices: Prices | None,
) -> Bill:
    """Karpenter plans with the template or the learned reference, and Cluster Autoscaler with pods as they are."""
    if autoscaler == Autoscaler.NONE:
        return _bill(autoscaler, NOTHING, RUN_AUTOSCALER, recommended, prices)
    committed = room_with(tally, as_exported(tally, suggestion, policy).sizes) if suggestion else None
    if autoscaler == Autoscaler.CLUSTER_AUTOSCALER:
        acts_on = applied
        if not is_acting(policy) and not _is_kept_whole(tally):
            return _bill(autoscaler, acts_on, GIVE_POLICY, less(recommended, applied), prices)
    else:
        acts_on = room_with(tally, planned_sizes(tally, policy)) if autoscaler else UNKNOWN
        # A learned reference goes on standing in for the template.
        if policy and is_acting(policy) and policy.learned_reference and policy.fleet.reference:
            committed = None
    releases = NOTHING if committed is None or committed == NOTHING else less(committed, acts_on)
    return _bill(autoscaler, acts_on, COMMIT, releases, prices)


def fleet_bill(
    parts: Sequence[DaemonSetPart], autoscaler: Autoscaler | None, cost: OwnCost, prices: Prices | None
) -> Bill:
    """An autoscaler plans with daemonfit's own requests too."""
    bills = [part.bill for part in parts if part.bill]
    if autoscaler == Autoscaler.NONE:
        whole = less(summed(part.net for part in parts), cost.requests)
        return _bill(autoscaler, NOTHING, RUN_AUTOSCALER, whole, prices)
    acts_on = less(summed(bill.acts_on for bill in bills), cost.requests) if autoscaler else UNKNOWN
    choices = []
    for change, words in (COMMIT, "Commit the suggested template of"), (GIVE_POLICY, "Let a policy resize"):
        releases = [bill.releases for bill in bills if bill.change == change]
        choices.append((f"{words} {count(len(releases), 'DaemonSet')}", summed(releases)))
    return _bill(autoscaler, acts_on, *max(choices, key=lambda choice: worth(choice[1], prices)), prices)


def as_exported(tally: DaemonSetTally, suggestion: Suggestion, policy: Policy | None) -> Commit:
    """So that the report asks for no change that `export` would not print."""
    return to_commit(PodTraits(pod=tally.traits.pod_with(tally.template)), suggestion, policy, ())


def room_with(tally: DaemonSetTally, sizes: Sizes) -> Pair:
    """That would be freed if every pod had these sizes in place of the template's."""
    before, after = (tally.traits.pod_with(tally.template | each).requests() for each in ({}, sizes))
    return Pair.of({r: round((before[r] - after[r]) * _pods(tally)) for r in RESOURCES})


def _is_kept_whole(tally: DaemonSetTally) -> bool:
    """A default policy does not shrink it."""
    return tally.traits.critical or tally.traits.pod_with(tally.template).qos() == QoS.GUARANTEED


def _pods(tally: DaemonSetTally) -> float:
    return Sums.over(tally.by_instance_type.values()).mean_pods


def _bill(autoscaler: Autoscaler | None, acts_on: Pair, change: str, releases: Pair, prices: Prices | None) -> Bill:
    gains = worth(releases, prices) > 0
    return Bill(
        autoscaler=autoscaler and str(autoscaler),
        acts_on=acts_on,
        acts_on_per_month=per_month(acts_on, prices),
        change=change if gains else None,
        releases=releases if gains else NOTHING,
        releases_per_month=per_month(releases if gains else NOTHING, prices),
    )
