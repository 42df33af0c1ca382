"""Drops a stretch of time from a daemon's record, for `daemonfit forget`.

Usage is made anew from the hourly peaks that remain, so nothing that was derived from the stretch can stay behind.
What is going on at this moment stays, and so does what protects the pod: the limits that its starts need, and a
shrink that it failed after.
"""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from agent.model.control import MAX_FORGETS, Forget
from agent.model.pod import Container, OomKill, Pod
from agent.model.policy import FleetStatus, Policy
from agent.model.quantity import DAY, HOUR, MEMORY, RESOURCES
from agent.model.report import DaemonReport
from agent.model.settings import Settings
from agent.sizing.recommend import STALE_INTERVALS
from agent.sizing.state.record import DaemonRecord
from agent.sizing.usage.demand import UNSEEN, WEEK_HOURS, Demand, Week, hour_of
from agent.sizing.usage.history import ContainerHistory
from agent.sizing.usage.leak import Troughs
from agent.sizing.usage.memory import Usual

_NOT_FROM_USAGE = ("autoscaler", "shrink_stop", "tight", "owner", "net")
_STAND_UNTIL_RELEARNED = ("reference", "groups")
"""Running pods are held at these, whatever their own history says."""


def forget(record: DaemonRecord, pod: Pod | None, orders: Iterable[Forget], now: float, settings: Settings) -> None:
    """Applies those of the orders that are new to the record. It comes before any further reading is taken in."""
    down = {each.name for each in pod.sized_containers if _is_down(pod, each)} if pod else set()
    for order in orders:
        if order.id in record.forgotten:
            continue
        pending = {earlier: until for earlier, until in record.forgotten.items() if now < until + DAY}
        record.forgotten = pending | {order.id: order.until or now + 365 * DAY}
        changed = False
        for name, history in record.containers.items():
            had_trouble = _drop_trouble(history, order, now, is_down=name in down)
            record.rescues = 0 if had_trouble else record.rescues
            changed |= _drop_usage(history, order, now, settings) or had_trouble
        if changed:
            record.forgot_at, record.birth_requests = now, {}
            record.report = record.report and _without_usage(record.report)


def without_lessons(policy: Policy, orders: Iterable[Forget]) -> Policy:
    """Returns the policy without what the fleet has learned, if that is from before one of the orders.

    The coordinator starts again from this, and agents go by it until the coordinator has. An order for one node drops
    nothing here: the other nodes still teach the same.
    """
    known, own = policy.fleet, [order.id for order in orders if order.workload == policy.target and not order.node]
    if set(own) <= set(known.forgotten):
        return policy
    # An order that has run out stays listed, since a node's clock may be behind.
    past = [each for each in known.forgotten if each not in own][-MAX_FORGETS:]
    kept = {name: getattr(known, name) for name in (*_NOT_FROM_USAGE, *_STAND_UNTIL_RELEARNED)}
    return replace(policy, fleet=FleetStatus(**kept, forgotten=(*past, *own)))


def is_forgotten(kill: OomKill, pod: Pod, container: Container, orders: Iterable[Forget]) -> bool:
    """An agent that was away learns of a kill from the pod's status only after it has forgotten that time."""
    return not _is_down(pod, container) and any(order.spans(kill.time) for order in orders)


def awaits_a_reading(record: DaemonRecord, pod: Pod | None, now: float, settings: Settings) -> bool:
    """Says whether the pod's present use is still to be seen, without which no size can be judged."""
    if pod is None or not has_just_forgotten(record, now, settings):
        return False
    running = (record.containers[each.name] for each in pod.sized_containers if each.running)
    return any(len(history.sampled_at) < len(RESOURCES) for history in running)


def has_just_forgotten(record: DaemonRecord, now: float, settings: Settings) -> bool:
    return record.forgot_at is not None and abs(now - record.forgot_at) <= STALE_INTERVALS * settings.sample_interval


def _is_down(pod: Pod, container: Container) -> bool:
    """The kill of such a container is all that is known of its present use."""
    return not (container.running or pod.has_completed(container))


def _drop_trouble(history: ContainerHistory, order: Forget, now: float, *, is_down: bool) -> bool:
    """Drops a kill and a climb within the stretch, and returns whether there was one."""
    found = False
    history.earlier_kills = [each for each in history.earlier_kills if not order.spans(each.kill.time)]
    if history.kill and order.spans(history.kill.time) and not is_down:
        history.return_to_earlier_kill()
        found = True
    if history.climb and order.spans(history.climb.time) and not history.is_climbing(now):
        history.climb, history.climb_repeats, history.climb_peak, history.spike_is_over = None, 0, 0, False
        found = True
    return found


