"""Sizes on a node that does not exist, by the code that the webhook uses for one that does."""

from collections.abc import Sequence

from agent.fleet.autoscaler.sample_log import NEW_NODE_SECONDS
from agent.fleet.birth.first_pod import Site, first_sizes
from agent.fleet.state import Fleet
from agent.model.control import Control
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import RESOURCES, Amounts, excess, total
from agent.model.rule import NodeShape
from agent.model.selector import selects

MAJORITY_PERCENTAGE = 50


def policy_for(pod: Pod, node: Node, fleet: Fleet) -> Policy | None:
    """A canary draws nodes by name, and this one has none yet, so it stands for the majority."""
    policy = fleet.policy(pod.workload) if pod.workload and not pod.pod_level and not why_idle(fleet) else None
    if not isinstance(policy, Policy) or policy.node_percentage < MAJORITY_PERCENTAGE:
        return None
    return policy if selects(policy.node_selector, node.labels) else None


def why_idle(fleet: Fleet) -> str | None:
    """Why no new node's pods are sized at present."""
    specs = [report.spec for report in fleet.reports.values()]
    if specs and all(spec.dry_run for spec in specs):
        return "Every agent runs with --dry-run"
    # An agent that is down still shows the state that it last followed.
    return "The fleet is paused" if 2 * sum(spec.control != Control.RUNNING for spec in specs) > len(specs) else None


def at_birth(pod: Pod, policy: Policy, others: Sequence[Pod], node: Node, fleet: Fleet) -> Amounts:
    """Only the daemons are there yet. Another controller's pods are never sized at birth."""
    if pod.workload is None or not pod.workload.is_daemon_set:
        return pod.requests()
    return _requests(pod, policy, others, node, fleet, len(others) + 1, now=node.created_at)


def once_settled(
    pod: Pod, policy: Policy, others: Sequence[Pod], node: Node, fleet: Fleet, pods: int
) -> Amounts | None:
    """None where no rule says anything about such a node."""
    shape = NodeShape.of(node, pods, policy.group_label)
    rules = (policy.rule_for(name, resource) for name in pod.spec_sizes for resource in RESOURCES)
    if policy.mode == UpdateMode.INITIAL or not any(rule and rule.predict(shape) for rule in rules):
        return None
    return _requests(pod, policy, others, node, fleet, pods, now=node.created_at + NEW_NODE_SECONDS)


def _requests(
    pod: Pod, policy: Policy, others: Sequence[Pod], node: Node, fleet: Fleet, pods: int, now: float
) -> Amounts:
    held = total(other.requests() for other in others)
    site = Site(node, excess(node.allocatable, held), pods - 1, frozenset(), held)
    return pod.requests(first_sizes(pod, pod.workload, policy, site, fleet, now)) if pod.workload else pod.requests()
