"""The verdict on each target, from the counts of any number of seeds."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.incident.count import Cause, Counts, Tally
from benchmarks.incident.daemons import CACHE
from benchmarks.incident.script import KINDS, SMALL, WITH, WITHOUT


class Verdict(NamedTuple):
    target: str
    measured: str
    met: bool


def twins(runs: list[Counts]) -> Iterator[tuple[str, Tally, Tally]]:
    """Each node with daemonfit beside its twin, and where they were."""
    for run in runs:
        for kind in KINDS:
            yield f"seed {run.seed}, {kind.name}", run.tallies[kind.node(WITH)], run.tallies[kind.node(WITHOUT)]


def unmatched_harms(runs: list[Counts], causes: tuple[Cause, ...] = tuple(Cause)) -> list[str]:
    """The bystanders that were hurt more often than their namesakes on the twin. No gain elsewhere makes up for one."""

    def hurt(tally: Tally) -> Counter[str]:
        return Counter(harm.workload for harm in tally.harms if harm.is_bystander and harm.cause in causes)

    found = ((where, hurt(ours) - hurt(twin)) for where, ours, twin in twins(runs))
    return [f"{where}: {name}" for where, excess in found for name in sorted(excess.elements())]


def daemon_kills(tally: Tally) -> int:
    """A failed probe counts, since the kubelet may kill a daemon that thrashes at its limit before the kernel does."""
    return sum(not harm.is_application and harm.cause != Cause.OTHER for harm in tally.harms)


def freed(runs: list[Counts]) -> float:
    """The MiB by which the daemons, with the agent, request less than their templates on the quiet nodes."""
    return sum(sum(twin.quiet_requests.values()) - sum(ours.quiet_requests.values()) for _, ours, twin in twins(runs))


def verdicts(runs: list[Counts]) -> list[Verdict]:
    pairs = list(twins(runs))

    def both(figure) -> tuple[int, int]:
        return sum(figure(ours) for _, ours, _ in pairs), sum(figure(twin) for _, _, twin in pairs)

    def cache_request(side: str) -> float:
        return sum(run.tallies[SMALL.node(side)].quiet_requests[CACHE.name] for run in runs)

    failed = sum(max(ours.failed_requests - twin.failed_requests, 0) for _, ours, twin in pairs)
    harms = unmatched_harms(runs)
    kills, twins_kills = both(daemon_kills)
    lost, twins_lost = both(lambda tally: tally.lost_lines)
    gap = sum(sum(twin.quiet_requests.values()) - sum(twin.quiet_use.values()) for _, _, twin in pairs)
    given_up = cache_request(WITHOUT) - cache_request(WITH)
    missing = [f"{where}: {name}" for where, ours, twin in pairs for name in ours.missing if name not in twin.missing]
    return [
        Verdict("No failed request that the twin did not have", f"{failed:,}", not failed),
        Verdict("No restart, kill or eviction of a bystander that the twin did not have", listed(harms), not harms),
        Verdict("At most half of the twin's daemon kills", f"{kills} against {twins_kills}", 2 * kills <= twins_kills),
        Verdict("No more lost log lines", f"{lost:,} against {twins_lost:,}", lost <= twins_lost),
        Verdict(
            "A quarter of the gap between the templates and quiet use is freed, net of the agent",
            f"{freed(runs) / gap:.1%}, or {freed(runs) / len(pairs):.0f}Mi a node",
            4 * freed(runs) >= gap,
        ),
        Verdict(
            f"{CACHE.name}, sized for the large node, gives up two thirds on the small one",
            f"{given_up / cache_request(WITHOUT):.1%}",
            3 * given_up >= 2 * cache_request(WITHOUT),
        ),
        Verdict("No daemon is missing at the end that the twin has", listed(missing), not missing),
    ]


def verdicts_against(runs: list[Counts], others: list[Counts]) -> list[Verdict]:
    """Beside another version's runs. Each side's figure is its mean for each seed that both played, summed."""
    seeds = {run.seed for run in runs} & {run.seed for run in others}

    def summed(side: list[Counts]) -> tuple[float, Counter[str]]:
        plays = Counter(run.seed for run in side)
        resizes, above = 0.0, Counter[str]()
        for run in (run for run in side if run.seed in seeds):
            for kind in KINDS:
                tally = run.tallies[kind.node(WITH)]
                resizes += tally.resizes / plays[run.seed]
                for daemon, course in tally.courses.items():
                    above[f"{daemon} on {kind.name}"] += course.seconds_above / plays[run.seed]
        return resizes, above

    (resizes, above), (their_resizes, their_above) = summed(runs), summed(others)
    longer = [f"{pod}: {above[pod]:.0f} s against {their_above[pod]:.0f}" for pod in sorted(above - their_above)]
    if not (above and their_above):
        longer = ["the logs do not hold this"]
    return [
        Verdict(
            f"At most a third of the other version's resizes, in seeds {', '.join(map(str, sorted(seeds)))}",
            f"{resizes:.0f} against {their_resizes:.0f}",
            3 * resizes <= their_resizes,
        ),
        Verdict("No pod is above its request for longer than with that version", listed(longer), not longer),
    ]


def listed(found: list[str]) -> str:
    return f"{len(found)} ({'; '.join(found)})" if found else "0"
