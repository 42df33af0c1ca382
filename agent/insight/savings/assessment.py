"""What follows from one DaemonSet's tally: its findings, its part of the bill, and the step to take next."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.insight.harm import RESTORES, Harms
from agent.insight.need import NEGLIGIBLE
from agent.insight.savings.advice import HASTY, TemplateAdvice, advise, describe_drift
from agent.insight.savings.classes import classes_of, room_freed
from agent.insight.savings.document import (
    NOTHING,
    UNKNOWN,
    Bill,
    Choice,
    Concern,
    DaemonSetPart,
    Figures,
    Kind,
    NextStep,
    OwnCost,
    Pair,
    Prices,
    ReportFinding,
    Saving,
    less,
    per_month,
    summed,
    worth,
)
from agent.insight.savings.sums import COVERED_SHARE
from agent.insight.savings.tally import By, DaemonSetTally
from agent.insight.savings.template import requests_its_limit
from agent.model.daemon_set import ADD_ON_MANAGER
from agent.model.harm import Harm, describe_harms
from agent.model.namespace import LimitRule
from agent.model.pod import AUTHORED_ANNOTATION, SYSTEM_CRITICAL_PRIORITY, WHOLE_POD, QoS, Workload
from agent.model.policy import Autoscaler, Policy, applying
from agent.model.quantity import MEMORY, RESOURCES, Resource, describe_quantity, total
from agent.model.reason import OBSTACLES, Reason
from agent.model.size import Size, Sizes
from agent.model.wording import as_flag, count
from agent.sizing.decide.autoscaler import reference_requests
from agent.sizing.fit import Frame, Slot, bound

PLAN_OFF_SHARE = 0.25
CROWDING_SHARE = 0.25
SPLIT_GAIN = 1.5
LEARNED_REFERENCE = "spec.referenceSize: Learned"
COMMIT = "Commit the suggested template"
GIVE_POLICY = "Let a policy resize it"
LOOK_INTO = "Look into its sizes"
SPLIT = "Split it by class of node"
RAISE_BOUND = "Raise its policy's maxAllowed"
RUN_AUTOSCALER = "Run a node autoscaler, or remove nodes yourself"
_FLOORS = {Reason.CRITICAL_FLOOR, Reason.QOS_CLASS, Reason.TEMPLATE_LIMIT}
_NOT_BY_POLICY = (OBSTACLES | _FLOORS | {Reason.NOT_SELECTED}) - {Reason.MAX_ALLOWED, Reason.LIMIT_RANGE}
"""A pod with one of these reasons would get from a template what it does not get from its policy."""


class Setting(NamedTuple):
    """What holds for every DaemonSet of a report."""

    autoscaler: Autoscaler | None
    """It is None if it is not known whether one runs."""
    prices: Prices | None
    since: float | None
    harm: Harms | None


class Assessment:
    """Judges one DaemonSet."""

    def __init__(
        self,
        workload: Workload,
        tally: DaemonSetTally,
        policy: Policy | None,
        rules: Sequence[LimitRule],
        setting: Setting,
    ) -> None:
        self.workload, self.tally, self.policy = workload, tally, policy
        self._autoscaler, self._prices, self._since, harm = setting
        self._hurt = (
            next((each for each in harm.daemon_sets if each.daemon_set == str(workload)), None) if harm else None
        )
        self._counts_harm = bool(harm and not harm.uncounted_pods)
        self._reconciler = tally.daemon_set.reconciled_by if tally.daemon_set else ""
        self._is_own = bool(tally.daemon_set and tally.daemon_set.is_agent)
        self._may_shrink = not tally.shrink_failed
        self._pod = tally.traits.pod_with(tally.template)
        self._is_resized = isinstance(applying(policy, None), Policy)
        self._keeps_memory = any(
            requests_its_limit(Slot(name, MEMORY), size, policy) for name, size in tally.template.items()
        )
        would_preempt = self._pod.may_preempt and not (policy and policy.fleet.net)
        self._keeps_requests = tally.traits.critical or would_preempt
        self._unheld = self._reserve_above_floors()
        self.figures = figures = self.after_floors(tally.total())
        self.applied = less(figures.freed, figures.added)
        self.recommended = less(figures.would_free, figures.would_add)
        self.advice: TemplateAdvice | None = None
        self._refusals: list[str] = []
        try:
            self.advice = advise(tally, policy, rules)
        except ValueError as error:
            self._refusals.append(f"No template is suggested: {error}.")
        choices = {choice: room for choice, room in self._choices() if worth(room, self._prices) > 0}
        self.bill = replace(self._work_out_bill(), choices=_priced(choices, self._prices))

    def after_floors(self, figures: Figures) -> Figures:
        """Takes off the room to be freed what a floor would hold anyway. After a failed shrink, no more is promised."""
        if not self._may_shrink:
            room = {r: min(figures.would_free[r] or 0, figures.freed[r] or 0) for r in RESOURCES}
            return replace(figures, would_free=Pair.of(room), reserve_would_free=NOTHING)
        room = {r: round((figures.reserve_would_free[r] or 0) * share) for r, share in self._unheld.items()}
        return replace(figures, reserve_would_free=Pair.of(room))

    def findings(self) -> Iterator[ReportFinding]:
        caveats = *self.tally.caveats, *self._refusals, *(self.advice.caveats if self.advice else ())
        yield from (ReportFinding(kind=Kind.CAVEAT, message=caveat) for caveat in caveats)
        if self._is_left_alone():
            yield _obstacle(
                "The template sets spec.resources, and such pods are left alone. Give its containers resources instead."
            )
            return
        if self.advice:
            yield from self._about_template(self.advice)
            yield from self._about_autoscaler(self.advice.commit.sizes)
        yield from self._obstacles()

    def would_mislead_an_autoscaler(self) -> bool:
        return bool(self.advice and self._misplanned(self.tally.stated.template, self.advice.commit.sizes))

    def next_step(self) -> NextStep | None:
        """Chooses the most urgent thing to do about it."""
        return min(self._steps(), key=lambda each: urgency(each, self._prices), default=None)

    def _steps(self) -> Iterator[NextStep]:
        hurt, short, misfits = self._hurt, self.tally.pods_above_request, self.tally.nodes_without_room
        kills = (hurt.counts.get(Harm.OOM_KILL, 0) if hurt else 0) if self._counts_harm else self.figures.kills
        sizes = self._worth_committing()
        drift = self.advice.commit.drift if self.advice and sizes else []
        rises = any(move.resource == MEMORY and move.after > move.before for move in drift)
        rooms = {COMMIT: self._room_with(sizes), GIVE_POLICY: less(self.recommended, self.applied)}

        def step(concern: Concern, change: str, why: str, incidents: int = 0, net: Pair | None = None) -> NextStep:
            room, is_hasty = (
                net or rooms.get(change, NOTHING),
                change == COMMIT and self.advice and self.advice.is_hasty,
            )
            return NextStep(
                daemon_set=str(self.workload),
                message=f"{change}: {why}{', on less than a day of evidence' if is_hasty else ''}.",
                how=self._command_to(change),
                concern=concern,
                incidents=incidents,
                net=room,
                net_per_month=per_month(room, self._prices),
            )

        may_get_policy = not self._is_resized and self._may_shrink and not self._is_own
        remedy = COMMIT if rises else GIVE_POLICY if may_get_policy else None
        remedy = RAISE_BOUND if Reason.MAX_ALLOWED in self.figures.holds else remedy
        if hurt and hurt.suspected:
            why = f"daemonfit may have caused {describe_harms(hurt.suspected)}"
            yield step(Concern.HARM, LOOK_INTO, why, sum(hurt.suspected.values()))
        elif kills > 0 and remedy:
            yield step(Concern.HARM, remedy, f"it has had {count(kills, 'OOM kill')}", kills)
        if misfits and drift and not rises:
            yield step(Concern.HARM, COMMIT, f"today's no longer fits on {count(misfits, 'node')}", misfits)
        if short and remedy:
            yield step(Concern.RISK, remedy, f"memory use is above the request in {count(short, 'pod')}")
        saves = {change: worth(room, self._prices) for change, room in rooms.items()}
        if split := self._split_that_pays():
            why = "its nodes differ, and one size has to cover the busier ones"
            yield step(Concern.SAVING, SPLIT, why, net=less(split, self.bill.acts_on))
        elif self.bill.change in rooms:
            why = "new nodes are planned with more than it needs"
            yield step(Concern.SAVING, self.bill.change, why, net=self.bill.releases)
        elif drift and saves[COMMIT] > 0:
            yield step(Concern.SAVING, COMMIT, "it asks for more than it needs")
        elif self._reconciler and may_get_policy and self._default_policy_shrinks and saves[GIVE_POLICY] > 0:
            why = f"it asks for more than it needs, and {self._reconciler} would undo an edit of its template"
            yield step(Concern.SAVING, GIVE_POLICY, why)
        if drift and (rises or saves[COMMIT] < 0):
            yield step(
                Concern.RISK if rises else Concern.CPU_SHARE, COMMIT, "it asks for less than its busier nodes need"
            )

    def _split_that_pays(self) -> Pair | None:
        """Several DaemonSets are more to keep up than one, so they have to save clearly more than one size does."""
        rooms = {choice: saving.net for choice, saving in self.bill.choices.items()}
        split = rooms.pop(Choice.SPLIT, NOTHING)
        one_size = max((worth(room, self._prices) for room in rooms.values()), default=0)
        return split if worth(split, self._prices) > SPLIT_GAIN * one_size else None

    def _worth_committing(self) -> Sizes:
        """Returns the advised sizes, unless they are in already, would be undone, or would change nothing."""
        is_editable = self.workload.is_daemon_set and not self._reconciler and not self._is_own
        is_worth_it = self.advice and self.advice.commit.drift and is_editable and not self._policy_suffices()
        return self.advice.commit.sizes if self.advice and is_worth_it else {}

    def _policy_suffices(self) -> bool:
        """Tells whether the pods get what they need from the policy, and no autoscaler goes by the template."""
        plans_with_template = self._autoscaler in (None, Autoscaler.KARPENTER) and not self._has_learned_reference()
        falls_short = self.tally.nodes_without_room or not _NOT_BY_POLICY.isdisjoint(self.figures.holds)
        return self._is_resized and not plans_with_template and not falls_short

    def _has_learned_reference(self) -> bool:
        """A learned reference stands in for the template, whatever that says."""
        return bool(self.policy and self._is_resized and self.policy.learned_reference and self.policy.fleet.reference)

    @property
    def _default_policy_shrinks(self) -> bool:
        return self._may_shrink and not (
            self._keeps_requests or self._keeps_memory or self._pod.qos() == QoS.GUARANTEED
        )

    def _reserve_above_floors(self) -> dict[Resource, float]:
        """Returns the share of the average pod's reserve that the policy would let it give up."""
        template, containers = self.tally.template, self.tally.figures(By.CONTAINER)
        policy = self.policy if self.policy and not self.policy.error else Policy(namespace="", name="", target=None)
        frame = Frame(
            pod=replace(self._pod, priority=SYSTEM_CRITICAL_PRIORITY) if self.tally.traits.critical else self._pod,
            policy=policy.changed({name: {"reserve_percent": 0} for name in template}),
            template=template,
            current=template,
            budget={},
        )

        def allowed(name: str, resource: Resource, request: Pair) -> int:
            wanted = {resource: request[resource] or 0}
            return bound(frame, Slot(name, resource), Size(wanted, wanted), self._pod.qos() == QoS.GUARANTEED)[0].amount

        shares = {}
        for r in RESOURCES:
            keeping = {name: each for name, each in containers.items() if name in template and each.reserve[r]}
            freed = sum(
                allowed(name, r, each.recommended) - allowed(name, r, each.need) for name, each in keeping.items()
            )
            shares[r] = freed / (sum(each.reserve[r] or 0 for each in keeping.values()) or 1)
        return shares

    def _command_to(self, change: str) -> str:
        policy = self.policy
        if change == COMMIT:
            # With another stretch of history, it would print other figures.
            return f"daemonfit export {self.workload}" + (f" --since {as_flag(self._since)}" if self._since else "")
        if change == SPLIT:
            return f"daemonfit split {self.workload} --base YOUR_KUSTOMIZATION --dir {self.workload.name}-split"
        if change == LOOK_INTO:
            return f"daemonfit explain {self.workload}"
        if not policy:
            return f"daemonfit doctor --policies {self.workload}"
        # An edit of a generated policy would be undone.
        if policy.generated_by:
            return f"kubectl edit clustersizingpolicy {policy.generated_by}"
        return f"kubectl edit sizingpolicy {policy.name} -n {policy.namespace}"

    def _work_out_bill(self) -> Bill:
        """Works out how much of the room the autoscaler acts on, and the one change that would release more.

        Karpenter plans with the template or the learned reference, and Cluster Autoscaler with pods as they are.
        """
        autoscaler, prices = self._autoscaler, self._prices
        if autoscaler == Autoscaler.NONE:
            return _bill(autoscaler, NOTHING, RUN_AUTOSCALER, self.recommended, prices)
        committed = self._room_with(sizes) if (sizes := self._worth_committing()) else NOTHING
        if autoscaler == Autoscaler.CLUSTER_AUTOSCALER:
            acts_on = self.applied
            if not self._is_resized and self._default_policy_shrinks and not self._is_own:
                return _bill(autoscaler, acts_on, GIVE_POLICY, less(self.recommended, acts_on), prices)
        else:
            acts_on = self._room_with(self._planned_sizes()) if autoscaler else UNKNOWN
            if self._has_learned_reference():
                committed = NOTHING
        releases = NOTHING if committed == NOTHING else less(committed, acts_on)
        return _bill(autoscaler, acts_on, COMMIT, releases, prices)

    def _choices(self) -> Iterator[tuple[Choice, Pair]]:
        """Yields the room that Karpenter would plan with less, for each way that is open to this DaemonSet."""
        if self._autoscaler != Autoscaler.KARPENTER or not self._may_shrink or self._is_own:
            return
        if self.policy and self.policy.fleet.reference:
            learned = reference_requests(replace(self.policy, learned_reference=True), self.tally.template)
            yield Choice.LEARNED, self._room_with({name: Size(requests) for name, requests in learned.items()})
        if self.advice and self.workload.is_daemon_set and not self._reconciler:
            yield Choice.TEMPLATE, self._room_with(self.advice.commit.sizes)
            pod, by_type = self.tally.stated.pod, dict(self.tally.lasting or {})
            classes = classes_of(by_type, pod, self.policy)
            # A class that has every node is only one size again.
            if all(each.nodes < sum(map(len, by_type.values())) for each in classes):
                yield Choice.SPLIT, Pair.of(room_freed(classes, pod))

    def _room_with(self, sizes: Sizes) -> Pair:
        """Returns the room that would be freed if every pod had these sizes in place of the template's."""
        tally, pods = self.tally, self.tally.basis.total.mean_pods
        before, after = self._pod.requests(), tally.traits.pod_with(tally.template | sizes).requests()
        return Pair.of({r: round((before[r] - after[r]) * pods) for r in RESOURCES})

    def _planned_sizes(self) -> Sizes:
        """Returns the sizes at which the pod that an autoscaler samples is held."""
        if self.policy is None or not self._is_resized:
            return self.tally.template
        return {name: Size(requests) for name, requests in reference_requests(self.policy, self.tally.template).items()}

    def _is_left_alone(self) -> bool:
        return self.tally.traits.pod.pod_level is not None and WHOLE_POD not in self.tally.template

    def _about_template(self, advice: TemplateAdvice) -> Iterator[ReportFinding]:
        if advice.suggestion.static and self._may_shrink:
            yield ReportFinding(
                kind=Kind.STATIC_SIZE,
                message="One static size would do: its nodes need nearly the same. "
                "Keep a policy only if the need changes.",
            )
        sizes, drift = advice.commit.sizes, advice.commit.drift
        if not drift:
            return
        values = f"cover {COVERED_SHARE:.0%} of nodes: {describe_drift(drift)}."
        if self._reconciler == ADD_ON_MANAGER:
            advised = "Its policy is the way to size it" if self._is_resized else "Let a policy size it"
            message = f"{advised}, as {ADD_ON_MANAGER} would undo an edit of its template. These would {values}"
        elif self._policy_suffices():
            message = f"With its policy, the template need not change. Without one, these would {values}"
        else:
            where = "the chart's agent.resources" if self._is_own else self._reconciler
            message = f"Set these by way of {where}, to {values}" if where else f"Commit to the template, to {values}"
        message += f" {HASTY}" if advice.is_hasty else ""
        pod = self.tally.stated.pod_with(sizes)
        if self._pod.qos() == QoS.GUARANTEED != pod.qos():
            message += " That makes the pods Burstable."
        running = total(size.requests for size in sizes.values())
        for resource, request in pod.requests().items():
            if request > running[resource]:
                kept = describe_quantity(resource, request)
                message += f" Init containers keep the pod's {resource} request at {kept}."
            share = request / min(self.tally.points[resource][0], default=math.inf)
            if share > CROWDING_SHARE:
                message += f" Without a policy, that takes {share:.0%} of the smallest node's {resource}."
        if any(move.after < move.before for move in drift) and self._reconciler != ADD_ON_MANAGER:
            is_exported = self.workload.is_daemon_set and not self._reconciler
            how = "Use `daemonfit export`" if is_exported else f"Keep today's in {AUTHORED_ANNOTATION}"
            message += f" {how}: a request that is only typed in would shrink again."
        yield ReportFinding(kind=Kind.TEMPLATE, message=message)

    def _about_autoscaler(self, sizes: Sizes) -> Iterator[ReportFinding]:
        autoscaler, policy = self._autoscaler, self.policy
        plans_with_resized_pods = autoscaler == Autoscaler.CLUSTER_AUTOSCALER and self._is_resized
        if not autoscaler or autoscaler == Autoscaler.NONE or plans_with_resized_pods:
            return
        # What the coordinator has learned is what the policy line would give.
        learned = policy.fleet.reference if policy and self._may_shrink else {}
        needed = {name: Size(size.requests | learned.get(name, {})) for name, size in sizes.items()}
        if not (errors := self._misplanned(self._planned_sizes(), needed)):
            return
        message = f"{autoscaler_name(autoscaler)} plans new nodes with {' and '.join(errors)}."
        if policy is None or not policy.learned_reference:
            where = policy.source if policy else "a SizingPolicy"
            put = "Correct the template with `daemonfit export`, or put" if self._worth_committing() else "Put"
            message += f" {put} this in {where}:"
            yield ReportFinding(kind=Kind.AUTOSCALER, message=message, policy_line=LEARNED_REFERENCE)
        else:
            until = "a size is learned" if self._is_resized else f"{policy.source} acts"
            yield ReportFinding(kind=Kind.AUTOSCALER, message=f"{message} The template stands in until {until}.")

    def _misplanned(self, planned: Sizes, needed: Sizes) -> list[str]:
        plan, need = (self.tally.traits.pod_with(sizes).requests() for sizes in (planned, planned | needed))
        return [
            f"{describe_quantity(r, plan[r])} of {r} where {describe_quantity(r, need[r])} is needed "
            f"({'too much' if plan[r] > need[r] else 'too little'})"
            for r in RESOURCES
            if _is_off(r, plan[r], need[r], PLAN_OFF_SHARE)
        ]

    def _obstacles(self) -> Iterator[ReportFinding]:
        """Says why a default policy would not reach the recommended sizes."""
        tally, policy, figures = self.tally, self.policy, self.figures
        if not tally.template:
            return
        qos, shrinks = self._pod.qos(), self._may_shrink and any(figures.would_free[r] for r in RESOURCES)
        settings = [policy.for_container(name) for name in tally.template] if policy else []
        if qos == QoS.BEST_EFFORT and not all(figures.applied[r] for r in RESOURCES):
            if not (policy and policy.allow_qos_change and policy.mode.evicts):
                yield _obstacle(
                    "BestEffort pods get requests only at their next rollout, or with an updateMode that evicts and:",
                    "spec.updatePolicy.allowQoSChange: true",
                )
        elif qos == QoS.GUARANTEED and shrinks and not any(each.allow_limits_below_template for each in settings):
            yield _obstacle(
                "Guaranteed pods free nothing without this, and a floor for CPU; `daemonfit doctor` prints both:",
                "spec.resourcePolicy.containerPolicies[].allowLimitsBelowTemplate: true",
            )
        elif self._keeps_memory and shrinks and figures.would_free[MEMORY]:
            yield _obstacle(
                "A memory request that equals its limit is not lowered without this:",
                "spec.resourcePolicy.containerPolicies[].allowLimitsBelowTemplate: true",
            )
        if self._keeps_requests and shrinks and not any(each.min_allowed for each in settings):
            pods = "System-critical pods" if tally.traits.critical else "Pods that may preempt, with no admission net,"
            yield _obstacle(
                f"{pods} free nothing without a lower bound of your choice:",
                "spec.resourcePolicy.containerPolicies[].minAllowed",
            )