def _drop_usage(history: ContainerHistory, order: Forget, now: float, settings: Settings) -> bool:
    """Returns whether any reading was within the stretch."""
    changed = False
    for resource in RESOURCES:
        demand, last = history.demand(resource), history.sampled_at.get(resource, now)
        if (rest := _without(demand, order, last)) is demand:
            continue
        if resource == MEMORY:
            lost = min(order.since, last) - order.start
            history.memory, history.troughs = rest, Troughs()
            history.usual = _without_highest(history.usual, lost) if rest.use else Usual()
        else:
            history.cpu = rest
        evidence = history.evidence_seconds.get(resource, 0) if now - last <= settings.warmup else 0
        history.evidence_seconds[resource] = min(evidence, rest.observed_seconds)
        history.sampled_at.pop(resource, None)  # Nothing is made smaller before the next reading.
        changed = True
    history.throttling, history.starvation = (
        None if each and order.spans(each.time) else each for each in (history.throttling, history.starvation)
    )
    if history.waits.waited_at is not None and order.spans(history.waits.waited_at):
        history.waits = replace(history.waits, waited_at=None, returns=0)
    return changed


def _without(demand: Demand, order: Forget, last: float) -> Demand:
    """Returns `demand` itself if the stretch is no part of it. `last` is the time of its latest reading."""
    if demand.use is None:
        return demand
    if demand.burst and demand.calm and order.spans(demand.burst.started_at):
        return _without(replace(demand.calm, incident=demand.incident), order, last)
    week = demand.use.week
    peaks = _hourly_peaks(week)
    dropped = [hour for hour in peaks if hour_of(order.start) <= hour <= hour_of(order.since)]
    if last < order.start or not (dropped or last - demand.observed_seconds <= order.since):
        return demand
    kept = {hour: peak for hour, peak in peaks.items() if hour not in dropped}
    # Hourly levels hide the noise within an hour, so a noisy daemon's CPU need can be a third lower for a while.
    rest = Demand(demand.resource)
    left = demand.observed_seconds - sum(week.hour_seconds if hour == week.hour else HOUR for hour in dropped)
    for hour, peak in kept.items():
        seconds = min(max(left / len(kept), 1), HOUR)
        rest.observe(hour * HOUR + seconds, peak, seconds, math.inf)
    if rest.use is None:
        return rest
    rest.observed_seconds = max(rest.observed_seconds, left)
    # An hour of CPU has only its lasting level, and a limit goes by the highest sample.
    earlier = max(_days_before(demand, last - order.start), default=0)
    rest.daily_peaks[0] = max(rest.daily_peaks[0], earlier)
    # A burst that began outside the stretch is judged as it would have been.
    rest.burst, rest.calm = demand.burst, demand.calm and _without(demand.calm, order, last)
    if demand.incident and not order.spans(demand.incident.started_at):
        rest.incident = demand.incident
    rest.keep_within(demand)
    return rest


def _hourly_peaks(week: Week) -> dict[int, float]:
    """Returns them by their hour, oldest first."""
    peaks = {hour: week.at(hour) for hour in range(week.hour - WEEK_HOURS, week.hour) if week.at(hour) != UNSEEN}
    return peaks | ({week.hour: week.hour_peak} if week.hour_seconds else {})


def _days_before(demand: Demand, seconds: float) -> list[int]:
    """Returns the peaks of the days that ended more than `seconds` before the latest reading."""
    return demand.daily_peaks[: -1 - math.ceil(max(seconds - demand.observed_seconds % DAY, 0) / DAY)]


def _without_highest(usual: Usual, seconds: float) -> Usual:
    """It does not know when each level was seen. Without the highest, it is no higher than without the stretch."""
    levels = {}
    for level, spent in sorted(usual.levels.items(), reverse=True):
        if spent > seconds:
            levels[level] = spent - seconds
        seconds = max(seconds - spent, 0)
    return Usual(levels, sum(levels.values()))


def _without_usage(entry: DaemonReport) -> DaemonReport:
    """An entry outlives its pod, and no step would write that one anew."""
    figures = ("used", "need", "usual", "reserve", "burst", "incident", "spikes", "recommended", "birth")
    return replace(entry, **{name: {} for name in figures}, rescues=0, kills=0)
