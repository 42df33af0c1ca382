"""In a replay, too, a workload's instances learn from each other's spikes."""

from agent.model.quantity import MI
from agent.replay import play as playing
from agent.replay.input.trace import Trace
from tests.replay.traces import DAY, HOUR, as_csv, read_into, series, sizes


def fleet(others, days=4):
    """A node that uses 50Mi throughout, after five whose use `others` gives."""
    rows = [row for n in range(5) for row in series(days * DAY, lambda time, n=n: (0.1, others(n, time)), str(n))]
    return sorted(rows + series(days * DAY, lambda _: (0.1, 50), "quiet"))


def last_request(others):
    return sizes(fleet(others))[-1][1] / MI


def every_other_day(node, time):
    return 800 if time // HOUR % 48 == 3 + 9 * node else 400


def test_a_quiet_instance_borrows_in_proportion_to_its_own_use():
    assert 110 <= last_request(every_other_day) <= 120


def test_a_workload_that_is_split_among_processes_is_still_one_fleet(monkeypatch):
    monkeypatch.setattr(playing, "ROWS_PER_JOB", 1)
    rows, found = fleet(every_other_day), []
    with Trace() as trace:
        playing.play(read_into(trace, as_csv(rows)), on_size=lambda _, size: found.append(size), jobs=4)
        shares = playing._shares(trace, 4)
    assert sum(any(playing.Part.OWN in part for part in share.values()) for share in shares) >= 3
    assert found == sizes(rows)


def test_one_stall_on_the_others_leaves_it_alone():
    assert last_request(lambda _, time: 1600 if time // HOUR == 40 else 400) <= 56
