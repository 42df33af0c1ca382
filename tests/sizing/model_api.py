"""When the API server refuses a resize. Written from Kubernetes' rules, and sharing no code with the fit."""

from agent.model.pod import Role
from agent.model.quantity import MEMORY, RESOURCES


def refusal(pod, sizes, version, rules):
    """None if the patch is accepted."""
    if sizes.keys() != {c.name for c in pod.containers if c.role != Role.INIT}:
        return "only containers and sidecars can be resized"
    if version < (1, 33) or pod.pod_level or any(c.running and c.applied is None for c in pod.containers):
        return "the pod cannot be resized"
    before, after = [c.spec for c in pod.containers], [sizes.get(c.name, c.spec) for c in pod.containers]
    if qos(before) != qos(after):
        return "the QoS class would change"
    for container, old, new in zip(pod.containers, before, after, strict=True):
        if old.requests.keys() - new.requests.keys() or old.limits.keys() - new.limits.keys():
            return "a value cannot be removed"
        lowered = MEMORY in new.limits and new.limits[MEMORY] < old.limits.get(MEMORY, float("inf"))
        if lowered and version < (1, 34) and MEMORY not in container.restarts_on:
            return "a memory limit cannot be lowered"
    for rule in rules:
        if any(rule.default_limits.keys() - size.limits.keys() for size in after):
            return "a LimitRange would add a limit"
        if any(rule.default_requests.keys() - size.requests.keys() for size in after):
            return "a LimitRange would add a request"
    return invalid(pod, sizes, rules)


def exceeds_the_node(pod, sizes, node):
    """From 1.36 the API server refuses that itself, and even if the resize is a shrink."""
    asked = {r: _whole_pod(pod, [sizes.get(c.name, c.spec).requests.get(r) for c in pod.containers]) for r in RESOURCES}
    return node.kubelet_version >= (1, 36) and any((asked[r] or 0) > node.allocatable.get(r, 0) for r in RESOURCES)


def invalid(pod, sizes, rules):
    """Why no pod of these sizes may exist."""
    every = [sizes.get(c.name, c.spec) for c in pod.containers]
    if any(size.requests.get(r, 0) > limit for size in every for r, limit in size.limits.items()):
        return "a request is above its limit"
    for rule in rules:
        for resource in RESOURCES:
            pairs = [(size.requests.get(resource), size.limits.get(resource)) for size in every]
            if rule.per_pod:
                pairs = [tuple(_whole_pod(pod, values) for values in zip(*pairs, strict=True))]
            if any(_breaks(rule, resource, request, limit) for request, limit in pairs):
                return f"a LimitRange refuses the {resource}"
    return None


def qos(every):
    if not any(amount for size in every for amount in (*size.requests.values(), *size.limits.values())):
        return "BestEffort"
    equal = all(size.limits.get(r) and size.limits[r] == size.requests.get(r) for size in every for r in RESOURCES)
    return "Guaranteed" if equal else "Burstable"


def _whole_pod(pod, values):
    if all(value is None for value in values):
        return None
    pairs = [(container.role, value or 0) for container, value in zip(pod.containers, values, strict=True)]
    phases = [sum(value for role, value in pairs if role != Role.INIT)]
    for index, (role, value) in enumerate(pairs):
        if role == Role.INIT:
            phases.append(value + sum(earlier for kind, earlier in pairs[:index] if kind == Role.SIDECAR))
    return max(phases)


def _breaks(rule, resource, request, limit):
    least, most, ratio = rule.min.get(resource), rule.max.get(resource), rule.max_ratio.get(resource)
    if least is not None and (request is None or request < least or (limit is not None and limit < least)):
        return True
    if most is not None and (limit is None or max(limit, request or 0) > most):
        return True
    return ratio is not None and (not request or not limit or limit / request * 1000 > round(ratio * 1000))
