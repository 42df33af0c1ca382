"""Whether one DaemonSet's pods can be resized in place, and the lines to change if not."""

from collections.abc import Iterator

from agent.fleet.diagnosis.container_names import check_own_policy
from agent.fleet.diagnosis.findings import RIVAL_VPA, Finding, Fix, InPlace, Level, Verdict
from agent.fleet.diagnosis.fixes import Mender, edited, entries_of, own_entry, together
from agent.fleet.diagnosis.surroundings import DisruptionBudget, Spec, Surroundings
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Hold
from agent.model.namespace import rules_in
from agent.model.pod import Container, QoS, with_defaults
from agent.model.policy import ContainerPolicy, Policy, UpdateMode, applying, governing
from agent.model.quantity import CPU, MEMORY, MI, RESOURCES, Resource, describe_quantity, format_quantity, round_up
from agent.model.reason import Reason
from agent.model.wording import count, some
from agent.sizing.fit import DEFAULT_MAX_LIMIT_FACTOR

WINDOWS = "Windows"

_NEVER = (WINDOWS, Reason.BEST_EFFORT)
_UNTIL_REMOVED = (RIVAL_VPA, Reason.CONFLICT, Reason.INVALID_POLICY)
_IN_PART = (Reason.QOS_CLASS, Reason.RESTART_REQUIRED, Reason.KUBERNETES_VERSION, Reason.POD_LEVEL_RESOURCES)
_EVEN_IF_ACCEPTED = (Reason.BEST_EFFORT, Reason.RESTART_REQUIRED)


def examine(daemon: DaemonSet, around: Surroundings) -> Verdict:
    namespace = daemon.workload.namespace
    pod = with_defaults(daemon.pod, rules_in(namespace, around.limit_ranges))
    policy, second = governing(daemon.workload, around.policies, ())
    settings = policy or Policy(namespace=namespace, name="", target=daemon.workload, mode=UpdateMode.IN_PLACE)
    mender = Mender(
        daemon, pod, policy, around, bool(governing(daemon.workload, (), around.vpas, daemon.managed_by)[1])
    )
    nodes = [site.node for site in around.sites if daemon.placement.why_not(site) is None]
    old_nodes = tuple(node.name for node in nodes if not node.resizes_in_place)
    findings = (
        *_rivals(mender, second),
        *check_own_policy(mender),
        *_shape(mender, settings),
        *_old_kubelets(old_nodes),
        *(finding for container in pod.sized_containers for finding in _container(mender, container, settings)),
        *_budgets(mender, [budget for budget in around.budgets if budget.covers(namespace, daemon.labels)]),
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
        needs_policy=policy is None and around.may_get_policy(daemon),
        generated_spec=around.spec_of(policy) if policy and policy.generated_by else None,
    )


def _rivals(mender: Mender, second: str | None) -> Iterator[Finding]:
    """Every obstacle, where the agent would name only the first."""
    daemon, policy, around = mender.daemon, mender.policy, mender.around
    alone = applying(policy, rival=None)
    invalid = isinstance(alone, Hold) and alone.reason == Reason.INVALID_POLICY
    if isinstance(alone, Hold) and invalid:
        yield Finding(alone.reason, Level.PROBLEM, alone.message)
    if policy and second:
        message = f"both SizingPolicy {policy.name} and {second} target it, so neither acts; remove one"
        yield Finding(Reason.CONFLICT, Level.PROBLEM, message)
    if policy and policy.ignored_fields:
        yield Finding("IgnoredFields", Level.NOTE, f"no effect in its policy: {some(policy.ignored_fields)}")
    if not policy and (left_out := around.left_out.get(str(daemon.workload))):
        yield Finding(
            "LeftOut", Level.NOTE, f"no ClusterSizingPolicy covers it ({left_out.reason}): {left_out.message}"
        )
    for vpa in around.vpas:
        if rival := governing(daemon.workload, (), [vpa], daemon.managed_by)[1]:
            spec, resource = around.spec_of(vpa) or {}, "verticalpodautoscalers.autoscaling.k8s.io"
            where = "in that VPA's spec, with any startupBoost removed"
            yield Finding(
                RIVAL_VPA,
                Level.PROBLEM if invalid or isinstance(alone, Policy) else Level.WARNING,
                f"{rival} sizes it, so daemonfit only recommends; see `daemonfit from-vpa`",
                (mender.in_spec(where, resource, vpa.name, spec, edited(spec, _turn_off)),),
            )


def _turn_off(vpa: Spec) -> None:
    _update(vpa, updateMode=UpdateMode.OFF)
    for each in (vpa, *entries_of(vpa)):
        each.pop("startupBoost", None)


def _update(spec: Spec, **fields: object) -> None:
    spec["updatePolicy"] = (spec.get("updatePolicy") or {}) | fields


def _may_disrupt(daemon: DaemonSet, policy: Policy) -> bool:
    """Otherwise leave to evict or restart would have no effect."""
    guarded = (daemon.critical and not policy.allow_critical_eviction) or 0 < daemon.desired < policy.min_replicas
    return daemon.workload.is_daemon_set and not guarded


def _shape(mender: Mender, policy: Policy) -> Iterator[Finding]:
    daemon, pod = mender.daemon, mender.pod
    if daemon.placement.is_for_windows:
        yield Finding(WINDOWS, Level.WARNING, "Kubernetes cannot resize Windows pods")
    elif pod.pod_level:
        message = (
            "the template sets spec.resources, so its pods are sized as a whole: at birth, and in place only where "
            "the cluster resizes pod-level resources (by default from 1.36)"
        )
        yield Finding(Reason.POD_LEVEL_RESOURCES, Level.WARNING, message)
    elif pod.qos() == QoS.BEST_EFFORT:
        yield _best_effort(mender, policy)
    elif pod.qos() == QoS.GUARANTEED:
        yield _guaranteed(mender, policy)
    if daemon.critical:
        yield Finding(Reason.CRITICAL_FLOOR, Level.NOTE, Reason.CRITICAL_FLOOR.explanation)


