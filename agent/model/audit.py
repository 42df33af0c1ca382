"""What the audit lines of the agent and of the coordinator have in common."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from agent.model.control import AnyOrder, Forget, Orders, Pause, Pin
from agent.model.policy import Policy
from agent.model.wire import format_time, to_wire


class OrderLine(NamedTuple):
    event: str
    reason: str
    message: str
    order: AnyOrder
    fields: dict[str, Any]


def policy_fields(policy: Policy | None) -> dict[str, Any]:
    if policy is None:
        return {}
    fields = {"policy": policy.name, "policyGeneration": policy.generation}
    return fields | ({"generatedBy": policy.generated_by} if policy.generated_by else {})


def order_lines(before: Orders, after: Orders, now: float) -> Iterator[OrderLine]:
    """For each order that has ended, and then for each that has begun."""
    for order in (each for each in before.all if each not in after.all):
        reason, how = ("Withdrawn", "was withdrawn or replaced") if order.holds_at(now) else ("Expired", "has run out")
        yield OrderLine(f"{_kind(order)}-ended", reason, f"this order {how}: {order}", order, order_fields(order))
    for order in (each for each in after.all if each not in before.all):
        yield OrderLine(
            _kind(order), order.state if isinstance(order, Pause) else "Pinned", str(order), order, order_fields(order)
        )
    for forget in (each for each in after.forgets if each not in before.forgets):
        yield OrderLine("forget", "Forgotten", str(forget), forget, order_fields(forget))


def _kind(order: Pause | Pin) -> str:
    return "pin" if isinstance(order, Pin) else "pause"


def order_fields(order: AnyOrder) -> dict[str, Any]:
    since, until = (time and format_time(time) for time in (order.since, order.until))
    fields = {"daemonSet": order.daemon_set, "order": order.id, "by": order.by, "why": order.reason}
    own: dict[str, Any]
    if isinstance(order, Forget):
        own = {"start": order.start and format_time(order.start)}
    else:
        own = {"pinned": to_wire(order.sizes)} if isinstance(order, Pin) else {"keepRescue": order.keep_rescue}
    return {name: value for name, value in (fields | {"since": since, "until": until} | own).items() if value}
