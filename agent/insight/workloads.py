"""Whether one DaemonSet's pods can be resized in place, the lines to change if not, and a first policy for it."""

from collections.abc import Iterator
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct

from agent.fleet.state import DisruptionBudget
from agent.insight.findings import (
    Finding,
    Fix,
    FixWriter,
    Level,
    can_use_policy,
    edited,
    entries_of,
    free_name,
    may_get_policy,
    own_entry,
    policy_manifest,
    starter_spec_for,
    together,
)
from agent.insight.snapshot import DAEMONS, SIZERS, Lack, Part, Snapshot, Spec
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Hold
from agent.model.errors import UserError
from agent.model.namespace import rules_in
from agent.model.pod import WHOLE_POD, Container, Pod, QoS, with_defaults
from agent.model.policy import ContainerPolicy, Policy, UpdateMode, applying, governing
from agent.model.quantity import CPU, MEMORY, MI, RESOURCES, Resource, describe_quantity, format_quantity, round_up
from agent.model.reason import Reason
from agent.model.target import refuse_unknown
from agent.model.wording import count, some
from agent.sizing.fit import DEFAULT_MAX_LIMIT_FACTOR

VERDICT_INPUTS = DAEMONS | SIZERS | Part.NODES | Part.LIMIT_RANGES | Part.BUDGETS

WINDOWS, RIVAL_VPA, CONTAINER_NAME = "Windows", "CompetingVPA", "ContainerName"

_NEVER = (WINDOWS, Reason.BEST_EFFORT)
_UNTIL_REMOVED = (RIVAL_VPA, Reason.CONFLICT, Reason.INVALID_POLICY)
_IN_PART = (
    Reason.QOS_CLASS,
    Reason.TEMPLATE_LIMIT,
    Reason.RESTART_REQUIRED,
    Reason.KUBERNETES_VERSION,
    Reason.POD_LEVEL_RESOURCES,
)
_EVEN_IF_ACCEPTED = (Reason.BEST_EFFORT, Reason.RESTART_REQUIRED)


class InPlace(StrEnum):
    YES = "yes"
    PARTLY = "partly"
    NO = "no"


class Verdict(Struct, frozen=True, kw_only=True):
    daemon: DaemonSet
    pod: Pod
    """This is the template's pod as it would be admitted."""
    policy: Policy | None
    in_place: InPlace
    findings: tuple[Finding, ...]
    needs_policy: bool
    generated_spec: dict[str, Any] | None = None
    """This is its policy's spec, if that comes from a ClusterSizingPolicy."""

    def summary(self) -> dict[str, Any]:
        return {
            "namespace": self.daemon.workload.namespace,
            "name": self.daemon.workload.name,
            "pods": self.daemon.desired if self.daemon.has_status else None,
            "qosClass": self.pod.qos(),
            "policy": self.policy and self.policy.name,
            "clusterPolicy": (self.policy and self.policy.generated_by) or None,
            "inPlace": self.in_place,
            "findings": self.findings,
        }


class Starter(NamedTuple):
    """A first policy for a DaemonSet, and what its reader should know before applying it."""

    manifest: dict[str, Any]
    warnings: list[str]


def examine_all(snapshot: Snapshot) -> list[Verdict]:
    examined = snapshot.examined
    refuse_unknown(snapshot.scope.targets, [daemon.workload for daemon in examined])
    return [_examine(daemon, snapshot) for daemon in examined]


def starters(snapshot: Snapshot) -> Iterator[Starter]:
    """Yields a policy for each DaemonSet that needs one, or, if DaemonSets are named, that has none of its own."""
    verdicts = examine_all(snapshot)
    if hidden := snapshot.gaps_in(Part.POLICIES, Lack.FORBIDDEN):
        raise UserError(
            f"you may not list {hidden[0].resource}, so a starter could replace one; try -n, or ask for that"
        )
    taken = {(policy.namespace, policy.name) for policy in snapshot.policies}
    for verdict in verdicts:
        daemon, namespace = verdict.daemon, verdict.daemon.workload.namespace
        lacks_own = bool(verdict.generated_spec) or (verdict.policy is None and can_use_policy(daemon))
        if lacks_own if snapshot.scope.targets else verdict.needs_policy:
            name = free_name(daemon, taken)
            taken.add((namespace, name))
            yield Starter(policy_manifest(namespace, name, _starter_spec(verdict)), _starter_warnings(verdict))