def _best_effort(mender: Mender, policy: Policy) -> Finding:
    message, may_evict = "a pod without requests cannot be resized", _may_disrupt(mender.daemon, policy)
    if may_evict and policy.allow_qos_change and policy.mode.evicts:
        return Finding(Reason.BEST_EFFORT, Level.NOTE, f"{message}, so each is evicted once to get them")
    requests = {"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}}
    fixes = [mender.in_container(mender.pod.sized_containers[-1], requests)]
    if mender.daemon.workload.is_daemon_set:
        message += "; with a policy, pods get them from the next rollout on"
    if may_evict and not mender.rivalled and (policy.mode.evicts or policy.mode.resizes):
        mode = {} if policy.mode.evicts else {"updateMode": UpdateMode.IN_PLACE_OR_RECREATE}
        fixes += mender.in_policy(lambda spec: _update(spec, **mode, allowQoSChange=True), ", to evict each pod once")
    return Finding(Reason.BEST_EFFORT, Level.WARNING, message, tuple(fixes))


def _guaranteed(mender: Mender, policy: Policy) -> Finding:
    bounds = {each.name: policy.for_container(each.name) for each in mender.pod.sized_containers}
    sized = {name: each for name, each in bounds.items() if each.controlled and each.controls_limits}
    held = [name for name, each in sized.items() if MEMORY in each.controlled and not each.allow_limits_below_template]
    bottomless = [
        name
        for name, each in sized.items()
        if each.allow_limits_below_template and CPU in each.controlled and CPU not in each.min_allowed
    ]

    def edit(spec: Spec) -> None:
        for name in (*held, *bottomless):
            entry, own, limits = own_entry(spec, name), sized[name], mender.pod.spec_sizes[name].limits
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
    if held or bottomless:
        shrink = f"let memory shrink{', although the pod is system-critical,' if mender.pod.critical else ''} and "
        fixes = mender.in_policy(edit, f", to {shrink if held else ''}keep the template's CPU")
    message += ". Under a static CPU or memory manager it changes only by eviction"
    return Finding(Reason.QOS_CLASS, Level.WARNING if held else Level.NOTE, message, tuple(fixes))


def _floor(bounds: ContainerPolicy, resource: Resource, amount: int) -> str:
    """One above a ceiling would be refused."""
    ceilings = (each.get(resource, amount) for each in (bounds.max_allowed, bounds.max_limit))
    return format_quantity(resource, min(amount, *ceilings))


def _old_kubelets(nodes: tuple[str, ...]) -> Iterator[Finding]:
    if nodes:
        message = f"the kubelet is older than 1.33 on {count(len(nodes), 'node')} that it runs on; upgrade those"
        yield Finding(Reason.KUBERNETES_VERSION, Level.WARNING, message, nodes=nodes)


def _container(mender: Mender, container: Container, policy: Policy) -> Iterator[Finding]:
    name, has_limit = container.name, MEMORY in container.spec.limits
    needs_restart = has_limit and container.reads_memory_limit and not container.heap_bytes
    may_restart = _may_disrupt(mender.daemon, policy) and policy.mode.resizes
    accepted = may_restart and policy.allow_container_restart
    accept: list[Fix] = []
    if may_restart and not accepted:
        accept = mender.in_policy(lambda spec: _update(spec, allowContainerRestart=True), ", to accept restarts")
    if restarting := [resource for resource in RESOURCES if resource in container.restarts_on]:
        message = f"the resizePolicy of {name} restarts it for {' and '.join(restarting)}"
        if accepted:
            yield Finding(Reason.RESTART_REQUIRED, Level.NOTE, f"{message}, which its policy accepts")
        else:
            # Without that restart, a runtime that reads its limit would never use a higher one.
            without = [] if needs_restart and MEMORY in restarting else _restarting_for(mender, container, set())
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
        fixes = _restarting_for(mender, container, {*container.restarts_on, MEMORY})
        yield Finding(
            Reason.RUNTIME_LIMIT,
            Level.WARNING,
            f"{name} reads its memory limit at start, so it uses a higher one only after a restart, and the limit "
            "never falls in place. Its requests still move",
            tuple(fixes if accepted else map(together, fixes, accept)),
        )


def _restarting_for(mender: Mender, container: Container, resources: set[Resource]) -> list[Fix]:
    """The list is replaced as a whole, so it names every resource."""
    if container not in mender.pod.containers:
        return []  # It stands for the whole pod.
    entries = [
        {"resourceName": each, "restartPolicy": "RestartContainer" if each in resources else "NotRequired"}
        for each in RESOURCES
    ]
    return [mender.in_container(container, {"resizePolicy": entries})]


def _budgets(mender: Mender, budgets: list[DisruptionBudget]) -> Iterator[Finding]:
    daemon = mender.daemon
    effect = "resizing in place works, but no Ready pod can be evicted"
    if len(budgets) > 1:
        names = some(budget.name for budget in budgets)
        message = f"several PodDisruptionBudgets select its pods ({names}): {effect}; keep one"
        yield Finding(Reason.DISRUPTION_BUDGET, Level.WARNING, message)
    for budget in budgets:
        # A budget may select other workloads' pods too.
        covered = (
            each.desired for each in mender.around.daemons if budget.covers(each.workload.namespace, each.labels)
        )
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
            (mender.in_spec(where, "poddisruptionbudget", budget.name, before, {"minAvailable": max(pods - 1, 0)}),),
        )
