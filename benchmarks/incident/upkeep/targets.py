"""The upkeep's verdicts, and the figures that are only reported, from the counts of any number of seeds."""

from collections import Counter
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from benchmarks.incident.count import AGENT
from benchmarks.incident.targets import Verdict, listed
from benchmarks.incident.upkeep.count import LATECOMER, Absence, Counts, Race
from benchmarks.incident.upkeep.script import Action, Pending, describe

ALLOWANCE_SECONDS = 15


class Gap(NamedTuple):
    """A daemon's absence from a node with daemonfit, beside its twin's."""

    where: str
    race: Race
    daemon: str
    ours: Absence
    twin: Absence

    @property
    def excess(self) -> float:
        """A twin that is lost gives no allowance."""
        return self.ours.seconds - (0 if self.twin.lost else self.twin.seconds)

    @property
    def outlasts_the_outage(self) -> bool:
        return self.race.step.action == Action.OUTAGE and (self.ours.lost or self.ours.with_coordinator > 0)

    def __str__(self) -> str:
        return f"{self.where}: {self.daemon} {length(self.ours)}"


def length(absence: Absence) -> str:
    return "lost" if absence.lost else f"{absence.seconds:.0f} s"


def races(runs: list[Counts]) -> Iterator[tuple[str, Counts, Race]]:
    for run in runs:
        for race in run.races:
            crowd = race.step.crowds[race.kind]
            yield f"seed {run.seed}, {race.kind} node, {describe(race.step)}, {crowd.pending} Pending", run, race


def gaps(runs: list[Counts]) -> tuple[list[Gap], list[Gap], list[Gap]]:
    """Those of the daemons that daemonfit sizes, of the agents, and of the daemons without a policy."""
    sized, agents, unmanaged = [], [], []
    for where, run, race in races(runs):
        for daemon in sorted({*race.ours.absences, *race.twin.absences}):
            both = (outcome.absences.get(daemon, Absence(0)) for outcome in (race.ours, race.twin))
            {AGENT: agents, run.unmanaged: unmanaged}.get(daemon, sized).append(Gap(where, race, daemon, *both))
    return sized, agents, unmanaged


def is_outage(race: Race, *, net: bool) -> bool:
    return race.step.action == Action.OUTAGE and race.step.net == net


def unmatched_preemptions(race: Race) -> list[str]:
    return sorted((Counter(race.ours.preempted) - Counter(race.twin.preempted)).elements())


def verdicts(runs: list[Counts]) -> list[Verdict]:
    sized, agents, _ = gaps(runs)
    judged = [gap for gap in sized if not is_outage(gap.race, net=False)]
    slow = [str(gap) for gap in judged if gap.ours.lost or gap.excess > ALLOWANCE_SECONDS or gap.outlasts_the_outage]
    unnetted = [gap for gap in sized if is_outage(gap.race, net=False)]
    late = [str(gap) for gap in unnetted if gap.ours.lost or gap.ours.with_coordinator > ALLOWANCE_SECONDS]
    lost = [str(gap) for gap in agents if gap.ours.lost]
    kept, unplaced = [], []
    for where, _, race in races(runs):
        for name in unmatched_preemptions(race):
            if name in race.twin.kept:
                kept.append(f"{where}: {name}")
            elif race.step.action != Action.OUTAGE:
                unplaced.append(f"{where}: {name}")
    missed = {
        f"No daemon that daemonfit sizes is down more than {ALLOWANCE_SECONDS} s longer than on the twin": slow,
        f"After an outage without the net, it is back within {ALLOWANCE_SECONDS} s of the coordinator": late,
        "No application is preempted that the twin kept": kept,
        "While a coordinator runs, none is preempted that the twin left Pending": unplaced,
        "No agent is lost": lost,
    }
    return [Verdict(target, listed(found), not found) for target, found in missed.items()]


def figures(runs: list[Counts]) -> dict[str, str]:
    sized, agents, unmanaged = gaps(runs)
    rolled = [gap for gap in sized if gap.daemon == gap.race.step.daemon]
    usual = [gap for gap in rolled if gap.race.step.action != Action.OUTAGE]
    timed = [gap.excess for gap in usual if not gap.twin.lost and not gap.ours.lost]
    everywhere = [race for _, _, race in races(runs)]

    def both(figure) -> str:
        return f"{sum(figure(race.ours) for race in everywhere)} and {sum(figure(race.twin) for race in everywhere)}"

    contested = both(lambda outcome: LATECOMER in (*outcome.kept, *outcome.preempted))
    return {
        "Races in which a Pending application got room, and on the twins": f"{contested} of {len(everywhere)}",
        "Sized daemons, replaced while a coordinator runs": _spread([gap.ours for gap in usual]),
        "Their twins": _spread([gap.twin for gap in usual]),
        "Most seconds behind a twin that came back": f"{max(timed):.0f} ({len(timed)} compared)" if timed else "none",
        "Agents": _spread([gap.ours for gap in agents]),
        "Applications preempted, and on the twins": both(lambda outcome: len(outcome.preempted)),
        "Daemons without a policy that were lost, and on the twins": _losses(unmanaged),
        "Outage with the net": _outage([gap for gap in rolled if is_outage(gap.race, net=True)]),
        "Outage without the net": _outage([gap for gap in rolled if is_outage(gap.race, net=False)]),
    }


def _spread(absences: list[Absence]) -> str:
    seconds = [each.seconds for each in absences if not each.lost]
    times = (
        f"; the others down for a median of {median(seconds):.0f} s, at most {max(seconds):.0f} s" if seconds else ""
    )
    return f"{len(absences) - len(seconds)} of {len(absences)} lost{times}"


def _losses(found: list[Gap]) -> str:
    def both(some: list[Gap]) -> str:
        return f"{sum(gap.ours.lost for gap in some)} and {sum(gap.twin.lost for gap in some)} of {len(some)}"

    by_crowd = {each: [gap for gap in found if gap.race.step.crowds[gap.race.kind].pending == each] for each in Pending}
    return "; ".join([both(found), *(f"{each} Pending: {both(some)}" for each, some in by_crowd.items() if some)])


def _outage(found: list[Gap]) -> str:
    if not found:
        return "not played"
    started = [gap.ours.seconds for gap in found if not gap.outlasts_the_outage]
    waited = [gap.ours.with_coordinator for gap in found if gap.outlasts_the_outage and not gap.ours.lost]
    parts = [
        f"{len(started)} of {len(found)} started with no coordinator"
        + (f", within {max(started):.0f} s" if started else ""),
        f"{len(waited)} waited for it" + (f", and then up to {max(waited):.0f} s" if waited else ""),
        f"{sum(gap.ours.lost for gap in found)} lost, and {sum(gap.twin.lost for gap in found)} on the twins",
        f"{sum(len(unmatched_preemptions(gap.race)) for gap in found)} preempted that the twin did not preempt",
    ]
    return "; ".join(parts)