def unmatched_containers(daemon: DaemonSet, policy: Policy, snapshot: Snapshot) -> set[str]:
    """Returns the names in `containerPolicies` that match nothing, so that their bounds hold for nobody."""
    return policy.containers.keys() - {"*"} - _container_names(daemon, snapshot)


def needs_container_names(snapshot: Snapshot) -> bool:
    """A name that no template has may be that of an injected sidecar, which only the reports show."""
    daemons = {daemon.workload: daemon for daemon in snapshot.examined}
    return any(
        each.target in daemons and unmatched_containers(daemons[each.target], each, snapshot)
        for each in snapshot.policies
    )


def _examine(daemon: DaemonSet, snapshot: Snapshot) -> Verdict:
    namespace = daemon.workload.namespace
    pod = with_defaults(daemon.pod, rules_in(namespace, snapshot.limit_ranges))
    policy, second = governing(daemon.workload, snapshot.policies, ())
    settings = policy or Policy(namespace=namespace, name="", target=daemon.workload, mode=UpdateMode.IN_PLACE)
    _, rival = governing(daemon.workload, (), snapshot.vpas, daemon.managed_by)
    writer = FixWriter(daemon, pod, policy, snapshot, rivalled=bool(rival))
    nodes = [site.node for site in snapshot.nodes if daemon.placement.why_not(site) is None]
    old_nodes = tuple(node.name for node in nodes if not node.resizes_in_place)
    findings = (
        *_rivals(writer, second),
        *_unmatched_entries(writer),
        *_shape(writer, settings),
        *_old_kubelets(old_nodes),
        *(finding for container in pod.sized_containers for finding in _container(writer, container, settings)),
        *_budgets(writer, [budget for budget in snapshot.budgets if budget.covers(namespace, daemon.labels)]),
    )
    checks = {each.check for each in findings if each.level != Level.NOTE or each.check in _EVEN_IF_ACCEPTED}
    restarts_always = all(len(container.restarts_on) == len(RESOURCES) for container in pod.sized_containers)
    in_place = InPlace.PARTLY if checks.intersection(_IN_PART) else InPlace.YES
    if checks.intersection(_NEVER + _UNTIL_REMOVED) or restarts_always or 0 < len(nodes) == len(old_nodes):
        in_place = InPlace.NO
    return Verdict(
        daemon=daemon,
        pod=pod,
        policy=policy,
        in_place=in_place,
        findings=findings,
        needs_policy=policy is None and may_get_policy(daemon, snapshot),
        generated_spec=snapshot.spec_of(policy) if policy and policy.generated_by else None,
    )


def _rivals(writer: FixWriter, second: str | None) -> Iterator[Finding]:
    """Yields everything that keeps its policy from acting, where the agent would name only the first."""
    daemon, policy, snapshot = writer.daemon, writer.policy, writer.snapshot
    alone = applying(policy, rival=None)
    invalid = isinstance(alone, Hold) and alone.reason == Reason.INVALID_POLICY
    if isinstance(alone, Hold) and invalid:
        yield Finding(alone.reason, Level.PROBLEM, alone.message)
    if policy and second:
        message = f"both SizingPolicy {policy.name} and {second} target it, so neither acts; remove one"
        yield Finding(Reason.CONFLICT, Level.PROBLEM, message)
    if policy and policy.ignored_fields:
        yield Finding("IgnoredFields", Level.NOTE, f"no effect in its policy: {some(policy.ignored_fields)}")
    if not policy and (left_out := snapshot.left_out.get(str(daemon.workload))):
        yield Finding(
            "LeftOut", Level.NOTE, f"no ClusterSizingPolicy covers it ({left_out.reason}): {left_out.message}"
        )
    for vpa in snapshot.vpas:
        if rival := governing(daemon.workload, (), [vpa], daemon.managed_by)[1]:
            spec, resource = snapshot.spec_of(vpa) or {}, "verticalpodautoscalers.autoscaling.k8s.io"
            where = "in that VPA's spec, with any startupBoost removed"
            yield Finding(
                RIVAL_VPA,
                Level.PROBLEM if invalid or isinstance(alone, Policy) else Level.WARNING,
                f"{rival} sizes it, so daemonfit only recommends; see `daemonfit from-vpa`",
                (writer.in_spec(where, resource, vpa.name, spec, edited(spec, _turn_off)),),
            )


