import pytest

from benchmarks.busy_core import Latency, verdict
from benchmarks.incident.script import WITH, WITHOUT


@pytest.mark.parametrize(("seconds", "met"), [(0.4, True), (0.41, False)])
def test_the_slower_node_decides(seconds, met):
    roomy = Latency("with room", 250, 500, {WITH: 0.2, WITHOUT: 0.2})
    full = Latency("all requested", 250, 250, {WITH: seconds, WITHOUT: 0.2})
    assert verdict([roomy, full]).met == met
