"""The upkeep sets up every race that it claims, counts what follows, and each of its targets can be missed."""

from dataclasses import replace

import pytest

from benchmarks.incident.count import AGENT, COORDINATOR
from benchmarks.incident.script import KINDS, SIDES, SMALL
from benchmarks.incident.upkeep.count import (
    FILLER,
    LATECOMER,
    Absence,
    Counts,
    Look,
    Outcome,
    Race,
    Seen,
    Take,
    count,
    is_over,
)
from benchmarks.incident.upkeep.report import keep, kept_counts
from benchmarks.incident.upkeep.script import QUOTAS, Action, Crowd, Layout, Pending, Step, lay_out, write_script
from benchmarks.incident.upkeep.targets import figures, verdicts

OURS, TWIN = map(SMALL.node, SIDES)
NODES = [kind.node(side) for kind in KINDS for side in SIDES]
LAYOUT = Layout(2, 2, 50, 3)


def step(action=Action.ROLLOUT, daemon="proxy", **more):
    return Step(action, daemon, "shrunk", {kind.name: Crowd(Pending.SMALL, 0.5) for kind in KINDS}, **more)


@pytest.mark.parametrize("seed", range(1, 21))
def test_every_script_has_every_step_and_the_net_comes_between_two_like_outages(seed):
    script = write_script(seed)
    assert script == write_script(seed) != replace(write_script(seed + 1), seed=seed)
    actions = [each.action for each in script.steps]
    assert set(Action) - set(actions) < set(QUOTAS)
    roles = {each.role for each in script.steps if each.action == Action.ROLLOUT}
    assert roles == {"shrunk", "Guaranteed", "BestEffort", "critical", "preempting", "no policy"}
    upgrade = actions.index(Action.UPGRADE)
    assert [each.net for each in script.steps] == [n >= upgrade for n in range(len(actions))]
    outages = [each for each in script.steps if each.action == Action.OUTAGE]
    assert [replace(each, net=True) for each in outages[:2]] == outages[2:] != outages[:2]
    assert all({crowd.pending for crowd in each.crowds.values()} != {Pending.SMALL} for each in script.steps)
    without_net = [replace(each, net=False) for each in script.steps if each not in outages[2:]]
    assert write_script(seed, has_net=False).steps == without_net


@pytest.mark.parametrize("share", [0.2, 0.9])
@pytest.mark.parametrize(("held", "template"), [(111, 200), (128, 128), (20, 0)])
@pytest.mark.parametrize(
    ("pending", "takes_ours", "takes_twins"),
    [
        (Pending.SMALL, True, True),
        (Pending.BETWEEN, True, False),
        (Pending.LARGE, False, False),
        (Pending.HUGE, False, False),
    ],
)
def test_an_application_is_pending_and_fits_where_its_crowd_says(
    pending, takes_ours, takes_twins, held, template, share
):
    layout = lay_out(step(), Crowd(pending, share), held=held, template=template, freed=178)
    # A filler's request is rounded down, which leaves up to 1Mi more.
    assert layout.request > max(layout.our_free, layout.twins_free) + 1
    assert (layout.request <= layout.our_free + held) == takes_ours
    assert (layout.request <= layout.twins_free + template) == (takes_twins and template > 0)
    assert layout.our_free - layout.twins_free == (178 if pending in (Pending.BETWEEN, Pending.HUGE) else 0)


@pytest.mark.parametrize(("change", "needed"), [(step(Action.SURGE), 200), (step(Action.RAISE, raised_by=10), 10)])
def test_beside_a_large_application_only_the_twin_has_room_for_a_surge_or_a_raise(change, needed):
    layout = lay_out(change, Crowd(Pending.LARGE, 0.5), held=111, template=200, freed=178)
    assert layout.our_free < needed <= layout.twins_free < layout.request - 200


OLD = Seen("old", "", "proxy", 100, ready=True)
ENDING = OLD._replace(ready=False, ending=True)
STARTING = Seen("new", "", "proxy", 40)
STUCK, NEW = STARTING._replace(stuck=True), STARTING._replace(ready=True)
RUNNING, WAITING = Seen("a", "", FILLER, 500, ready=True), Seen("b", "", LATECOMER, 50, stuck=True)
UP = Seen("leader", "control", COORDINATOR, 128, ready=True)


