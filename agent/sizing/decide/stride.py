"""Makes a growth in place count: it goes ahead of a ramp, and is not made for a crumb of free room."""

from collections.abc import Iterable

from agent.model.quantity import CPU, MEMORY, MI, Amounts, round_down
from agent.model.reason import Reason
from agent.model.size import Change, Sizes
from agent.sizing.fit import Cap
from agent.sizing.runtime import runtime_ceiling
from agent.sizing.situation import Situation

FREE_SHARE = 0.5
"""A guess leaves the rest of the free room to the needs of others."""
CRUMB_OF_WANT, CRUMB_OF_REQUEST = 0.1, 0.25
LARGEST_CRUMB: Amounts = {CPU: 10, MEMORY: 16 * MI}


def ahead_of_ramps(situation: Situation, sizes: Sizes, moves: Iterable[Change]) -> Sizes:
    """Adds its lead to each container whose memory grows to `sizes`. No limit rises that would not have."""
    growing = {(move.container, move.kind) for move in moves if move.resource == MEMORY and move.after > move.before}
    if not growing:
        return sizes
    pod, ahead = situation.pod, dict(sizes)
    spare = (situation.room.free[MEMORY] + pod.reserved()[MEMORY] - pod.requests(sizes)[MEMORY]) * FREE_SHARE
    for container in pod.sized_containers:
        name, estimate = container.name, situation.estimate(container.name, MEMORY)
        if not (estimate and growing & {(name, "request"), (name, "limit")}):
            continue
        if (lead := round_down(min(estimate.lead, spare), MI)) <= 0:
            continue
        request, limit = sizes[name].requests.get(MEMORY, 0), sizes[name].limits.get(MEMORY)
        if limit and (name, "limit") in growing and runtime_ceiling(situation, container) is None:
            limit += lead
        reserve = situation.reserve(name, MEMORY).knowing(estimate)
        wanted = max(round_down(reserve.added_to(estimate.target + lead), MI), request)
        ahead[name] = sizes[name].replacing(MEMORY, min(wanted, limit or wanted), limit)
        spare -= lead
    return ahead


def is_a_crumb(move: Change, caps: Iterable[Cap], fresh: Amounts) -> bool:
    """Says whether the free room meets little of a request's want, or is about to meet more of it."""
    gain, slot = move.after - move.before, (*move[:3], Reason.NO_ROOM)
    cap = next((each for each in caps if (each.container, each.resource, each.kind, each.reason) == slot), None)
    if cap is None or gain <= 0:
        return False
    want = cap.wanted - move.before
    is_small = gain < min(move.before * CRUMB_OF_REQUEST, LARGEST_CRUMB[move.resource], want * CRUMB_OF_WANT)
    return is_small or fresh.get(move.resource, 0) > gain * CRUMB_OF_REQUEST
