"""The page's plots of one DaemonSet over time, in pixels, at a resolution that shows an incident.

A column of pixels has the highest value of its time, so a burst of minutes shows in a month. A close-up has its shape.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import NamedTuple

from agent.cli.savings.plot import HEIGHT, WIDTH, Axis
from agent.fleet.history.day import Levels, Moment
from agent.insight.savings.tally import DaemonSetTally, Stretch
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, MINUTE, STEP, Resource

KEYS = {
    "needed": "need",
    "reserved": "reserve",
    "applied": "request",
    "used": "peak use",
    "limit": "limit",
    "template": "template's request",
    "hurt": "harm",
}
COLUMN = 2
CLOSE_UP_SECONDS = 2 * HOUR
BURST_FACTOR = 1.25
"""Use that rises by less than this gets no close-up."""
LIMIT_SHOWN_WITHIN = 2
"""A limit far above everything else would flatten the other lines."""
TICKS = 6
_TICK_SECONDS = (
    *(n * MINUTE for n in (1, 2, 5, 10, 20, 30)),
    *(n * HOUR for n in (1, 2, 4, 6, 12)),
    DAY,
    2 * DAY,
    7 * DAY,
)

_FIGURES: dict[str, Callable[[Levels], int]] = {
    "reserved": lambda levels: levels.need + levels.reserve,
    "needed": lambda levels: levels.need,
    "template": lambda levels: levels.template,
    "limit": lambda levels: levels.limit,
    "used": lambda levels: levels.used,
    "applied": lambda levels: levels.request,
}
"""They are drawn in this order, so the need covers the lower part of the reserve's area."""
_AREAS = ("reserved", "needed")


class Course(NamedTuple):
    caption: str
    times: list[tuple[int, str]]
    up: Axis
    paths: dict[str, str]
    """This has SVG path data for those of `KEYS` that show."""


def courses(tally: DaemonSetTally) -> Iterator[Course]:
    """Yields pairs of plots, of the average pod and of the highest: memory, a close-up of its worst time, and CPU."""
    if not (stretches := tally.stretches):
        return
    whole = stretches[0].start, max(stretches[-1].end, stretches[0].start + MINUTE)
    views = [("Memory", MEMORY, whole), ("CPU", CPU, whole)]
    if whole[1] - whole[0] > 2 * CLOSE_UP_SECONDS and (worst := _worst_time(tally, *whole)):
        start = min(max(worst - CLOSE_UP_SECONDS / 4, whole[0]), whole[1] - CLOSE_UP_SECONDS)
        views.insert(1, (f"Memory on {_label(start, DAY)}, close up,", MEMORY, (start, start + CLOSE_UP_SECONDS)))
    for name, resource, span in views:
        for is_highest, which in (False, "of the average pod"), (True, "at its highest on any node"):
            if course := _course(f"{name} {which}", tally, resource, span, is_highest=is_highest):
                yield course


def _worst_time(tally: DaemonSetTally, start: float, end: float) -> float | None:
    """Returns when it was last hurt, or else when its use of memory rose most."""
    if hurt := [time for time in tally.harm_times if start <= time <= end]:
        return max(hurt)
    uses = [(each.moment.highest_memory.used, each.start) for each in tally.stretches]
    rises = [(now - then, time) for (then, _), (now, time) in pairwise(uses) if 0 < BURST_FACTOR * then < now]
    return max(rises)[1] if rises else None


def _course(
    caption: str, tally: DaemonSetTally, resource: Resource, span: tuple[float, float], *, is_highest: bool
) -> Course | None:
    start, end = span
    columns = _columns([each for each in tally.stretches if each.end >= start and each.start < end], start, end)

    def amount(figure: Callable[[Levels], int], moment: Moment) -> float:
        if is_highest:
            return figure(moment.highest_memory if resource == MEMORY else moment.highest_cpu)
        return figure(moment.memory if resource == MEMORY else moment.cpu) / moment.pods

    lines = {
        name: [max((amount(figure, each) for each in column), default=0) * STEP[resource] for column in columns]
        for name, figure in _FIGURES.items()
    }
    if not (top := max(max(line) for name, line in lines.items() if name != "limit")):
        return None
    lines["limit"] = [limit if limit <= LIMIT_SHOWN_WITHIN * top else 0 for limit in lines["limit"]]
    up = Axis(resource, max(top, *lines["limit"]), HEIGHT)

    def x(time: float) -> int:
        return round((time - start) / (end - start) * WIDTH)

    paths = {
        name: _steps([HEIGHT - up.at(each) if each else None for each in line], is_area=name in _AREAS)
        for name, line in lines.items()
    }
    paths["hurt"] = "".join(f"M{at} -12v9" for at in sorted({x(t) for t in tally.harm_times if start <= t <= end}))
    step = next((each for each in _TICK_SECONDS if (end - start) / each <= TICKS), _TICK_SECONDS[-1])
    times = [(x(time), _label(time, step)) for time in range(-(-int(start) // step) * step, int(end) + 1, step)]
    return Course(caption, times, up, {name: path for name, path in paths.items() if path})


def _columns(stretches: Sequence[Stretch], start: float, end: float) -> list[list[Moment]]:
    """Gives each column the moments that hold in any of its time."""
    columns: list[list[Moment]] = [[] for _ in range(WIDTH // COLUMN)]
    scale = len(columns) / (end - start)
    for each in stretches:
        first = max(int((each.start - start) * scale), 0)
        for column in columns[first : max(round((each.end - start) * scale), first + 1)]:
            column.append(each.moment)
    return columns


def _steps(heights: Sequence[int | None], *, is_area: bool) -> str:
    """Draws a step for each height, and leaves a gap where there is none."""
    path, x, is_drawing = "", 0, False
    for y, run in groupby([*heights, None]):
        if y is None:
            path += f"V{HEIGHT}Z" if is_area and is_drawing else ""
        elif not is_drawing:
            path += f"M{x} {HEIGHT}V{y}" if is_area else f"M{x} {y}"
        else:
            path += f"V{y}"
        x, is_drawing = x + COLUMN * len(list(run)), y is not None
        path += f"H{x}" if is_drawing else ""
    return path


def _label(time: float, step: int) -> str:
    return f"{datetime.fromtimestamp(time, UTC):{'%b %d' if step >= DAY or not time % DAY else '%H:%M'}}"
