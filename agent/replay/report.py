"""A replay as one HTML page that needs nothing else."""

import math
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2

from agent.model.quantity import DAY, GI, HOUR, MI
from agent.replay import output
from agent.replay.output import Summary, by_workload
from agent.replay.play import Method, Player
from agent.replay.score import EMPTY, SLOTS, PlotSeries

DRAWN_PER_WORKLOAD = 4
DRAWN_WORKLOADS = 100
PLOT_WIDTH = 2 * SLOTS
PLOT_HEIGHT = 120


class Tick(NamedTuple):
    position: int
    label: str


class Chart(NamedTuple):
    title: str
    levels: list[Tick]
    use: str
    """SVG path data, as are the next two."""
    daemonfit: str
    vpa: str


def render_report(summary: Summary, players: Sequence[Player]) -> str:
    groups = sorted(by_workload(players).items(), key=lambda item: -sum(p.use.memory_bytes for p in item[1]))
    drawn = {
        name: {player.instance.node: _charts(player.timeline) for player in _spread(group) if player.timeline}
        for name, group in groups[:DRAWN_WORKLOADS]
    }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(
        summary=summary,
        drawn=drawn,
        output=output,
        Method=Method,
        width=PLOT_WIDTH,
        height=PLOT_HEIGHT,
        times=_time_ticks(summary.length_seconds),
        unscored_width=round(PLOT_WIDTH * summary.unscored_seconds / (summary.length_seconds or 1)),
    )


def _spread(players: list[Player]) -> list[Player]:
    """The busiest, the quietest and a few between."""
    ranked = sorted(players, key=lambda player: -player.use.memory_bytes / max(player.use.samples, 1))
    if len(ranked) <= DRAWN_PER_WORKLOAD:
        return ranked
    return [ranked[step * (len(ranked) - 1) // (DRAWN_PER_WORKLOAD - 1)] for step in range(DRAWN_PER_WORKLOAD)]


def _charts(timeline: PlotSeries) -> list[Chart]:
    return [
        _chart("CPU", timeline.cpu, ((1, "m"), (1000, ""))),
        _chart("Memory", timeline.memory, ((MI, "Mi"), (GI, "Gi"))),
    ]


def _chart(title: str, lines: Sequence[Sequence[float]], units: tuple[tuple[int, str], tuple[int, str]]) -> Chart:
    highest = max(map(max, lines))
    unit, suffix = units[1] if highest >= 2 * units[1][0] else units[0]
    step = _round_step(highest / unit / 4)
    steps = math.ceil(highest / unit / step)
    levels = [
        Tick(round(PLOT_HEIGHT * (1 - n / steps)), f"{n * step:g}{suffix if n else ''}") for n in range(steps + 1)
    ]
    use, daemonfit, vpa = lines
    top = steps * step * unit
    return Chart(title, levels, _path(use, top, filled=True), _path(daemonfit, top), _path(vpa, top))


def _path(values: Sequence[float], top: float, filled: bool = False) -> str:
    """Steps, broken where the trace has a gap."""
    seen = [slot for slot, value in enumerate(values) if value != EMPTY]
    steps = [after - before for before, after in zip(seen, [*seen[1:], SLOTS], strict=True)]
    usual = sorted(steps)[(len(steps) - 1) // 2]
    parts, level = [], None
    for slot, step in zip(seen, steps, strict=True):
        x, y = slot * PLOT_WIDTH // SLOTS, round(PLOT_HEIGHT * (1 - values[slot] / top))
        if level is None:
            parts.append(f"M{x} {PLOT_HEIGHT}V{y}" if filled else f"M{x} {y}")
        elif y != level:
            parts.append(f"H{x}V{y}")
        level = y
        if step > 2 * usual or slot == seen[-1]:
            end = (slot + min(step, usual)) * PLOT_WIDTH // SLOTS
            parts.append(f"H{end}V{PLOT_HEIGHT}Z" if filled else f"H{end}")
            level = None
    return "".join(parts)


def _time_ticks(length: float) -> list[Tick]:
    if not length:
        return []
    unit, suffix = (DAY, "d") if length >= 3 * DAY else (HOUR, "h") if length >= 3 * HOUR else (60, "min")
    step = _round_step(length / unit / 8)
    ticks = range(int(length / unit / step) + 1)
    return [Tick(round(PLOT_WIDTH * n * step * unit / length), f"{n * step:g} {suffix}") for n in ticks]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)
