"""How much of its template's headroom a container keeps above its need.

Quiet days do not show what a daemon needs when its back end stalls; only the template's author knew that. So daemonfit
gives away what the fleet shows to be a difference between nodes, and only part of the rest. What the node's daemons
keep together is in `room`.
"""

from msgspec import Struct
from msgspec.structs import replace

from agent.model.policy import DEFAULT_CONTAINER_POLICY, Policy
from agent.model.quantity import MEMORY, STEP, Amounts, Resource, round_up
from agent.model.size import Size, Sizes
from agent.sizing.usage.demand import Estimate

ALL = 100


class Reserve(Struct, frozen=True, gc=False):
    """The rule for one resource of one container."""

    percent: int = 0
    most: int = 0
    """The template's request, or a lower `maxAllowed`. No reserve takes a request beyond it."""
    authored: int = 0
    """The request that the template's author chose, before any suggestion of daemonfit's was committed."""
    busiest: int = 0
    """The usual need of the fleet's busiest nodes, or 0 if that is not known."""
    incident: int = 0
    """The peak of a recent incident on this node."""

    def added_to(self, need: int) -> int:
        """Returns the request that covers `need` and keeps the reserve. It never falls as the need rises."""
        if need >= self.most or not self.percent:
            return need
        if self.percent == ALL:
            return self.most
        # An estimate runs this for every sample, so `min` and `max` are spelled out.
        burst_room = self.authored - (self.busiest if self.busiest > need else need)
        burst_room = burst_room if burst_room > need else need
        if self.incident:
            burst_room = max(burst_room, min(self.incident, self.most) - need)
        return request if (request := need + burst_room * self.percent // ALL) < self.most else self.most

    def knowing(self, estimate: Estimate | None) -> "Reserve":
        """An incident shows that the burst room is needed here, whatever the busiest nodes use."""
        return replace(self, incident=estimate.incident) if estimate and estimate.incident else self

    def around(self, estimate: Estimate | None) -> Estimate | None:
        """Moves the estimate's band with its target, so that a reserve makes no more resizes than need alone would."""
        if estimate is None or not self.percent:
            return estimate
        low, target, high = map(self.knowing(estimate).added_to, (estimate.low, estimate.target, estimate.high))
        return replace(estimate, low=low, target=target, high=high)


NO_RESERVE = Reserve()


def reserve_for(
    policy: Policy | None, container: str, resource: Resource, template: Sizes, authored: dict[str, Amounts]
) -> Reserve:
    """Without a policy it is a default policy's, so that a recommendation is what such a policy would set."""
    own = policy.for_container(container) if policy else DEFAULT_CONTAINER_POLICY
    if not own.reserve_percent:
        return NO_RESERVE
    request = template.get(container, Size()).requests.get(resource, 0)
    # A CPU request is a weight, and a piece of work takes as long on a quiet node as on a busy one.
    busiest = policy.fleet.busiest.get(container, {}).get(MEMORY, 0) if policy and resource == MEMORY else 0
    return Reserve(
        percent=own.reserve_percent,
        most=min(request, own.max_allowed.get(resource, request)),
        authored=max(request, authored.get(container, {}).get(resource, 0)),
        busiest=busiest,
    )


def with_reserves(
    needs: dict[str, Amounts], policy: Policy, template: Sizes, authored: dict[str, Amounts]
) -> dict[str, Amounts]:
    """Adds the reserve to needs that the fleet predicts, by container."""

    def request(name: str, resource: Resource, need: int) -> int:
        return round_up(reserve_for(policy, name, resource, template, authored).added_to(need), STEP[resource])

    return {name: {r: request(name, r, need) for r, need in amounts.items()} for name, amounts in needs.items()}
