"""The birth pipeline for a caller that has one node and no cluster."""

from msgspec.structs import replace

from agent.fleet.birth.pipeline import birth_of
from agent.fleet.birth.site import Site
from agent.fleet.birth.stages import Birth
from agent.fleet.state import Fleet
from agent.model.namespace import LimitRange, LimitRule
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.report import DaemonReport, NodeReport, ReportSpec
from agent.model.size import Sizes


def born_on(
    node: Node,
    pod: Pod,
    policy: Policy,
    report: NodeReport | DaemonReport | None,
    now: float,
    rules: tuple[LimitRule, ...] = (),
    cluster: Fleet | None = None,
    neighbours: list[Pod] | None = None,
) -> Sizes:
    """Without a report the node is empty. `cluster` may add DaemonSets, quotas or a pause."""
    if isinstance(report, DaemonReport):
        report = NodeReport(name=node.name, spec=ReportSpec(daemons=(report,)))
    fleet = replace(
        cluster or Fleet(),
        policies={policy.name: replace(policy, target=pod.workload)},
        limit_ranges={"": LimitRange(pod.namespace, "", rules)},
        reports={node.name: report} if report else {},
        nodes={node.name: node},
    )
    site = None if neighbours is None else Site.listed(node, neighbours)
    birth = birth_of(replace(pod, node=node.name), fleet, now, site if report else Site.imagine(node, ()))
    return birth.unsized | birth.sizes if isinstance(birth, Birth) else pod.spec_sizes