def _turn_off(vpa: Spec) -> None:
    _update(vpa, updateMode=UpdateMode.OFF)
    for each in (vpa, *entries_of(vpa)):
        each.pop("startupBoost", None)


def _update(spec: Spec, **fields: object) -> None:
    spec["updatePolicy"] = (spec.get("updatePolicy") or {}) | fields


def _unmatched_entries(writer: FixWriter) -> Iterator[Finding]:
    daemon, policy, snapshot = writer.daemon, writer.policy, writer.snapshot
    if policy is None or policy.generated_by:
        return
    names = _container_names(daemon, snapshot)
    for name in sorted(unmatched_containers(daemon, policy, snapshot)):
        message = f"containerName {name} matches none of {some(names)}, so that entry has no effect"
        if daemon.workload not in snapshot.container_names:
            message += ", unless a webhook adds that container"
        fixes = _renamed_or_removed(writer, name, names - policy.containers.keys())
        yield Finding(CONTAINER_NAME, Level.WARNING, message, fixes)


def _container_names(daemon: DaemonSet, snapshot: Snapshot) -> set[str]:
    if daemon.pod.pod_level:
        return {WHOLE_POD}
    return {each.name for each in daemon.pod.containers} | snapshot.container_names.get(daemon.workload, set())


def _renamed_or_removed(writer: FixWriter, name: str, without_entry: set[str]) -> tuple[Fix, ...]:
    meant = [WHOLE_POD] if WHOLE_POD in without_entry else get_close_matches(name, without_entry, 1)
    removed = writer.in_policy(lambda spec: entries_of(spec).remove(own_entry(spec, name)), ", without that entry")
    if not meant:
        return tuple(removed)
    purpose = f", if {meant[0]} was meant"
    return (*writer.in_policy(lambda spec: own_entry(spec, name).update(containerName=meant[0]), purpose), *removed)


def _may_disrupt(daemon: DaemonSet, policy: Policy) -> bool:
    """Says whether leave to evict or restart its pods would have any effect."""
    guarded = (daemon.critical and not policy.allow_critical_eviction) or 0 < daemon.desired < policy.min_replicas
    return daemon.workload.is_daemon_set and not guarded


def _shape(writer: FixWriter, policy: Policy) -> Iterator[Finding]:
    daemon, pod = writer.daemon, writer.pod
    if daemon.placement.is_for_windows:
        yield Finding(WINDOWS, Level.WARNING, "Kubernetes cannot resize Windows pods")
    elif pod.pod_level:
        message = (
            "the template sets spec.resources, so its pods are sized as a whole: at birth, and in place only where "
            "the cluster resizes pod-level resources (by default from 1.36)"
        )
        yield Finding(Reason.POD_LEVEL_RESOURCES, Level.WARNING, message)
    elif pod.qos() == QoS.BEST_EFFORT:
        snapshot, workload = writer.snapshot, daemon.workload
        is_cured = workload in snapshot.container_names and workload not in snapshot.without_requests
        if not (writer.is_governed and is_cured):
            yield _best_effort(writer, policy)
    elif pod.qos() == QoS.GUARANTEED:
        yield _guaranteed(writer, policy)
    else:
        yield from _whole_limits(writer, policy)
    if not writer.may_advise_less:
        return
    if daemon.critical:
        yield Finding(Reason.CRITICAL_FLOOR, Level.NOTE, Reason.CRITICAL_FLOOR.explanation)
    elif daemon.priority_class and not policy.fleet.net:
        message = f"if PriorityClass {daemon.priority_class} lets it preempt, it keeps its template's requests"
        remedy = f"unless the admission net covers it; {Reason.CRITICAL_FLOOR.remedy}"
        yield Finding(Reason.CRITICAL_FLOOR, Level.NOTE, f"{message}, {remedy}")


