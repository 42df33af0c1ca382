"""Inline SVG for the node's page. Only numbers go in, so nothing here needs escaping."""

from collections.abc import Iterable, Sequence

from agent.daemon.web.timeline import Point
from agent.model.quantity import STEP, Resource, describe_quantity
from agent.model.wording import duration

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 440, 130, 52, 8, 18
LIMIT_SHOWN_WITHIN = 6
"""A limit far above everything else would flatten the other lines."""


def usage_chart(resource: Resource, points: Sequence[Point]) -> str:
    if len(points) < 2:
        return '<p class="muted">No readings yet.</p>'
    start, span = points[0].time, max(points[-1].time - points[0].time, 1)
    highest = max(max(point.usage, point.request) for point in points) or 1
    top = max(
        highest, *(point.limit for point in points if point.limit <= highest * LIMIT_SHOWN_WITHIN), STEP[resource]
    )
    floor = HEIGHT - BOTTOM

    def x(time: float) -> str:
        return f"{LEFT + (time - start) / span * (WIDTH - LEFT - 2):.1f}"

    def y(amount: float) -> str:
        return f"{floor - amount / top * (floor - TOP):.1f}"

    def steps(amounts: Iterable[float]) -> str:
        path, drawing = "", False
        for point, amount in zip(points, amounts, strict=True):
            path += f"H{x(point.time)}" if drawing else ""
            if shown := 0 < amount <= top:
                path += f"V{y(amount)}" if drawing else f"M{x(point.time)},{y(amount)}"
            drawing = shown
        return path

    area = "".join(f"L{x(point.time)},{y(point.usage)}" for point in points)
    return (
        f'<svg class="chart" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{resource} use, request and limit">'
        f'<path class="axis" d="M{LEFT},{TOP}V{floor}H{WIDTH}"/>'
        f'<path class="usage" d="M{LEFT},{floor}{area}V{floor}Z"/>'
        f'<path class="limit" d="{steps(point.limit for point in points)}"/>'
        f'<path class="request" d="{steps(point.request for point in points)}"/>'
        f'<text x="{LEFT - 5}" y="{TOP + 4}" text-anchor="end">{describe_quantity(resource, top)}</text>'
        f'<text x="{LEFT - 5}" y="{floor}" text-anchor="end">0</text>'
        f'<text x="{LEFT}" y="{HEIGHT - 3}">{duration(span)} ago</text>'
        f'<text x="{WIDTH}" y="{HEIGHT - 3}" text-anchor="end">now</text></svg>'
    )


def stacked_bar(parts: Sequence[tuple[str, float]]) -> str:
    """Each part is a CSS class and an amount."""
    whole, left, bars = sum(amount for _, amount in parts) or 1, 0.0, ""
    for kind, amount in parts:
        width = 100 * amount / whole
        bars += f'<rect class="{kind}" x="{left:.2f}" width="{width:.2f}" height="1"/>'
        left += width
    return f'<svg class="bar" viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true">{bars}</svg>'