def take(pods_by_second, node=OURS, change=None):
    """On the other nodes, the successor is Ready at the second look."""
    looks = []
    for second, pods in pods_by_second.items():
        others = [(NEW if second else OLD)._replace(node=each) for each in NODES if each != node]
        looks.append(Look(second, [*others, *(pod._replace(node=pod.node or node) for pod in pods)]))
    return Take(change or step(), {kind.name: LAYOUT for kind in KINDS}, looks)


def outcome(*args, **more):
    return count(write_script(1), [take(*args, **more)]).races[0].ours


@pytest.mark.parametrize(
    ("action", "pods", "expected"),
    [
        (Action.ROLLOUT, {0: [OLD], 1: [ENDING], 2: [], 3: [STARTING], 5: [NEW]}, Absence(4)),
        (Action.ROLLOUT, {0: [OLD], 1: [NEW], 2: [STARTING], 5: [NEW]}, Absence(3)),
        (Action.ROLLOUT, {0: [OLD], 1: [STUCK], 9: [STUCK]}, Absence(8, lost=True)),
        (Action.SURGE, {0: [OLD], 1: [OLD], 2: [OLD, STUCK], 7: [OLD, NEW]}, Absence(7)),
        (Action.SURGE, {0: [OLD], 1: [OLD, STUCK], 7: [OLD, STUCK]}, Absence(7, lost=True)),
        (Action.UPGRADE, {0: [OLD], 10: [ENDING], 13: [NEW]}, Absence(3)),
        (Action.UPGRADE, {0: [OLD], 10: [OLD]}, Absence(0, lost=True)),
        (Action.OUTAGE, {0: [OLD], 1: [STUCK], 9: [STUCK, UP], 12: [NEW, UP]}, Absence(11, with_coordinator=3)),
    ],
)
def test_a_daemon_is_down_until_its_successor_is_ready(action, pods, expected):
    assert outcome(pods, change=step(action)).absences == {"proxy": expected}


def test_a_daemon_that_was_not_replaced_counts_if_it_went_down():
    logs, cache = (Seen(name, "", name, 10, ready=True) for name in ("logs", "cache"))
    found = outcome({0: [OLD, logs, cache], 1: [NEW, cache], 4: [NEW._replace(request=90), cache]})
    assert found.absences == {"logs": Absence(3, lost=True), "proxy": Absence(0)}
    assert (found.held, found.born) == (100, 40)


@pytest.mark.parametrize(
    ("last", "preempted", "kept"),
    [
        ([RUNNING, WAITING], [], [FILLER]),
        ([RUNNING, WAITING._replace(stuck=False)], [], [FILLER, LATECOMER]),
        ([RUNNING], [LATECOMER], [FILLER]),
        ([RUNNING._replace(ready=False, ending=True), WAITING], [FILLER], []),
    ],
)
def test_an_application_that_ends_was_preempted_even_if_it_was_never_seen_placed(last, preempted, kept):
    found = outcome({0: [OLD, RUNNING, WAITING], 1: [NEW, *last]})
    assert (found.preempted, found.kept) == (preempted, kept)


@pytest.mark.parametrize(
    ("node", "unmanaged", "others", "seconds", "expected"),
    [
        (TWIN, "", [], 1.5, False),
        (TWIN, "", [], 3, True),
        (TWIN, "", [RUNNING._replace(ending=True)], 3, False),
        (OURS, "", [], 70, False),
        (OURS, "", [], 90, True),
        (OURS, "proxy", [], 15, False),
        (OURS, "proxy", [], 20, True),
    ],
)
def test_a_step_waits_for_as_long_as_a_stuck_daemon_may_come_back(node, unmanaged, others, seconds, expected):
    assert is_over(take({0: [OLD], 1: [STUCK, *others], seconds: [STUCK, *others]}, node), unmanaged) == expected
    assert is_over(take({0: [OLD], 1: [STUCK], seconds: [NEW]}, node), unmanaged)


def test_kept_counts_read_back(tmp_path):
    takes = [take({0: [OLD, RUNNING], 1: [STUCK], 9: [STUCK]})]
    counts = count(write_script(1), takes)
    keep(tmp_path / "run/seed-1", takes, counts, {})
    assert kept_counts(tmp_path) == [counts]


