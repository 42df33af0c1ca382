"""The sizes with which no container starts, on any node."""

from agent.model.quantity import CPU, GI, MEMORY, Amounts, format_quantity
from agent.model.size import Size
from agent.sizing.recommend import LOWEST_CPU_LIMIT, MIN_REQUEST

LARGEST: Amounts = {CPU: 8192 * 1000, MEMORY: 2**20 * GI}
"""Linux counts no more cores, and no machine has a pebibyte."""


def why_unstartable(size: Size) -> str | None:
    """A request counts as a limit does, since in a Guaranteed pod it is one."""
    for kind, amounts in (("request", size.requests), ("limit", size.limits)):
        for resource, amount in amounts.items():
            least = LOWEST_CPU_LIMIT if (resource, kind) == (CPU, "limit") else MIN_REQUEST[resource]
            value = f"a {resource} {kind} of {format_quantity(resource, amount)}"
            if amount < least:
                unit = "; write mebibytes as in 512Mi" if resource == MEMORY else ""
                return f"{value} is less than {format_quantity(resource, least)}{unit}"
            if amount > LARGEST[resource]:
                return f"{value} is more than any machine has; check the unit"
    for resource, limit in size.limits.items():
        if size.requests.get(resource, 0) > limit:
            return f"the {resource} request is above the {resource} limit"
    return None
