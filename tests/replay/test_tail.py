"""In a replay, too, a workload's instances learn from each other's spikes."""

from agent.model.quantity import MI
from tests.replay.traces import DAY, HOUR, series, sizes


def last_request(others, days=4):
    """Returns the MiB of a node that uses 50 throughout, beside five whose use `others` gives."""
    rows = [row for n in range(5) for row in series(days * DAY, lambda time, n=n: (0.1, others(n, time)), str(n))]
    return sizes(sorted(rows + series(days * DAY, lambda _: (0.1, 50), "quiet")))[-1][1] / MI


def test_a_quiet_instance_borrows_in_proportion_to_its_own_use():
    def every_other_day(node, time):
        return 800 if time // HOUR % 48 == 3 + 9 * node else 400

    assert 110 <= last_request(every_other_day) <= 120


def test_one_stall_on_the_others_leaves_it_alone():
    assert last_request(lambda _, time: 1600 if time // HOUR == 40 else 400) <= 56
