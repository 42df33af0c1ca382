"""What is at risk, and what to do first."""

from collections.abc import Callable, Mapping, Sequence

from agent.fleet.savings.bill import COMMIT, GIVE_POLICY, as_exported, room_with
from agent.fleet.savings.commit import Commit
from agent.fleet.savings.document import DaemonSetPart, NextStep, Pair, Prices, Risk
from agent.fleet.savings.findings import is_acting
from agent.fleet.savings.money import less, per_month, worth
from agent.fleet.savings.suggestion import suggest
from agent.fleet.savings.tally import DaemonSetTally
from agent.model.pod import Workload
from agent.model.policy import Policy, governing
from agent.model.quantity import MEMORY
from agent.model.wording import count

STEPS_SHOWN = 3

Tallies = Mapping[Workload, DaemonSetTally]


def risk_of(parts: Sequence[DaemonSetPart], tallies: Tallies) -> Risk:
    def highest_first(count: Callable[[DaemonSetPart], int]) -> dict[str, int]:
        return {str(_workload(part)): count(part) for part in sorted(parts, key=count, reverse=True) if count(part) > 0}

    return Risk(
        kills=highest_first(lambda part: part.total.kills),
        rescues=highest_first(lambda part: part.total.rescues),
        pods_above_request=highest_first(lambda part: tallies[_workload(part)].short),
        nodes_without_room_for_template=highest_first(lambda part: tallies[_workload(part)].misfits),
    )


def next_steps(
    parts: Sequence[DaemonSetPart], tallies: Tallies, policies: Sequence[Policy], prices: Prices | None
) -> list[NextStep]:
    steps = (
        _step(part, tallies[_workload(part)], governing(_workload(part), policies, ())[0], prices) for part in parts
    )
    return sorted(filter(None, steps), key=lambda step: urgency(step, prices))[:STEPS_SHOWN]


def urgency(step: NextStep, prices: Prices | None) -> tuple[int, float]:
    """Sorts harm first, then by the room that is wasted or lacking."""
    return -step.incidents, -abs(worth(step.net, prices))


def _step(part: DaemonSetPart, tally: DaemonSetTally, policy: Policy | None, prices: Prices | None) -> NextStep | None:
    workload, total, suggestion = _workload(part), part.total, suggest(tally)
    commit = as_exported(tally, suggestion, policy) if suggestion and workload.is_daemon_set else Commit({}, [])
    target = f"{part.name} -n {part.namespace}"

    def step(change: str, why: str, incidents: int = 0, net: Pair | None = None) -> NextStep:
        if change == COMMIT:
            how, room = f"daemonfit export {target}", room_with(tally, commit.sizes)
        else:
            how = _edit_command(policy) if policy else f"daemonfit doctor --policies {target}"
            room = less(part.net, less(total.freed, total.added))
        room = net or room
        return NextStep(
            daemon_set=str(workload),
            message=f"{change}: {why}.",
            how=how,
            incidents=incidents,
            net=room,
            net_per_month=per_month(room, prices),
        )

    is_off = bool(commit.drift)
    rises = any(move.resource == MEMORY and move.after > move.before for move in commit.drift)
    remedy = COMMIT if rises else None if is_acting(policy) else GIVE_POLICY
    if total.kills > 0 and remedy:
        return step(remedy, f"it has had {count(total.kills, 'OOM kill')}", total.kills)
    if tally.misfits and is_off and not rises:
        return step(COMMIT, f"today's no longer fits on {count(tally.misfits, 'node')}", tally.misfits)
    choices: list[NextStep] = []
    if tally.short and remedy:
        choices.append(step(remedy, f"memory use is above the request in {count(tally.short, 'pod')}"))
    bill = part.bill
    if bill and bill.change in (COMMIT, GIVE_POLICY) and (is_off or bill.change == GIVE_POLICY):
        choices.append(step(bill.change, "new nodes are planned with more than it needs", net=bill.releases))
    elif is_off and worth(room_with(tally, commit.sizes), prices) < 0:
        choices.append(step(COMMIT, "it asks for less than its busier nodes need"))
    elif is_off and not is_acting(policy):
        choices.append(step(COMMIT, "it asks for more than it needs"))
    return min(choices, key=lambda each: urgency(each, prices), default=None)


def _edit_command(policy: Policy) -> str:
    """An edit of a generated policy would be undone."""
    if policy.generated_by:
        return f"kubectl edit clustersizingpolicy {policy.generated_by}"
    return f"kubectl edit sizingpolicy {policy.name} -n {policy.namespace}"


def _workload(part: DaemonSetPart) -> Workload:
    return Workload(part.namespace, part.name)
