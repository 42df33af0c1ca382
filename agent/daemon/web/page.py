"""The node's page for people: no script, no outside asset, and every name escaped."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from string import Template
from typing import Any

from agent import __version__
from agent.daemon.sampling.daemon import Daemon, Point
from agent.model.decision import Hold
from agent.model.harm import KEPT_SECONDS, HarmRecord, count_harms, describe_harms
from agent.model.node import Node
from agent.model.pod import WHOLE_POD, Container, Pod
from agent.model.quantity import MEMORY, MI, RESOURCES, STEP, Resource, describe_quantity, total
from agent.model.reason import ROUTINE
from agent.model.report import NodeReserve
from agent.model.sample import Memory
from agent.model.size import Size
from agent.model.wording import duration
from agent.sizing.split import Split, describe_freeable, describe_node_reserve
from agent.sizing.usage.memory import process_bytes

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 440, 130, 52, 8, 18
LIMIT_SHOWN_WITHIN = 6
"""A limit far above everything else would flatten the other lines."""

DECISIONS_SHOWN = 15
_TITLES = {"cpu": "CPU", "memory": "Memory"}


def render_page(
    name: str,
    node: Node | None,
    pods: Iterable[Pod],
    reserve: NodeReserve | None,
    daemons: Sequence[Daemon],
    splits_of: Callable[[Daemon], Mapping[str, Split]],
    recent: Sequence[Mapping[str, Any]],
    notice: str,
    now: float,
) -> str:
    """`pods` are all that are bound to the node."""
    present = [(daemon, daemon.pod) for daemon in daemons if daemon.pod]
    # Those that were hurt come first, and then those with a policy: they are what people come to see.
    present.sort(key=lambda each: (not _harms_of(each[0], now), each[0].policy is None, each[0].workload))
    may_shrink = not any(harm.suspect for daemon in daemons for harm in _harms_of(daemon, now))
    running = [pod for pod in pods if not pod.finished]
    of_daemons, of_others = (total(p.reserved() for p in running if bool(p.workload) == kind) for kind in (True, False))
    template = Template((pkgutil.get_data(__name__, "page.html") or b"").decode())
    return template.substitute(
        node=escape(name),
        version=__version__,
        notice=f'<p class="notice">{escape(notice)}</p>' if notice else "",
        harm=_harm(daemons, now),
        room="".join(_room(r, node.allocatable[r], of_daemons[r], of_others[r]) for r in RESOURCES) if node else "",
        reserve=_reserve(reserve) if reserve else "",
        daemons="".join(_daemon(d, pod, splits_of(d), may_shrink=may_shrink) for d, pod in present)
        or '<p class="muted">No daemon pods run here.</p>',
        decisions="".join(_decision(line) for line in list(reversed(recent))[:DECISIONS_SHOWN]),
    )


def _harms_of(daemon: Daemon, now: float) -> list[HarmRecord]:
    return [each for each in daemon.record.journal.harms if each.count_since(now - KEPT_SECONDS)]


def _harm(daemons: Sequence[Daemon], now: float) -> str:
    """Names each daemon that was hurt, with or without a pod now, the latest first."""
    found = []
    # The two pods of a surge share their harms.
    for daemon in {each.workload: each for each in daemons}.values():
        if not (records := _harms_of(daemon, now)):
            continue
        last, name = max(each.last_at for each in records), escape(str(daemon.workload))
        what = f"{describe_harms(count_harms(records, now - KEPT_SECONDS))}, last {duration(max(now - last, 0))} ago"
        verdict = "daemonfit is not the cause"
        if any(each.suspect for each in records):
            verdict = "daemonfit may be the cause; <code>daemonfit status</code> says why, and how to stop it"
        found.append((last, f'<p><b>{name}</b>: {what}. <br><span class="muted">{verdict}</span></p>'))
    if not found:
        return '<section><p class="calm">None.</p></section>'
    return f'<section class="hurt">{"".join(line for _, line in sorted(found, reverse=True))}</section>'


def _room(resource: Resource, allocatable: int, daemons: int, others: int) -> str:
    """The sum is that of `kubectl describe node`. Room that the agent has set aside is free all the same."""
    parts = [
        ("daemons", "daemons", daemons),
        ("others", "other pods", others),
        ("free", "free", allocatable - daemons - others),
    ]
    requested, whole = (describe_quantity(resource, each) for each in (daemons + others, allocatable))
    heading = f"{_TITLES[resource]}: {requested} requested, of {whole} allocatable"
    return f"<div><h4>{heading}</h4>{_breakdown(resource, parts)}</div>"


def _reserve(reserve: NodeReserve) -> str:
    tone = "warning" if reserve.falls_short else ""
    return f'<p class="{tone}"><b>Memory reserve</b> {escape(describe_node_reserve(reserve))}</p>'


def _daemon(daemon: Daemon, pod: Pod, splits: Mapping[str, Split], *, may_shrink: bool) -> str:
    policy, decision = daemon.policy, daemon.decision
    facts = f"{pod.name} · {pod.qos()} · " + (f"policy {policy.name} ({policy.mode})" if policy else "no policy")
    verdict = ""
    if decision:
        tone = "warning" if isinstance(decision, Hold) and decision.reason not in ROUTINE else "calm"
        badge = f'<b class="badge {tone}">{decision.reason} · {decision.reason.kind}</b>'
        verdict = f"<p>{badge} {escape(decision.message)}</p>"
    said = list(daemon.notes)
    if may_shrink and any(each.reserve for each in splits.values()):
        said.append(describe_freeable(total(each.freeable for each in splits.values())))
    notes = "".join(f'<p class="muted">{escape(note)}</p>' for note in said)
    containers = "".join(_container(daemon, each, splits.get(each.name)) for each in pod.sized_containers)
    title = f'<h3>{escape(str(daemon.workload))} <span class="muted">{escape(facts)}</span></h3>'
    return f"<section>{title}{verdict}{notes}{containers}</section>"


def _container(daemon: Daemon, container: Container, split: Split | None) -> str:
    name, template = container.name, (daemon.record.template or {}).get(container.name, Size())
    recommended = daemon.plan.recommended.get(name, Size()) if daemon.plan else Size()
    panels, title = "", "whole pod" if name == WHOLE_POD else escape(name)
    for resource in RESOURCES:
        figures = [
            ("request", "request", container.in_force.requests.get(resource)),
            ("limit", "limit", container.in_force.limits.get(resource)),
            ("", "recommended", recommended.requests.get(resource)),
            ("", "template", template.requests.get(resource)),
        ]
        if (asked := container.spec.requests.get(resource)) != container.in_force.requests.get(resource):
            figures.insert(1, ("", "in the pod's spec, not yet applied", asked))
        harm_times = [time for each in daemon.record.journal.harms for time in (each.first_at, each.last_at)]
        chart = usage_chart(resource, list(daemon.timelines.get((name, resource), ())), harm_times)
        legend = _legend(resource, figures)
        if split and (kept := split.reserve.get(resource)):
            legend += _legend(resource, [("", "recommended = need", split.need.get(resource)), ("", "+ reserve", kept)])
        panels += f"<div><h4>{title} · {_TITLES[resource]}</h4>{chart}{legend}</div>"
    memory = daemon.record.containers[name].last_memory
    consists = f"<h4>What its memory is</h4>{_breakdown(MEMORY, _memory_parts(memory))}" if memory else ""
    return f'<div class="pair">{panels}</div>{consists}'


def _memory_parts(memory: Memory) -> list[tuple[str, str, int]]:
    slab = memory.reclaimable_slab or 0
    parts = [
        ("anonymous", "anonymous", process_bytes(memory) - memory.shared),
        ("shared", "shared", memory.shared),
        ("kernel", "kernel" if memory.reclaimable_slab is None else "unreclaimable kernel", memory.kernel - slab),
        ("slab", "reclaimable slab", slab),
        ("active", "active cache", memory.active_file),
        ("free", "inactive cache", memory.inactive_file),
    ]
    return [part for part in parts if part[2] >= MI] or parts[:1]


def _breakdown(resource: Resource, parts: Sequence[tuple[str, str, int]]) -> str:
    return stacked_bar([(kind, max(amount, 0)) for kind, _, amount in parts]) + _legend(resource, parts)


def _legend(resource: Resource, figures: Iterable[tuple[str, str, int | None]]) -> str:
    items = ""
    for kind, label, amount in figures:
        figure = "none" if amount is None else describe_quantity(resource, max(amount, 0))
        items += f'<li class="{kind}">{label} <b>{figure}</b></li>'
    return f'<ul class="legend">{items}</ul>'


def _decision(line: Mapping[str, Any]) -> str:
    subject = f"{line['namespace']}/{line['pod']}" if line["pod"] else ""
    cells = (line["time"][:19].replace("T", " "), line["event"], subject, line["reason"], line["message"])
    return "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in cells) + "</tr>"


def usage_chart(resource: Resource, points: Sequence[Point], harm_times: Iterable[float] = ()) -> str:
    """Draws inline SVG. Only numbers go in, so nothing here needs escaping."""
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

    marks = "".join(f"M{x(min(time, start + span))},0v{TOP}" for time in set(harm_times) if time >= start)
    area = "".join(f"L{x(point.time)},{y(point.usage)}" for point in points)
    return (
        f'<svg class="chart" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{resource} use, request and limit">'
        f'<path class="axis" d="M{LEFT},{TOP}V{floor}H{WIDTH}"/>'
        f'<path class="usage" d="M{LEFT},{floor}{area}V{floor}Z"/>'
        f'<path class="limit" d="{steps(point.limit for point in points)}"/>'
        f'<path class="request" d="{steps(point.request for point in points)}"/>'
        f'<path class="harm" d="{marks}"/>'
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
