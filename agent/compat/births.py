"""The released ways into the birth pipeline."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.birth import forecast
from agent.fleet.birth.first_pod import first_wish
from agent.fleet.birth.pipeline import birth_of, fulfil
from agent.fleet.birth.site import Site
from agent.fleet.birth.wish import Source, Wish
from agent.fleet.state import Fleet
from agent.model.decision import Hold
from agent.model.namespace import LimitRule
from agent.model.node import Node
from agent.model.pod import Pod, Workload
from agent.model.policy import Policy
from agent.model.quantity import Amounts
from agent.model.size import Size, Sizes


class Birth(Struct, frozen=True):
    sizes: Sizes
    source: Source


def decide_birth(pod: Pod, fleet: Fleet, now: float, site: Site | None = None) -> Birth | None:
    birth = birth_of(pod, fleet, now, site)
    return None if isinstance(birth, Hold) or birth.sizes == pod.spec_sizes else Birth(birth.sizes, birth.source)


def birth_sizes(
    pod: Pod,
    wanted: Sizes,
    reported_template: Sizes,
    policy: Policy,
    rules: tuple[LimitRule, ...],
    room: Amounts,
    quota: Size,
) -> Sizes:
    return fulfil(pod, Wish(Source.REPORT, wanted, reported_template, room, quota), policy, rules).sizes


def first_sizes(pod: Pod, workload: Workload, policy: Policy, site: Site, fleet: Fleet, now: float) -> Sizes:
    wish = first_wish(pod, workload, policy, site, fleet, now)
    return fulfil(pod, wish, policy, fleet.rules(pod.namespace)).sizes if wish.sizes else pod.spec_sizes


def policy_for(pod: Pod, node: Node, fleet: Fleet) -> Policy | None:
    if pod.workload is None or isinstance(forecast.joined_by(node, fleet).policy(pod.workload, node, pod), Hold):
        return None
    policy = fleet.policy(pod.workload)
    return None if isinstance(policy, Hold) else policy


def at_birth(pod: Pod, policy: Policy, others: Sequence[Pod], node: Node, fleet: Fleet) -> Amounts:
    return forecast.first_requests(pod, others, node, _under(policy, pod, node, fleet))


def once_settled(
    pod: Pod, policy: Policy, others: Sequence[Pod], node: Node, fleet: Fleet, pods: int
) -> Amounts | None:
    return forecast.settled_requests(pod, others, node, _under(policy, pod, node, fleet), pods)


def _under(policy: Policy, pod: Pod, node: Node, fleet: Fleet) -> Fleet:
    """These took the caller's word that the policy applies."""
    given = replace(policy, target=pod.workload, node_selector=(), node_percentage=100)
    others = {key: each for key, each in fleet.policies.items() if each.target != pod.workload}
    return replace(fleet, policies=others | {"": given}, vpas={}, control={}, reports={}, nodes={node.name: node})
