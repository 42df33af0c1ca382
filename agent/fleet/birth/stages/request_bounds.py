"""A policy's bounds on requests, and tighter ones for a single birth."""

from agent.fleet.samples import Requests
from agent.model.policy import Policy


def within_policy(requests: Requests, policy: Policy) -> Requests:
    """Without the resources that the policy does not control."""
    bounded: Requests = {}
    for name, amounts in requests.items():
        own = policy.for_container(name)
        raised = {r: max(amount, own.min_allowed.get(r, 0)) for r, amount in amounts.items() if r in own.controlled}
        bounded[name] = {r: min(amount, own.max_allowed.get(r, amount)) for r, amount in raised.items()}
    return bounded


def capped(policy: Policy, most: Requests) -> Policy:
    """Like maxAllowed, caps beat minAllowed and a critical pod's floor, and yield to LimitRanges and QoS."""
    fields = {}
    for name, caps in most.items():
        own = policy.for_container(name)
        lowered = {resource: min(cap, own.max_allowed.get(resource, cap)) for resource, cap in caps.items()}
        fields[name] = {"max_allowed": own.max_allowed | lowered}
    return policy.changed(fields)
