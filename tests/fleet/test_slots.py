import pytest

from agent.fleet.disruption import advance
from agent.model.pod import ResizeCondition
from agent.model.quantity import CPU
from agent.model.report import Disruption
from agent.model.size import Size
from tests.fleet.builders import NOW, daemon_set, fleet, grant, pod, sizes

USED = grant(used_at=NOW - 5)
LONG_USED = grant(used_at=NOW - 3600)
RESTART = grant(action=Disruption.RESTART)
RESTARTED = grant(action=Disruption.RESTART, used_at=NOW - 5)

CASES = {
    "unused": (grant(), [pod()], {}, "open"),
    "just expired": (grant(expires_at=NOW - 5), [pod()], {}, "open"),
    "expired beyond the margin": (grant(expires_at=NOW - 20), [pod()], {}, "dropped"),
    "used at the last moment": (grant(expires_at=NOW - 20), [pod(terminating=True)], {}, "used"),
    "pod gone": (grant(), [], {}, "used"),
    "replacement starting": (USED, [pod(uid="new", ready=False)], {}, "used"),
    "replacement never Ready": (LONG_USED, [pod(uid="new", ready=False)], {}, "used"),
    "replacement Pending": (LONG_USED, [], {"unscheduled": pod(uid="new")}, "used"),
    "replacement refused": (LONG_USED, [], {"daemon_sets": daemon_set(scheduled=2)}, "used"),
    "another daemon Ready": (USED, [pod(uid="new", workload=None)], {}, "used"),
    "replacement Ready": (USED, [pod(uid="new")], {}, "completed"),
    "all of it unseen": (grant(expires_at=NOW - 600), [pod(uid="new")], {}, "completed"),
    "node no longer selected": (LONG_USED, [], {}, "completed"),
    "DaemonSet gone, unused": (grant(), [pod()], {"daemon_sets": None}, "dropped"),
    "DaemonSet gone, used": (USED, [], {"daemon_sets": None}, "completed"),
    "record": (grant(used_at=NOW - 80000, completed_at=NOW - 80000), [], {}, "completed"),
    "record after a day": (grant(used_at=NOW - 90000, completed_at=NOW - 90000), [], {}, "dropped"),
    "restart not begun": (RESTART, [pod()], {}, "open"),
    "restart asked for": (RESTART, [pod(sizes(400), {"applied": sizes(100)["main"]})], {}, "used"),
    "restart under way": (RESTARTED, [pod(sizes(400), resize_in_progress=ResizeCondition(""))], {}, "used"),
    "restarted, unready": (RESTARTED, [pod(sizes(400), ready=False)], {}, "used"),
    "restarted and Ready": (RESTARTED, [pod(sizes(400))], {}, "completed"),
    "a CPU limit that the kernel rounds": (
        RESTARTED,
        [pod({"main": Size({CPU: 10}, {CPU: 105})}, {"applied": Size({CPU: 10}, {CPU: 110})})],
        {},
        "completed",
    ),
    "restart taken back": (RESTARTED, [pod()], {}, "completed"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_slot_is_held_until_the_disruption_is_over(case):
    before, pods, cluster, expected = CASES[case]
    after = advance(before, "a", pods, fleet(**cluster), NOW)
    state = "dropped" if not after else "completed" if after.completed_at else "used" if after.used_at else "open"
    assert state == expected
    assert after is None or advance(after, "a", pods, fleet(**cluster), NOW + 1) == after
