import pytest

from agent.fleet.disruption import gives_way
from tests.fleet.builders import NOW, node, pod

NODES = {"a": node(cordoned=True), "b": node("b")}
LAST, ELSEWHERE, WAITING = pod(), pod(node="b"), pod(node=None, unschedulable_since=NOW)


@pytest.mark.parametrize(
    ("replicas", "seconds", "expected"),
    [
        ([LAST, WAITING], 29, False),
        ([LAST, WAITING], 30, True),
        ([LAST, WAITING], 60, False),
        ([LAST, WAITING], 330, True),
        ([LAST], 30, False),
        ([LAST, ELSEWHERE, WAITING], 30, False),
        ([LAST, pod(node="b", terminating=True), WAITING], 30, True),
    ],
)
def test_the_last_replica_gives_way_now_and_then_if_no_other_can_be_scheduled(replicas, seconds, expected):
    assert gives_way(replicas, NODES, NOW + seconds) == expected
