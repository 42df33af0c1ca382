"""Lists what the coordinator would go by at a birth."""

from agent.cli.listing import Lister, policies_in
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.decoders.fleet import parse_quota
from agent.kube.decoders.policies import parse_limit_range, parse_policy, parse_vpa


async def list_rules(lister: Lister, namespace: str | None) -> Fleet:
    """Policies, their rivals, LimitRanges and quotas."""
    ranges = await lister.list(paths.limit_ranges(namespace), parse_limit_range)
    quotas = await lister.list(paths.collection("/api/v1", namespace, "resourcequotas"), parse_quota)
    return Fleet(
        policies={f"{p.namespace}/{p.name}": p for p in await lister.list(policies_in(namespace), parse_policy)},
        vpas={f"{v.namespace}/{v.name}": v for v in await lister.list(paths.vpas(namespace), parse_vpa)},
        limit_ranges={f"{each.namespace}/{each.name}": each for each in ranges},
        quotas={f"{each.namespace}/{number}": each for number, each in enumerate(quotas)},
    )
