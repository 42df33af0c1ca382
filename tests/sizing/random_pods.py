"""Random pods, policies, LimitRanges and usage, each from a `random.Random`."""

from msgspec.structs import replace

from agent.model.namespace import LimitRule
from agent.model.pod import Role, Workload
from agent.model.policy import Autoscaler, EvictionRequirement, FleetStatus, UpdateMode
from agent.model.quantity import CPU, GI, MEMORY, MI, RESOURCES
from agent.model.size import Size
from tests.sizing import builders
from tests.sizing.model_node import Use

AMOUNTS = {
    CPU: [1, 7, 15, 100, 333, 500, 1000],
    MEMORY: [12 * MI, 50_000_000, 100 * MI, 128 * MI + 1, 214_748_365, 300 * MI, GI],
}
_SWITCHES = ["allow_displacement", "allow_critical_eviction", "allow_qos_change", "allow_container_restart"]


def random_pod(rng, name="daemon"):
    shape = rng.choice(["guaranteed", "limited", "mixed", "mixed", "guaranteed", "limited", "mixed", "best-effort"])
    roles = [*rng.choices([Role.INIT, Role.SIDECAR], k=rng.choice([0, 0, 1, 2])), *[Role.APP] * rng.choice([1, 1, 2])]
    containers = []
    for index, role in enumerate(roles):
        size = _random_size(rng, shape)
        restarts_on = frozenset(r for r in RESOURCES if role != Role.INIT and rng.random() < 0.1)
        container = builders.container(f"c{index}", role=role, running=role != Role.INIT, restarts_on=restarts_on)
        runtime = rng.choice([{}] * 8 + [{"reads_memory_limit": True}, {"heap_bytes": 64 * MI}])
        containers.append(replace(container, spec=size, applied=size, allocated=size.requests, **runtime))
    workload = Workload("system", name if rng.random() < 0.9 else f"daemonset.apps.kruise.io/{name}")
    priority = rng.choice([0, 0, 1000, builders.CRITICAL])
    return builders.pod(*containers, name=name, priority=priority, workload=workload)


def _random_size(rng, shape):
    size = Size()
    for resource in RESOURCES:
        request = rng.choice(AMOUNTS[resource])
        limited = [(request, request), (request, request + 1), (request, 2 * request), (request, 4 * request)]
        choices = {
            "guaranteed": [(request, request)],
            "limited": limited,
            "mixed": [*limited, (request, None), (request, None), (None, None), (0, request), (0, 0)],
            "best-effort": [(None, None)],
        }
        size = size.replacing(resource, *rng.choice(choices[shape]))
    return size


def random_policy(rng):
    def some(factor):
        return {r: rng.choice(AMOUNTS[r]) * factor for r in RESOURCES if rng.random() < 0.2}

    least, most, limit = some(1), some(2), some(4)
    fields = {
        "mode": rng.choice([UpdateMode.IN_PLACE_OR_RECREATE] * 6 + [UpdateMode.IN_PLACE, *UpdateMode]),
        "controlled": rng.choice([RESOURCES] * 9 + [(CPU,), (MEMORY,), ()]),
        "controls_limits": rng.random() < 0.85,
        "allow_limits_below_template": rng.random() < 0.5,
        "reserve_percent": rng.choice([0, 0, 50, 50, 50, 100]),
        "fleet": FleetStatus(autoscaler=rng.choice([Autoscaler.NONE, *Autoscaler])),
        **{switch: rng.random() < 0.3 for switch in _SWITCHES},
    }
    if rng.random() < 0.1:
        fields["eviction_requirements"] = (EvictionRequirement((rng.choice(RESOURCES),), rng.random() < 0.5),)
    policy = builders.policy(**fields)
    most, limit = ({r: max(amount, least.get(r, 0)) for r, amount in each.items()} for each in (most, limit))
    own = replace(policy.containers["*"], min_allowed=least, max_allowed=most, max_limit=limit)
    return replace(policy, containers={"*": own})


def random_rules(rng):
    """With the defaults that the API server derives. The namespace's pods may be older, and break them."""
    resource, per_pod = rng.choice(RESOURCES), rng.random() < 0.3
    amount = rng.choice(AMOUNTS[resource])
    least, most = {resource: max(amount // 4, 1)}, {resource: amount * rng.choice([1, 3, 8])}
    choices = [
        LimitRule(per_pod=per_pod, min=least, default_requests={} if per_pod else least),
        LimitRule(per_pod=per_pod, max=most, **({} if per_pod else {"default_requests": most, "default_limits": most})),
        LimitRule(per_pod=per_pod, max_ratio={resource: rng.choice([1.1, 2.0, 2.3, 4.0, 10.0])}),
    ]
    return (rng.choice(choices),)


def random_use(rng, size):
    """From far below the size to beyond its limit."""
    cpu, memory = (size.limits.get(r) or size.requests.get(r) or rng.choice(AMOUNTS[r]) for r in RESOURCES)
    factors = [0.05, 0.2, 0.5, 0.8, 0.95, 1.5, 3, 20]
    return Use(cpu=min(cpu * rng.choice(factors), 8000), memory=min(int(memory * rng.choice(factors)), 20 * GI))
