"""A daemon's requests on a node that does not exist."""

from collections.abc import Collection, Sequence
from statistics import median, median_high

from msgspec.structs import replace

from agent.fleet.birth.pipeline import birth_of, fulfil
from agent.fleet.birth.site import Site
from agent.fleet.birth.sources import Newborn, wish_for
from agent.fleet.birth.stages import Birth
from agent.fleet.state import Fleet, find
from agent.model.control import Control
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import RESOURCES, Amounts
from agent.model.rule import NodeShape
from agent.sizing.decide.autoscaler import NEW_NODE_SECONDS

MAJORITY_PERCENTAGE = 50


def why_idle(fleet: Fleet) -> str | None:
    """Why no new node's pods are sized at present."""
    if fleet.only_dry_runs:
        return "Every agent runs with --dry-run"
    # An agent that is down still shows the state that it last followed.
    paused = sum(report.spec.control != Control.RUNNING for report in fleet.reports.values())
    return "The fleet is paused" if 2 * paused > len(fleet.reports) else None


def joined_by(node: Node, fleet: Fleet) -> Fleet:
    """The fleet with that node. A canary draws nodes by name, and this one has none yet, so it goes with most."""
    policies = {
        key: replace(policy, node_percentage=100 if policy.node_percentage >= MAJORITY_PERCENTAGE else 0)
        for key, policy in fleet.policies.items()
    }
    idle = why_idle(fleet) or (fleet.agents and not fleet.expects_agent(node))
    return replace(fleet, policies={} if idle else policies, nodes={node.name: node}, reports={})


def first_requests(pod: Pod, others: Sequence[Pod], node: Node, fleet: Fleet) -> Amounts:
    """When only the daemons are there yet. `fleet` is `joined_by` the node."""
    # The pods of DaemonSets are born together, and so share the room.
    site = Site.imagine(node, [other for other in others if str(other.workload) not in fleet.daemon_sets])
    birth = birth_of(replace(pod, node=node.name), fleet, node.created_at, site)
    return pod.requests(birth.sizes if isinstance(birth, Birth) else None)


def settled_requests(pod: Pod, others: Sequence[Pod], node: Node, fleet: Fleet, pods: int) -> Amounts | None:
    """Once the node runs so many pods. None where no rule says anything about it."""
    policy = fleet.policy(pod.workload, node) if pod.workload else None
    if pod.workload is None or not isinstance(policy, Policy) or policy.mode == UpdateMode.INITIAL:
        return None
    shape = NodeShape.of(node, pods, policy.group_label)
    rules = (policy.rule_for(name, resource) for name in pod.spec_sizes for resource in RESOURCES)
    if not any(rule and rule.predict(shape) for rule in rules):
        return None
    site = replace(Site.imagine(node, others), pods=pods - 1, present=frozenset(dict(fleet.daemon_sets_for(node))))
    # Not `birth_of`: the agent brings another controller's pods to the rule too.
    settled_at = node.created_at + NEW_NODE_SECONDS
    wish = wish_for(Newborn(pod=pod, node=node, policy=policy, fleet=fleet, now=settled_at, site=site))
    return pod.requests(fulfil(pod, wish, policy, fleet.rules(pod.namespace)).sizes if wish and wish.sizes else None)


def usual_pods(node: Node, fleet: Fleet) -> int:
    """As full as the median node."""
    facts = [report.spec.node for report in fleet.reports.values() if report.spec.node.max_pods]
    share = median(min(each.running_pods / each.max_pods, 1) for each in facts) if facts else 0.5
    return round(share * node.max_pods)


def peer_requests(pod: Pod, peers: Collection[str], fleet: Fleet) -> Amounts | None:
    """The median of what this daemon runs at on those nodes."""
    entries = (find(report.spec.daemons, pod.workload) for name, report in fleet.reports.items() if name in peers)
    seen = [pod.requests(entry.applied) for entry in entries if entry and entry.applied]
    return {resource: median_high(each[resource] for each in seen) for resource in RESOURCES} if seen else None
