"""What follows from one DaemonSet's tally: its findings, its part of the bill, and the step to take next."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from agent.fleet.history.day import PodTraits
from agent.insight.savings.document import (
    NOTHING,
    UNKNOWN,
    Bill,
    DaemonSetPart,
    Figures,
    Kind,
    NextStep,
    OwnCost,
    Pair,
    Prices,
    ReportFinding,
    less,
    per_month,
    summed,
    worth,
)
from agent.insight.savings.tally import COVERED_SHARE, By, DaemonSetTally
from agent.insight.savings.template import NEGLIGIBLE, Commit, Suggestion, requests_its_limit, suggest, to_commit
from agent.model.pod import AUTHORED_ANNOTATION, SYSTEM_CRITICAL_PRIORITY, WHOLE_POD, QoS, Workload
from agent.model.policy import Autoscaler, Policy, applying
from agent.model.quantity import MEMORY, RESOURCES, Resource, describe_quantity, total
from agent.model.size import Change, Size, Sizes, changes
from agent.model.wording import count
from agent.sizing.decide.autoscaler import reference_requests
from agent.sizing.fit import Frame, Slot, bound
from agent.sizing.reserve import with_reserves

TEMPLATE_OFF_SHARE = 0.1
PLAN_OFF_SHARE = 0.25
CROWDING_SHARE = 0.25
LEARNED_REFERENCE = "spec.referenceSize: Learned"
COMMIT = "Commit the suggested template"
GIVE_POLICY = "Let a policy resize it"
RUN_AUTOSCALER = "Run a node autoscaler, or remove nodes yourself"


class Assessment:
    """Judges one DaemonSet. `autoscaler` is None if it is not known whether one runs."""

    def __init__(
        self,
        workload: Workload,
        tally: DaemonSetTally,
        policy: Policy | None,
        autoscaler: Autoscaler | None,
        prices: Prices | None,
    ) -> None:
        self.workload, self.tally, self.policy = workload, tally, policy
        self._autoscaler, self._prices = autoscaler, prices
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
        self.suggestion = suggest(tally, policy)
        # The report asks for no change that `export` would not print.
        self._commit = self.suggestion and to_commit(PodTraits(pod=self._pod), self.suggestion, policy, ())
        self.bill = self._work_out_bill()

    def after_floors(self, figures: Figures) -> Figures:
        """Takes what a floor would hold anyway off the room that `reservePercent: 0` would free."""
        room = {r: round((figures.reserve_would_free[r] or 0) * share) for r, share in self._unheld.items()}
        return replace(figures, reserve_would_free=Pair.of(room))

    def findings(self) -> Iterator[ReportFinding]:
        yield from (ReportFinding(kind=Kind.CAVEAT, message=caveat) for caveat in self.tally.caveats)
        if self._is_left_alone():
            yield _obstacle(
                "The template sets spec.resources, and such pods are left alone. Give its containers resources instead."
            )
            return
        if self.suggestion:
            yield from self._about_template(self.suggestion)
            yield from self._about_autoscaler(self.suggestion)
        yield from self._obstacles()

    def would_mislead_an_autoscaler(self) -> bool:
        if not self.suggestion or self._is_left_alone():
            return False
        return bool(self._misplanned(self.tally.template, self.suggestion.sizes))

    def next_step(self) -> NextStep | None:
        """Chooses the most urgent thing to do about it: harm comes before room."""
        kills, short, misfits = self.figures.kills, self.tally.pods_above_request, self.tally.nodes_without_room
        commit = self._commit if self._commit and self.workload.is_daemon_set else Commit({}, [], {})
        is_off = bool(commit.drift)
        rises = any(move.resource == MEMORY and move.after > move.before for move in commit.drift)
        rooms = {COMMIT: self._room_with(commit.sizes), GIVE_POLICY: less(self.recommended, self.applied)}

        def step(change: str, why: str, incidents: int = 0, net: Pair | None = None) -> NextStep:
            room = net or rooms[change]
            return NextStep(
                daemon_set=str(self.workload),
                message=f"{change}: {why}.",
                how=self._command_to(change),
                incidents=incidents,
                net=room,
                net_per_month=per_month(room, self._prices),
            )

        remedy = COMMIT if rises else None if self._is_resized else GIVE_POLICY
        if kills > 0 and remedy:
            return step(remedy, f"it has had {count(kills, 'OOM kill')}", kills)
        if misfits and is_off and not rises:
            return step(COMMIT, f"today's no longer fits on {count(misfits, 'node')}", misfits)
        choices: list[NextStep] = []
        if short and remedy:
            choices.append(step(remedy, f"memory use is above the request in {count(short, 'pod')}"))
        bill = self.bill
        if bill.change == GIVE_POLICY or (bill.change == COMMIT and is_off):
            choices.append(step(bill.change, "new nodes are planned with more than it needs", net=bill.releases))
        elif is_off and worth(rooms[COMMIT], self._prices) < 0:
            choices.append(step(COMMIT, "it asks for less than its busier nodes need"))
        elif is_off and not self._is_resized:
            choices.append(step(COMMIT, "it asks for more than it needs"))
        return min(choices, key=lambda each: urgency(each, self._prices), default=None)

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
        policy, target = self.policy, f"{self.workload.name} -n {self.workload.namespace}"
        if change == COMMIT:
            return f"daemonfit export {target}"
        if not policy:
            return f"daemonfit doctor --policies {target}"
        # An edit of a generated policy would be undone.
        if policy.generated_by:
            return f"kubectl edit clustersizingpolicy {policy.generated_by}"
        return f"kubectl edit sizingpolicy {policy.name} -n {policy.namespace}"

    def _work_out_bill(self) -> Bill:
        """Works out how much of the room the autoscaler acts on, and the one change that would release more.

        Karpenter plans with the template or the learned reference, and Cluster Autoscaler with pods as they are.
        """
        autoscaler, policy, prices = self._autoscaler, self.policy, self._prices
        if autoscaler == Autoscaler.NONE:
            return _bill(autoscaler, NOTHING, RUN_AUTOSCALER, self.recommended, prices)
        committed = self._room_with(self._commit.sizes) if self._commit else NOTHING
        if autoscaler == Autoscaler.CLUSTER_AUTOSCALER:
            acts_on = self.applied
            default_policy_shrinks = not (
                self._keeps_requests or self._keeps_memory or self._pod.qos() == QoS.GUARANTEED
            )
            if not self._is_resized and default_policy_shrinks:
                return _bill(autoscaler, acts_on, GIVE_POLICY, less(self.recommended, acts_on), prices)
        else:
            acts_on = self._room_with(self._planned_sizes()) if autoscaler else UNKNOWN
            # A learned reference goes on standing in for the template.
            if policy and self._is_resized and policy.learned_reference and policy.fleet.reference:
                committed = NOTHING
        releases = NOTHING if committed == NOTHING else less(committed, acts_on)
        return _bill(autoscaler, acts_on, COMMIT, releases, prices)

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

    def _about_template(self, suggestion: Suggestion) -> Iterator[ReportFinding]:
        if suggestion.static:
            yield ReportFinding(
                kind=Kind.STATIC_SIZE,
                message="One static size would do: its nodes need nearly the same. "
                "Keep a policy only if the need changes.",
            )
        drifted = {move[:3] for move in self._commit.drift} if self._commit else set()
        # A request that `export` would leave, such as one that it has rounded up, is not asked to come down.
        moves = [m for m in changes(self.tally.template, suggestion.sizes) if m.after > m.before or m[:3] in drifted]
        if not (worthwhile := _worthwhile(moves)):
            return
        covered = "every node" if suggestion.static else f"{COVERED_SHARE:.0%} of nodes"
        message = f"Commit to the template, to cover {covered}: {', '.join(map(str, worthwhile))}."
        pod = self.tally.traits.pod_with(suggestion.sizes)
        if self._pod.qos() == QoS.GUARANTEED != pod.qos():
            message += " That makes the pods Burstable."
        running = total(size.requests for size in suggestion.sizes.values())
        for resource, request in pod.requests().items():
            if request > running[resource]:
                kept = describe_quantity(resource, request)
                message += f" Init containers keep the pod's {resource} request at {kept}."
            share = request / min(self.tally.points[resource][0], default=math.inf)
            if share > CROWDING_SHARE:
                message += f" Without a policy, that takes {share:.0%} of the smallest node's {resource}."
        if any(move.after < move.before for move in worthwhile):
            how = "Use `daemonfit export`" if self.workload.is_daemon_set else f"Keep today's in {AUTHORED_ANNOTATION}"
            message += f" {how}: a request that is only typed in would shrink again."
        yield ReportFinding(kind=Kind.TEMPLATE, message=message)

    def _about_autoscaler(self, suggestion: Suggestion) -> Iterator[ReportFinding]:
        autoscaler, policy = self._autoscaler, self.policy
        plans_with_resized_pods = autoscaler == Autoscaler.CLUSTER_AUTOSCALER and self._is_resized
        if not autoscaler or autoscaler == Autoscaler.NONE or plans_with_resized_pods:
            return
        # What the coordinator has learned is what the policy line would give.
        learned = with_reserves(policy.fleet.reference, policy, self.tally.template, {}) if policy else {}
        needed = {name: Size(size.requests | learned.get(name, {})) for name, size in suggestion.sizes.items()}
        if not (errors := self._misplanned(self._planned_sizes(), needed)):
            return
        message = f"{autoscaler} plans new nodes with {' and '.join(errors)}."
        if policy is None or not policy.learned_reference:
            where = policy.source if policy else "a SizingPolicy"
            message += f" Correct the template with `daemonfit export`, or put this in {where}:"
            yield ReportFinding(kind=Kind.AUTOSCALER, message=message, policy_line=LEARNED_REFERENCE)
        else:
            until = "a size is learned" if self._is_resized else f"{policy.source} acts"
            yield ReportFinding(kind=Kind.AUTOSCALER, message=f"{message} The template stands in until {until}.")

    def _misplanned(self, planned: Sizes, needed: Sizes) -> list[str]:
        plan, need = (self.tally.traits.pod_with(sizes).requests() for sizes in (planned, needed))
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
        qos, shrinks = self._pod.qos(), any(figures.would_free[r] for r in RESOURCES)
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
        elif self._keeps_memory and figures.would_free[MEMORY]:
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
    return _bill(autoscaler, acts_on, *max(choices, key=lambda choice: worth(choice[1], prices)), prices)


def urgency(step: NextStep, prices: Prices | None) -> tuple[int, float]:
    """Sorts harm first, then by the room that is wasted or lacking."""
    return -step.incidents, -abs(worth(step.net, prices))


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


def _obstacle(message: str, policy_line: str | None = None) -> ReportFinding:
    return ReportFinding(kind=Kind.OBSTACLE, message=message, policy_line=policy_line)


def _worthwhile(moves: list[Change]) -> list[Change]:
    """Keeps the large moves, and a limit's small rise where the new request would otherwise be above it."""
    large = [move for move in moves if _is_off(move.resource, move.before, move.after, TEMPLATE_OFF_SHARE)]
    requests = {(move.container, move.resource): move.after for move in large if move.kind == "request"}
    return [move for move in moves if move in large or requests.get((move.container, move.resource), 0) > move.before]


def _is_off(resource: Resource, actual: int, wanted: int, share: float) -> bool:
    return abs(actual - wanted) >= (max(share * wanted, NEGLIGIBLE[resource]) if actual else 1)
