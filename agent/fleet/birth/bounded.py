"""The size at which a new pod starts."""

from agent.model.namespace import LimitRule
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.quantity import RESOURCES, Amounts
from agent.model.size import Size, Sizes
from agent.sizing.constraints.bounds import Frame
from agent.sizing.constraints.fit import fit
from agent.sizing.constraints.frames import heap_floors
from agent.sizing.recommend import MIN_REQUEST


def birth_sizes(
    pod: Pod,
    wanted: Sizes,
    reported_template: Sizes,
    policy: Policy,
    rules: tuple[LimitRule, ...],
    room: Amounts,
    quota: Size,
) -> Sizes:
    """Valid sizes for `pod`, which has its template's. `wanted` comes from a report and is not trusted.

    `room` is the most that the whole pod may request if it is enlarged, and `quota` what ResourceQuotas leave it.
    """
    template = pod.spec_sizes
    adjusted: Sizes = {}
    for name, size in template.items():
        want, then = wanted.get(name, size), reported_template.get(name, Size())
        adjusted[name] = Size(
            _follow_template(want.requests, then.requests, size.requests),
            _follow_template(want.limits, then.limits, size.limits),
        )
    budget = {resource: room.get(resource, 0) for resource in RESOURCES}
    frame = Frame(
        pod=pod,
        policy=policy,
        template=template,
        current=template,
        budget=budget,
        quota=quota,
        rules=rules,
        limit_floors=heap_floors(pod),
    )
    return fit(adjusted, frame).sizes


def _follow_template(wanted: Amounts, then: Amounts, now: Amounts) -> Amounts:
    """A person's edit since the report wins if it is an increase, or if daemonfit had never moved that value."""
    amounts = dict(now)
    for resource, amount in wanted.items():
        if amount != then.get(resource):
            raised = now.get(resource, 0) > then.get(resource, 0)
            amounts[resource] = max(amount, now[resource] if raised else min(MIN_REQUEST[resource], amount or 1), 1)
    return amounts
