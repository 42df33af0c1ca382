"""Lists the objects around a DaemonSet that bear on resizing it."""

from agent.cli.listing import Lister, policies_in
from agent.fleet.diagnosis.surroundings import Surroundings
from agent.kube import paths
from agent.kube.decoders.budgets import parse_disruption_budget
from agent.kube.decoders.namespaces import parse_limit_range
from agent.kube.decoders.nodes import parse_tainted_node
from agent.kube.decoders.policies import parse_policy, parse_vpa
from agent.kube.paths import collection


async def read_surroundings(lister: Lister, namespace: str | None) -> Surroundings:
    return Surroundings(
        sites=await lister.list(paths.NODES, parse_tainted_node),
        policies=await lister.list(policies_in(namespace), parse_policy),
        vpas=await lister.list(paths.vpas(namespace), parse_vpa),
        limit_ranges=await lister.list(paths.limit_ranges(namespace), parse_limit_range),
        budgets=await lister.list(
            collection("/apis/policy/v1", namespace, "poddisruptionbudgets"), parse_disruption_budget
        ),
    )