def _best_effort(writer: FixWriter, policy: Policy) -> Finding:
    message, may_evict = "a pod without requests cannot be resized", _may_disrupt(writer.daemon, policy)
    if may_evict and policy.allow_qos_change and policy.mode.evicts:
        return Finding(Reason.BEST_EFFORT, Level.NOTE, f"{message}, so each is evicted once to get them")
    requests = {"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}}
    fixes = [writer.in_container(writer.pod.sized_containers[-1], requests)]
    if writer.daemon.workload.is_daemon_set:
        message += "; with a policy, pods get them from the next rollout on"
        # Such a policy makes a change to the template needless, and an operator would undo even a restart's.
        if writer.is_governed:
            fixes = [] if writer.daemon.reconciled_by else [writer.by_a_rollout("replaces the pods that have none")]
    if may_evict and not writer.rivalled and (policy.mode.evicts or policy.mode.resizes):
        mode = {} if policy.mode.evicts else {"updateMode": UpdateMode.IN_PLACE_OR_RECREATE}
        fixes += writer.in_policy(lambda spec: _update(spec, **mode, allowQoSChange=True), ", to evict each pod once")
    return Finding(Reason.BEST_EFFORT, Level.WARNING, message, tuple(fixes))


def _guaranteed(writer: FixWriter, policy: Policy) -> Finding:
    bounds = {each.name: policy.for_container(each.name) for each in writer.pod.sized_containers}
    sized = {name: each for name, each in bounds.items() if each.controlled and each.controls_limits}
    held = [name for name, each in sized.items() if MEMORY in each.controlled and not each.allow_limits_below_template]
    bottomless = [
        name
        for name, each in sized.items()
        if each.allow_limits_below_template and CPU in each.controlled and CPU not in each.min_allowed
    ]

    def edit(spec: Spec) -> None:
        for name in (*held, *bottomless):
            entry, own, limits = own_entry(spec, name), sized[name], writer.pod.spec_sizes[name].limits
            floors = {CPU: max(limits[CPU], own.min_allowed.get(CPU, 0))}
            if name in held and MEMORY not in own.min_allowed:
                floors[MEMORY] = round_up(limits[MEMORY] / DEFAULT_MAX_LIMIT_FACTOR, MI)
            entry["allowLimitsBelowTemplate"] = True
            entry.setdefault("minAllowed", {}).update({r: _floor(own, r, amount) for r, amount in floors.items()})

    message, fixes = "Guaranteed, so requests and limits move together", []
    if held:
        message += ": it grows, but never goes below its template"
        if "*" in policy.containers and policy.containers["*"].allow_limits_below_template:
            message += f', as the "*" entry does not count for {some(held)}, with an entry of its own'
    if bottomless:
        message += f". Without minAllowed.cpu, the CPU limit of {some(bottomless)} can fall until it is throttled"
    if writer.may_advise_less if held else bottomless:
        shrink = f"let memory shrink{', although the pod is system-critical,' if writer.daemon.critical else ''} and "
        fixes = writer.in_policy(edit, f", to {shrink if held else ''}keep the template's CPU")
    message += ". Under a static CPU or memory manager it changes only by eviction"
    return Finding(Reason.QOS_CLASS, Level.WARNING if held else Level.NOTE, message, tuple(fixes))


def _whole_limits(writer: FixWriter, policy: Policy) -> Iterator[Finding]:
    """A Burstable pod's memory request that equals its limit stays, as a Guaranteed pod's does."""

    def is_held(name: str) -> bool:
        size, own = writer.pod.spec_sizes[name], policy.for_container(name)
        is_whole = 0 < size.limits.get(MEMORY, 0) == size.requests.get(MEMORY)
        has_critical_floor = writer.daemon.critical and MEMORY not in own.min_allowed
        keeps_it = own.reserve_percent > 0 and not own.allow_limits_below_template
        return is_whole and keeps_it and MEMORY in own.controlled and not has_critical_floor

    if not (held := {name: size.limits for name, size in writer.pod.spec_sizes.items() if is_held(name)}):
        return

    def edit(spec: Spec) -> None:
        for name, limits in held.items():
            entry, least = own_entry(spec, name), round_up(limits[MEMORY] / DEFAULT_MAX_LIMIT_FACTOR, MI)
            entry["allowLimitsBelowTemplate"] = True
            entry.setdefault("minAllowed", {}).setdefault(MEMORY, _floor(policy.for_container(name), MEMORY, least))

    message = (
        f"the memory request of {some(held)} equals its limit: it grows, but never goes below its template, "
        "unless the policy has allowLimitsBelowTemplate or reservePercent: 0"
    )
    # That setting would let a CPU limit fall too, and a floor under it would raise the CPU request.
    has_cpu_limit = any(CPU in limits for limits in held.values())
    is_wise = writer.may_advise_less and not has_cpu_limit
    fixes = writer.in_policy(edit, ", to let memory and its limit shrink") if is_wise else []
    yield Finding(Reason.TEMPLATE_LIMIT, Level.WARNING, message, tuple(fixes))


def _floor(bounds: ContainerPolicy, resource: Resource, amount: int) -> str:
    """A floor above a ceiling would be refused."""
    ceilings = (each.get(resource, amount) for each in (bounds.max_allowed, bounds.max_limit))
    return format_quantity(resource, min(amount, *ceilings))


def _old_kubelets(nodes: tuple[str, ...]) -> Iterator[Finding]:
    if nodes:
        message = f"the kubelet is older than 1.33 on {count(len(nodes), 'node')} that it runs on; upgrade those"
        yield Finding(Reason.KUBERNETES_VERSION, Level.WARNING, message, nodes=nodes)


def _container(writer: FixWriter, container: Container, policy: Policy) -> Iterator[Finding]:
    name, has_limit = container.name, MEMORY in container.spec.limits
    needs_restart = has_limit and container.reads_memory_limit and not container.heap_bytes
    may_restart = _may_disrupt(writer.daemon, policy) and policy.mode.resizes
    accepted = may_restart and policy.allow_container_restart
    accept: list[Fix] = []
    if may_restart and not accepted:
        accept = writer.in_policy(lambda spec: _update(spec, allowContainerRestart=True), ", to accept restarts")
    if restarting := [resource for resource in RESOURCES if resource in container.restarts_on]:
        message = f"the resizePolicy of {name} restarts it for {' and '.join(restarting)}"
        if accepted:
            yield Finding(Reason.RESTART_REQUIRED, Level.NOTE, f"{message}, which its policy accepts")
        else:
            # Without that restart, a runtime that reads its limit would never use a higher one.
            without = [] if needs_restart and MEMORY in restarting else _restarting_for(writer, container, set())
            message += ", so that waits for the next pod"
            yield Finding(Reason.RESTART_REQUIRED, Level.WARNING, message, (*without, *accept))
    if has_limit and container.heap_bytes:
        yield Finding(
            Reason.RUNTIME_LIMIT,
            Level.WARNING,
            f"{name} has a fixed heap of {describe_quantity(MEMORY, container.heap_bytes)}, and will not use a higher "
            "limit; raise -Xmx, GOMEMLIMIT or --max-old-space-size if it runs short. Its requests still move",
        )
    elif needs_restart and MEMORY not in container.restarts_on:
        # Unless the policy accepts restarts, this would stop its memory from being resized at all.
        fixes = _restarting_for(writer, container, {*container.restarts_on, MEMORY})
        yield Finding(
            Reason.RUNTIME_LIMIT,
            Level.WARNING,
            f"{name} reads its memory limit at start, so it uses a higher one only after a restart, and the limit "
            "never falls in place. Its requests still move",
            tuple(fixes if accepted else map(together, fixes, accept)),
        )


def _restarting_for(writer: FixWriter, container: Container, resources: set[Resource]) -> list[Fix]:
    """The list is replaced as a whole, so it names every resource."""
    if container not in writer.pod.containers:
        return []  # It stands for the whole pod.
    entries = [
        {"resourceName": each, "restartPolicy": "RestartContainer" if each in resources else "NotRequired"}
        for each in RESOURCES
    ]
    return [writer.in_container(container, {"resizePolicy": entries})]


def _budgets(writer: FixWriter, budgets: list[DisruptionBudget]) -> Iterator[Finding]:
    daemon = writer.daemon
    effect = "resizing in place works, but no Ready pod can be evicted"
    if len(budgets) > 1:
        names = some(budget.name for budget in budgets)
        message = f"several PodDisruptionBudgets select its pods ({names}): {effect}; keep one"
        yield Finding(Reason.DISRUPTION_BUDGET, Level.WARNING, message)
    for budget in budgets:
        # A budget may select other workloads' pods too.
        others = (each for each in writer.snapshot.daemons if not each.is_agent)
        covered = (each.desired for each in others if budget.covers(each.workload.namespace, each.labels))
        least, pods = budget.min_available, max(daemon.desired or 0, sum(covered), budget.expected_pods)
        if daemon.workload.is_daemon_set and (budget.max_unavailable is not None or isinstance(least, str)):
            why = "Kubernetes reads maxUnavailable or a percentage as zero disruptions for a DaemonSet"
        elif isinstance(least, int) and least >= pods > 0:
            why = f"minAvailable is {least}, of {count(pods, 'pod')}"
        else:
            continue
        before = (
            {"minAvailable": least} if budget.max_unavailable is None else {"maxUnavailable": budget.max_unavailable}
        )
        where = "in that budget's spec, in place of its present bound and for as long as the number of pods stays"
        yield Finding(
            Reason.DISRUPTION_BUDGET,
            Level.WARNING,
            f"PodDisruptionBudget {budget.name} allows nothing, as {why}: {effect}",
            (writer.in_spec(where, "poddisruptionbudget", budget.name, before, {"minAvailable": max(pods - 1, 0)}),),
        )


def _starter_spec(verdict: Verdict) -> dict[str, Any]:
    """A DaemonSet under a cluster policy keeps that policy's settings."""
    rivalled = any(finding.check == RIVAL_VPA for finding in verdict.findings)
    spec = starter_spec_for(verdict.daemon, verdict.pod, rivalled=rivalled)
    if not (inherited := verdict.generated_spec):
        return spec
    if verdict.policy and verdict.policy.mode == UpdateMode.OFF:
        return inherited | {"updatePolicy": inherited["updatePolicy"] | spec["updatePolicy"]}
    return inherited


def _starter_warnings(verdict: Verdict) -> list[str]:
    daemon, serious = verdict.daemon, [each for each in verdict.findings if each.level != Level.NOTE]
    warnings = [f"{each.check}: {each.message}." for each in serious]
    if verdict.policy and verdict.generated_spec:
        source = f"ClusterSizingPolicy {verdict.policy.generated_by}"
        warnings.insert(0, f"This takes the place of {source} for this DaemonSet, and does not follow its changes.")
    if any(each.fixes for each in serious):
        command = f"daemonfit doctor {daemon.workload}"
        warnings.append(f"The fix is not made here; see `{command}`.")
    return warnings
