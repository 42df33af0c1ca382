"""What the webhook would do, asked without a cluster or about a node that does not exist."""

from collections.abc import Sequence

from msgspec.structs import replace

from agent.fleet.autoscaler.sample_log import NEW_NODE_SECONDS
from agent.fleet.birth.first_pod import first_wish
from agent.fleet.birth.origins import Birth
from agent.fleet.birth.pipeline import birth_of, fulfil
from agent.fleet.birth.site import Site
from agent.fleet.state import Fleet
from agent.model.control import Control
from agent.model.namespace import LimitRange, LimitRule
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import RESOURCES, Amounts
from agent.model.report import DaemonReport, NodeReport, ReportSpec
from agent.model.rule import NodeShape
from agent.model.size import Sizes

MAJORITY_PERCENTAGE = 50


def born_on(
    node: Node,
    pod: Pod,
    policy: Policy,
    report: NodeReport | DaemonReport | None,
    now: float,
    rules: tuple[LimitRule, ...] = (),
    cluster: Fleet | None = None,
) -> Sizes:
    """For simulations. Without a report the node is empty. `cluster` may add DaemonSets, quotas or a pause."""
    if isinstance(report, DaemonReport):
        report = NodeReport(name=node.name, spec=ReportSpec(daemons=(report,)))
    fleet = replace(
        cluster or Fleet(),
        policies={policy.name: replace(policy, target=pod.workload)},
        limit_ranges={"": LimitRange(pod.namespace, "", rules)},
        reports={node.name: report} if report else {},
        nodes={node.name: node},
    )
    birth = birth_of(replace(pod, node=node.name), fleet, now, None if report else _imagined(node, ()))
    return birth.sizes if isinstance(birth, Birth) else pod.spec_sizes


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
    return replace(fleet, policies={} if why_idle(fleet) else policies, nodes={node.name: node}, reports={})


def first_requests(pod: Pod, others: Sequence[Pod], node: Node, fleet: Fleet) -> Amounts:
    """When only the daemons are there yet. `fleet` is `joined_by` the node."""
    birth = birth_of(replace(pod, node=node.name), fleet, node.created_at, _imagined(node, others))
    return pod.requests(birth.sizes if isinstance(birth, Birth) else None)


def settled_requests(pod: Pod, others: Sequence[Pod], node: Node, fleet: Fleet, pods: int) -> Amounts | None:
    """Once the node runs so many pods. None where no rule says anything about it."""
    policy = fleet.policy(pod.workload, node, pod) if pod.workload else None
    if pod.workload is None or not isinstance(policy, Policy) or policy.mode == UpdateMode.INITIAL:
        return None
    shape = NodeShape.of(node, pods, policy.group_label)
    rules = (policy.rule_for(name, resource) for name in pod.spec_sizes for resource in RESOURCES)
    if not any(rule and rule.predict(shape) for rule in rules):
        return None
    site, now = replace(_imagined(node, others), pods=pods - 1), node.created_at + NEW_NODE_SECONDS
    # Not `birth_of`: the agent brings another controller's pods to the rule too.
    wish = first_wish(pod, pod.workload, policy, site, fleet, now)
    return pod.requests(fulfil(pod, wish, policy, fleet.rules(pod.namespace)).sizes if wish.sizes else None)


def _imagined(node: Node, pods: Sequence[Pod]) -> Site:
    return replace(Site.listed(node, pods), imagined=True)
