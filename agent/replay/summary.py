"""A replay's result. As JSON this is a published format: add fields freely, and change none without a new version."""

from collections.abc import Sequence
from itertools import groupby
from string import punctuation

import msgspec
from msgspec import Struct

from agent.replay.input.trace import Trace
from agent.replay.methods.sizer import Requests
from agent.replay.play import ROOMY, Method, Nodes, Player
from agent.replay.score import Score, ratio, score, scored_days, unscored_seconds

FORMAT_VERSION = 1


class WorkloadSummary(Struct, frozen=True):
    instances: int
    scores: dict[Method, Score]


class Summary(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    trace: str
    rows: int
    skipped_rows: int
    repeated_rows: int
    similar_names: list[list[str]]
    """Names that differ only in case or in punctuation at their ends, and were kept apart."""
    scored_rows: int
    instances: int
    length_seconds: float
    unscored_seconds: float
    birth_cpu_cores: float
    birth_memory_bytes: int
    tight_nodes: bool = False
    growth_delay_seconds: float = 0
    cpu_resizes_per_day: float | None = None
    """Of daemonfit's resizes, those that move the CPU request."""
    scores: dict[Method, Score]
    workloads: dict[str, WorkloadSummary]

    def as_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self).decode()) + "\n"


def summarize(name: str, trace: Trace, players: Sequence[Player], birth: Requests, nodes: Nodes = ROOMY) -> Summary:
    return Summary(
        trace=name,
        rows=len(trace),
        skipped_rows=trace.skipped_rows,
        repeated_rows=trace.repeated_rows,
        similar_names=[group for names in zip(*trace.instances, strict=True) for group in _similar(names)],
        scored_rows=sum(player.use.samples for player in players),
        instances=len(players),
        length_seconds=trace.end - trace.start,
        unscored_seconds=unscored_seconds(trace.end - trace.start),
        birth_cpu_cores=birth.millicores / 1000,
        birth_memory_bytes=round(birth.memory_bytes),
        tight_nodes=nodes.tight,
        growth_delay_seconds=nodes.growth_delay,
        cpu_resizes_per_day=cpu_resizes_per_day(players),
        scores=scores_of(players),
        workloads={name: WorkloadSummary(len(group), scores_of(group)) for name, group in by_workload(players).items()},
    )


def scores_of(players: Sequence[Player]) -> dict[Method, Score]:
    uses = [player.use for player in players]
    return {method: score(uses, [player.tallies[method] for player in players]) for method in Method}


def cpu_resizes_per_day(players: Sequence[Player]) -> float | None:
    resizes = sum(player.tallies[Method.DAEMONFIT].cpu_resizes for player in players)
    return ratio(resizes, scored_days([player.use for player in players]))


def by_workload(players: Sequence[Player]) -> dict[str, list[Player]]:
    """`play` returns them in order of workload."""
    return {name: list(group) for name, group in groupby(players, key=lambda player: player.instance.workload)}


def _similar(names: Sequence[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        groups.setdefault(name.casefold().strip(punctuation), []).append(name)
    return [group for group in groups.values() if len(group) > 1]