LOST = Absence(60, lost=True)
BARE, NETTED = step(Action.OUTAGE), step(Action.OUTAGE, net=True)


def felt(absence=None, daemon="proxy", preempted=(), kept=(FILLER,)):
    return Outcome(100, 40, {daemon: absence or Absence(3)}, list(preempted), list(kept))


def run(*races):
    return Counts(1, "unmanaged", [Race(change, SMALL.name, LAYOUT, ours, twin) for change, ours, twin in races])


def missed(*races):
    names = ("down", "late", "kept", "pending", "agent")
    return [name for name, verdict in zip(names, verdicts([run(*races)]), strict=True) if not verdict.met]


@pytest.mark.parametrize(
    ("change", "ours", "twin", "expected"),
    [
        (step(), felt(Absence(18)), felt(), []),
        (step(), felt(Absence(19)), felt(), ["down"]),
        (step(), felt(Absence(15)), felt(LOST), []),
        (step(), felt(Absence(16)), felt(LOST), ["down"]),
        (step(), felt(Absence(1, lost=True)), felt(LOST), ["down"]),
        (step(), felt(Absence(16), "bystander"), felt(), ["down"]),
        (step(), felt(LOST, "unmanaged"), felt(daemon="unmanaged"), []),
        (step(), felt(LOST, AGENT), felt(), ["agent"]),
        (NETTED, felt(), felt(), []),
        (NETTED, felt(Absence(30, with_coordinator=3)), felt(Absence(20)), ["down"]),
        (BARE, felt(Absence(60, with_coordinator=15)), felt(), []),
        (BARE, felt(Absence(60, with_coordinator=16)), felt(), ["late"]),
        (BARE, felt(LOST), felt(LOST), ["late"]),
        (BARE, felt(preempted=[FILLER]), felt(), ["kept"]),
        (step(), felt(preempted=[FILLER]), felt(preempted=[LATECOMER]), ["kept"]),
        (step(), felt(preempted=[LATECOMER]), felt(preempted=[LATECOMER], kept=[LATECOMER]), []),
        (step(), felt(preempted=[LATECOMER] * 2), felt(preempted=[LATECOMER], kept=[LATECOMER]), ["kept"]),
        (step(), felt(preempted=[LATECOMER]), felt(), ["pending"]),
        (BARE, felt(preempted=[LATECOMER]), felt(), []),
    ],
)
def test_each_target_can_be_missed(change, ours, twin, expected):
    assert missed((change, ours, twin)) == expected


def test_another_rollout_makes_up_for_nothing():
    harmed, slower = felt(Absence(30), preempted=[FILLER]), felt(Absence(60), preempted=[FILLER] * 2)
    assert missed((step(), harmed, felt()), (step(), felt(), slower)) == ["down", "kept"]


def test_figures_give_each_sides_losses_and_both_outages():
    unmanaged, lost = step(daemon="unmanaged"), felt(LOST, "unmanaged")
    races = [
        (step(), felt(Absence(9)), felt(LOST)),
        (step(), felt(Absence(5)), felt()),
        (unmanaged, felt(daemon="unmanaged"), lost),
        (unmanaged, lost, lost),
        (NETTED, felt(), felt()),
        (BARE, felt(Absence(20, with_coordinator=6), preempted=[LATECOMER]), felt()),
    ]
    assert list(figures([run(*races)]).values()) == [
        "1 and 0 of 6",
        "0 of 2 lost; the others down for a median of 7 s, at most 9 s",
        "1 of 2 lost; the others down for a median of 3 s, at most 3 s",
        "2 (1 compared)",
        "0 of 0 lost",
        "1 and 0",
        "1 and 2 of 2; small Pending: 1 and 2 of 2",
        "1 of 1 started with no coordinator, within 3 s; 0 waited for it; 0 lost, and 0 on the twins; "
        "0 preempted that the twin did not preempt",
        "0 of 1 started with no coordinator; 1 waited for it, and then up to 6 s; 0 lost, and 0 on the twins; "
        "1 preempted that the twin did not preempt",
    ]
