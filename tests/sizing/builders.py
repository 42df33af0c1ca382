"""Pods, policies and situations for table tests. `"100m/1"` is a request and a limit."""

from msgspec.structs import replace

from agent.model.node import Host, Node
from agent.model.pod import SYSTEM_CRITICAL_PRIORITY, Container, Pod, Workload
from agent.model.policy import ContainerPolicy, Policy
from agent.model.quantity import CPU, HOUR, MEMORY, parse_amounts, parse_quantity
from agent.model.sample import KernelLimits, Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.sizing.room import Room, free_room
from agent.sizing.situation import Situation
from agent.sizing.state.record import DaemonRecord

NOW = 1_800_000_000.0
CRITICAL = SYSTEM_CRITICAL_PRIORITY + 1000
_AMOUNT_FIELDS = ("min_allowed", "max_allowed", "max_limit")


def amounts(**quantities):
    return parse_amounts(quantities)


def size(cpu="", memory=""):
    requests, limits = {}, {}
    for resource, text in ((CPU, cpu), (MEMORY, memory)):
        for into, quantity in zip((requests, limits), text.split("/"), strict=False):
            if quantity:
                into[resource] = parse_quantity(resource, quantity)
    return Size(requests, limits)


def container(name="main", cpu="", memory="", **fields):
    """Running, with its spec in force."""
    spec = size(cpu, memory)
    running = {"allocated": spec.requests, "applied": spec, "id": f"{name}-0", "running": True}
    return Container(name, spec, **(running | fields))


def pod(*containers, cpu="", memory="", name="daemon", **fields):
    """Without `containers`, it has one, named main."""
    defaults = {"uid": f"{name}-0", "workload": Workload("system", name), "revision": "1", "generation": 1}
    containers = containers or (container(cpu=cpu, memory=memory),)
    return Pod(namespace="system", name=name, containers=containers, **(defaults | fields))


def policy(**fields):
    """The fields of a container's policy apply to every container. Amounts are as in YAML: `{"cpu": "1"}`.

    Sizes follow need alone, unless a test states `reserve_percent`.
    """
    own = {"reserve_percent": 0} | {
        name: fields.pop(name) for name in ContainerPolicy.__struct_fields__ if name in fields
    }
    own |= {name: parse_amounts(own[name]) for name in _AMOUNT_FIELDS if name in own}
    defaults = {"target": Workload("system", "daemon"), "containers": {"*": ContainerPolicy(**own)}}
    return Policy(namespace="system", name="policy", **(defaults | fields))


def node(cpu="4", memory="8Gi", name="node", **fields):
    return Node(name=name, allocatable=amounts(cpu=cpu, memory=memory), **fields)


def anonymous(used):
    return Memory(usage=used, anonymous=used)


def asking_for(subject, sizes, **fields):
    """The pod just after a patch, which the kubelet has not applied."""
    containers = tuple(replace(c, spec=sizes.get(c.name, c.spec)) for c in subject.containers)
    return replace(subject, containers=containers, generation=subject.generation + 1, **fields)


def pod_cgroup_limits(subject):
    """As the kubelet sets them for the sizes in force."""
    limits = subject.limits(subject.sizes_in_force)
    return {r: amount for r, amount in limits.items() if all(c.in_force.limits.get(r) for c in subject.containers)}


def kernel_of(subject):
    running = [c for c in subject.sized_containers if c.running]
    return KernelLimits(pod_cgroup_limits(subject), {c.name: c.in_force.limits for c in running})


def watched(subject, cpu=None, memory=None, seconds=2 * HOUR, until=NOW):
    """A record in which each container has used this much, steadily."""
    record, samples = DaemonRecord(), 8
    record.follow(subject, until)
    for each in subject.sized_containers:
        for earlier in reversed(range(samples)):
            sample = Sample(
                time=until - earlier * seconds / samples,
                seconds=seconds / samples,
                cpu_millicores=cpu and parse_quantity(CPU, cpu),
                memory=memory and anonymous(parse_quantity(MEMORY, memory)),
            )
            record.containers[each.name].observe(sample, each.in_force, Host(), Settings())
    return record


def situation(subject, record=None, **fields):
    """By default the pod has `policy()` and its template's size, and is alone on its node."""
    on = fields.pop("node", None) or node()
    defaults = {
        "now": NOW,
        "template": subject.sizes_in_force,
        "policy": policy(),
        "room": Room(free_room(on, [subject])),
        "kernel": kernel_of(subject),
    }
    return Situation(pod=subject, record=record or watched(subject), node=on, **(defaults | fields))
