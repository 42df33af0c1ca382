"""What a week of hourly peaks says about memory's spikes. A step, a start-up or what every day has is no spike."""

from itertools import cycle, islice

from agent.model.quantity import MI

DAY_HOURS = 24
WEEK_DAYS = 7
WEEK_HOURS = WEEK_DAYS * DAY_HOURS
UNSEEN = -1

USUAL_SHARE = 0.9
"""Of a week's hours. Those that peak higher are its spikes."""
LEAST_HOURS = 12
"""Fewer say nothing about a day, or about what is usual."""
LEAST_USUAL = 8 * MI
"""One ordinary allocation is no multiple of a tiny container's use."""
PERCENT_STEP = 5
MOST_PERCENT = 700
"""Eight times the usual peak is where an incident begins."""

Spikes = tuple[int, ...]
"""For each day of the week in UTC, by how many percent its highest spike exceeded the usual peak, or `UNSEEN`."""

_DAY_OF_HOUR = [hour // DAY_HOURS for hour in range(WEEK_HOURS)]


def usual_peak(peaks: list[float]) -> float:
    """Here and in `highest_spike`, `peaks` are those of the observed hours, oldest first."""
    usual, end = sorted(peaks)[int(len(peaks) * USUAL_SHARE)], len(peaks)
    if end < 2 * DAY_HOURS:
        return usual
    return max(usual, min([max(peaks[stop - DAY_HOURS : stop]) for stop in range(end, DAY_HOURS - 1, -DAY_HOURS)]))


def highest_spike(peaks: list[float], usual: float) -> float:
    """Returns how far it stood above the usual peak."""
    start, end = 0, len(peaks)
    while peaks[start] > usual:
        start += 1
    while peaks[end - 1] > usual:
        end -= 1
    return max(max(peaks[start:end]) - usual, 0)


def daily_spikes(week: list[float], first_hour: int, usual: float) -> Spikes:
    """A spike counts once it is over, for the day of the hour before it, so that midnight does not make it two."""
    highest, hours = [usual] * WEEK_DAYS, [0] * WEEK_DAYS
    began, top = None, usual
    for day, peak in zip(islice(cycle(_DAY_OF_HOUR), first_hour % WEEK_HOURS, None), week, strict=False):
        if peak == UNSEEN:
            continue
        hours[day] += 1
        if peak <= usual:
            if began is not None and top > highest[began]:
                highest[began] = top
            began, top = day, usual
        elif peak > top:
            top = peak
    step = max(usual, LEAST_USUAL) * PERCENT_STEP / 100
    return tuple(
        min(round((top - usual) / step) * PERCENT_STEP, MOST_PERCENT) if seen >= LEAST_HOURS else UNSEEN
        for top, seen in zip(highest, hours, strict=True)
    )
