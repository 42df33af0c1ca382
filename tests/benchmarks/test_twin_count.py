"""Every verdict of the twin benchmark can fail, and chance alone fails none."""

import pytest

from benchmarks.twin.count import SIDES, WITH, Recording, Sighting, count, sight, verdicts
from benchmarks.twin.script import Application, Daemon, Leave, Outage, Rollout, Script, write_script

END = 300
BACK = 110
ACTIONS = [(10, Rollout("logs")), (50, Leave("leaver")), (100, Outage("metrics"))]
SCRIPT = Script(
    [Daemon("logs", 300, 400, 20), Daemon("metrics", 200, 256, 20)],
    [Application("app", 500, 450), Application("leaver", 60, 50), Application("extra", 100, 90)],
    [(action, 0) for _, action in ACTIONS],
)


def side(down=(), kills=(), gone=(), extra_from=END + 1):
    """The pods at a given second. `down` has (name, start, end); `kills` and `gone` have (name, time)."""
    gone = {"leaver": 51, **dict(gone)}

    def pod(name, now):
        placed = name != "extra" or now >= extra_from
        ready = placed and not any(name == each and start <= now < end for each, start, end in down)
        # A status shows only the latest kill.
        killed = [str(time) for each, time in kills if each == name and time <= now][-1:]
        return Sighting(name, ready, placed, False, frozenset(killed))

    names = ("logs", "metrics", "app", "leaver", "extra")
    return lambda now: [pod(name, now) for name in names if now < gone.get(name, END + 1)]


def record(ours, twins, **more):
    sides = dict(zip(SIDES, (side(**{"extra_from": 0, **ours}), side(**twins)), strict=True))
    looks = [(now, {name: pods(now) for name, pods in sides.items()}) for now in range(END + 1)]
    return Recording(SCRIPT, looks, ACTIONS, BACK, **more)


def broken(recording):
    return [how for found in verdicts(recording).values() for how in found]


@pytest.mark.parametrize(
    ("ours", "twins", "expected"),
    [
        ({}, {}, []),
        ({"kills": [("app", 20)]}, {}, ["app killed"]),
        ({"kills": [("app", 20)]}, {"kills": [("app", 22)]}, []),
        ({"kills": [("app", 20), ("app", 30)]}, {"kills": [("app", 22)]}, ["app killed"]),
        ({"kills": [("app", 20)]}, {"kills": [("leaver", 20)]}, ["app killed"]),
        ({"gone": [("leaver", 40)]}, {}, ["leaver evicted"]),
        ({"kills": [("logs", 20), ("logs", 30)]}, {"kills": [("logs", 20)]}, ["1 more"]),
        ({"down": [("logs", 10, 17)]}, {"down": [("logs", 10, 12)]}, []),
        ({"down": [("logs", 10, 18)]}, {"down": [("logs", 10, 12)]}, ["logs was down 6 s longer"]),
        ({"down": [("metrics", 20, 22)]}, {"down": [("logs", 10, 40)]}, ["metrics was down 2 s longer"]),
        ({"down": [("logs", END, END + 1)]}, {}, ["logs never came back"]),
        ({"down": [("metrics", 103, BACK + 120)]}, {"down": [("metrics", 103, 105)]}, []),
        (
            {"down": [("metrics", 103, BACK + 121)]},
            {"down": [("metrics", 20, 30)]},
            ["metrics came back after the bound"],
        ),
        ({"down": [("logs", 103, 160)]}, {}, ["logs was down 57 s longer"]),
        ({"down": [("metrics", 90, 160)]}, {}, ["metrics was down 70 s longer"]),
        ({"down": [("metrics", 103, 105), ("metrics", 120, 130)]}, {}, ["metrics was down 10 s longer"]),
        ({"extra_from": END + 1}, {}, ["0 MiB less"]),
    ],
)
def test_verdicts(ours, twins, expected):
    assert broken(record(ours, twins)) == expected


def test_quick_restarts_do_not_pay_for_one_long_gap():
    kills = [("logs", 30), ("logs", 60)]
    ours, twins = ({"kills": kills, "down": [("logs", 10, end), ("logs", 30, 31)]} for end in (24, 12))
    assert broken(record(ours, twins)) == ["logs was down 12 s longer"]


def test_a_lost_agent_fails():
    assert broken(record({}, {}, agent_lost=True)) == ["daemonfit's agent never came back"]


def test_placed_requests_are_a_mean_over_time():
    tally = count(record({"extra_from": END / 2}, {}), WITH)
    assert tally.placed_mebibytes == pytest.approx(500 + 60 * 51 / END + 100 / 2)


@pytest.mark.parametrize(
    ("reason", "code", "deleted", "kills"),
    [
        ("OOMKilled", 137, False, 1),
        ("OOMKilled", 137, True, 1),
        ("Error", 137, False, 1),
        ("Error", 137, True, 0),
        ("OOMKilled", 0, True, 0),
    ],
)
def test_a_deletion_is_no_kill(reason, code, deleted, kills):
    ended = {"terminated": {"reason": reason, "exitCode": code, "containerID": "one"}}
    pod = {
        "metadata": {"labels": {"app": "logs"}} | ({"deletionTimestamp": "now"} if deleted else {}),
        "spec": {"nodeName": WITH},
        "status": {"phase": "Running", "containerStatuses": [{"state": ended, "lastState": ended}]},
    }
    assert len(sight(pod).killed) == kills


@pytest.mark.parametrize("short", [True, False])
def test_nothing_cures_or_spares_the_pod_that_is_born_in_the_outage(short):
    for seed in range(50):
        actions = [action for action, _ in write_script(seed, short).steps]
        (outage,) = (action for action in actions if isinstance(action, Outage))
        assert outage.daemon not in [getattr(action, "daemon", None) for action in actions[actions.index(outage) + 1 :]]