def step_to_stop(harm: Harms | None) -> NextStep | None:
    """Returns the one step that stops all the harm that daemonfit may be doing."""
    if not harm or not harm.stop:
        return None
    hurt = [each for each in harm.daemon_sets if each.ongoing and each.stop]
    others = f" to it and {count(len(hurt) - 1, 'other')}" if len(hurt) > 1 else ""
    return NextStep(
        daemon_set=hurt[0].daemon_set,
        message=f"Stop the harm{others}: this {RESTORES}.",
        how=harm.stop,
        concern=Concern.ONGOING_HARM,
        incidents=sum(sum(each.suspected.values()) for each in hurt),
        net=NOTHING,
        net_per_month=None,
    )


def fleet_bill(
    parts: Sequence[DaemonSetPart], autoscaler: Autoscaler | None, cost: OwnCost, prices: Prices | None
) -> Bill:
    """Adds up the DaemonSets' bills. An autoscaler plans with daemonfit's own requests too."""
    bills = [part.bill for part in parts]
    if autoscaler == Autoscaler.NONE:
        whole = less(summed(part.net for part in parts), cost.requests)
        return _bill(autoscaler, NOTHING, RUN_AUTOSCALER, whole, prices)
    acts_on = less(summed(bill.acts_on for bill in bills), cost.requests) if autoscaler else UNKNOWN
    choices = []
    for change, words in (COMMIT, "Commit the suggested template of"), (GIVE_POLICY, "Let a policy resize"):
        releases = [bill.releases for bill in bills if bill.change == change]
        choices.append((f"{words} {count(len(releases), 'DaemonSet')}", summed(releases)))
    bill = _bill(autoscaler, acts_on, *max(choices, key=lambda choice: worth(choice[1], prices)), prices)
    offered = {choice: [each.choices[choice].net for each in bills if choice in each.choices] for choice in Choice}
    return replace(bill, choices=_priced({choice: summed(rooms) for choice, rooms in offered.items() if rooms}, prices))


def urgency(step: NextStep, prices: Prices | None) -> tuple[int, int, float]:
    """Sorts by concern, then by the harm done, then by the room that is wasted or lacking."""
    return list(Concern).index(step.concern), -step.incidents, -abs(worth(step.net, prices))


def autoscaler_name(autoscaler: str | None) -> str:
    names: dict[str | None, str] = {Autoscaler.CLUSTER_AUTOSCALER: "Cluster Autoscaler", Autoscaler.NONE: "none"}
    return names.get(autoscaler, str(autoscaler or "unknown"))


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


def _priced(rooms: Mapping[Choice, Pair], prices: Prices | None) -> dict[Choice, Saving]:
    return {c: Saving(net=rooms[c], net_per_month=per_month(rooms[c], prices)) for c in Choice if c in rooms}


def _obstacle(message: str, policy_line: str | None = None) -> ReportFinding:
    return ReportFinding(kind=Kind.OBSTACLE, message=message, policy_line=policy_line)


def _is_off(resource: Resource, actual: int, wanted: int, share: float) -> bool:
    return abs(actual - wanted) >= (max(share * wanted, NEGLIGIBLE[resource]) if actual else 1)
