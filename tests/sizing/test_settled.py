import pytest

from agent.model.quantity import CPU, MEMORY, MI
from agent.model.size import Size
from agent.sizing.settled import Check, Drift
from agent.sizing.tail import NO_TAIL
from agent.sizing.usage.demand import Estimate
from agent.sizing.usage.history import ContainerHistory


@pytest.mark.parametrize(
    ("millicores", "mebibytes", "limit", "drift"),
    [
        (100, 44, 100, None),
        (50, 44, 100, Drift.CPU_LOW),
        (0, 44, 100, Drift.CPU_LOW),
        (200, 44, 100, Drift.CPU_HIGH),
        (100, 40, 100, Drift.MEMORY_LOW),
        (100, 41, 100, Drift.HEADROOM_THIN),
        (100, 60, 100, Drift.MEMORY_HIGH),
        (100, 44, 44, Drift.LIMIT_NEAR),
    ],
)
def test_a_container_is_settled_only_if_its_drift_may_wait(millicores, mebibytes, limit, drift):
    history = ContainerHistory()
    history.cpu.latest = Estimate(target=100, low=95, high=105, rule="", seen=90, peak=90)
    history.memory.latest = Estimate(target=44 * MI, low=42 * MI, high=46 * MI, rule="", seen=40 * MI, peak=40 * MI)
    size = Size({CPU: millicores, MEMORY: mebibytes * MI}, {MEMORY: limit * MI})
    assert Check(size, NO_TAIL, may_wait={drift}).passes(history, 0)
    assert Check(size, NO_TAIL, may_wait=set(Drift) - {drift}).passes(history, 0) == (drift is None)
    assert Check(size, NO_TAIL).passes(history, 0) == (drift in (None, Drift.HEADROOM_THIN))
