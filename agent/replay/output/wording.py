"""The words and figures that the terminal and the HTML report share."""

from agent.model.quantity import HOUR
from agent.model.wording import count, duration
from agent.replay.play import Method
from agent.replay.score import Score, ratio
from agent.replay.summary import Summary

LABELS = {
    Method.DAEMONFIT: "daemonfit",
    Method.VPA_PER_WORKLOAD: "VPA per workload",
    Method.VPA_PER_NODE: "VPA per node, no floors",
    Method.KRR: "KRR",
    Method.STATIC: "One static size",
    Method.ORACLE: "Hindsight oracle",
}
HEADINGS = ("CPU reserved", "CPU shortfall", "Memory reserved", "Memory shortfall", "Resizes a day")
LEGEND = (
    "Reserved: requests over use. CPU shortfall: samples above the request. "
    "Memory shortfall: instance-days with a sample above the request. Resizes are per instance."
)


def figures(score: Score) -> list[str]:
    """In the order of `HEADINGS`."""
    return [
        _figure(score.cpu_reserved, ".2f"),
        _figure(score.cpu_shortfall, ".2%"),
        _figure(score.memory_reserved, ".2f"),
        str(score.memory_shortfall),
        _figure(score.resizes_per_day, ".1f"),
    ]


def describe_trace(summary: Summary) -> str:
    return (
        f"{count(summary.rows, 'row')}, {count(len(summary.workloads), 'workload')}, "
        f"{count(summary.instances, 'instance')}, {duration(summary.length_seconds)} "
        f"(scored after {duration(summary.unscored_seconds)})"
    )


def notes(summary: Summary) -> list[str]:
    own, vpa = summary.scores[Method.DAEMONFIT], summary.scores[Method.VPA_PER_WORKLOAD]
    cpu, memory = ratio(own.cpu_reserved, vpa.cpu_reserved), ratio(own.memory_reserved, vpa.memory_reserved)
    lines = []
    if cpu and memory:
        lines.append(
            f"daemonfit reserves {cpu:.2f} times the CPU and {memory:.2f} times the memory of VPA per workload."
        )
    if summary.tight_nodes:
        resizes = _figure(summary.cpu_resizes_per_day, ".1f")
        lines.append(f"daemonfit decides as on tight nodes, and moves a CPU request {resizes} times a day.")
    if summary.growth_delay_seconds:
        lines.append(f"Every increase but the oracle's waits for {duration(summary.growth_delay_seconds)}.")
    if not summary.scored_rows:
        lines.append("Nothing could be scored: an instance's first sample never is.")
    elif summary.unscored_seconds < HOUR:
        lines.append("The trace is so short that scoring starts within daemonfit's warm-up; try 4 hours or more.")
    if summary.skipped_rows:
        lines.append(f"Left out: {count(summary.skipped_rows, 'row')} with a missing reading.")
    if summary.repeated_rows:
        lines.append(f"Counted once: {count(summary.repeated_rows, 'repeated row')}.")
    lines += [f"Kept apart, although alike: {' and '.join(map(repr, names))}." for names in summary.similar_names[:5]]
    return lines


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
