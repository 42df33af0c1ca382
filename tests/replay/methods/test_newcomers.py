import pytest

from agent.model.errors import UserError
from agent.model.quantity import GI, MI
from agent.replay.input.trace import Trace
from agent.replay.play import DEFAULT_BIRTH, play
from tests.replay.traces import HEADER, HOUR, read_into

STEP = 600


def rows(cores, start=0, end=4 * HOUR, workload="logs", known=True, scale=1):
    """A daemon that uses 10m and 10Mi per core, on top of 10m and 40Mi."""
    node = f"{cores},{cores * 4 * GI}" if known else ","
    use = f"{0.01 * (1 + cores) * scale},{(40 + 10 * cores) * scale * MI}"
    return [f"{time},{workload},n{cores},{use},{node}" for time in range(start, end, STEP)]


def teachers(**fields):
    return [row for cores in (1, 2, 4, 8) for row in rows(cores, **fields)]


def birth(others, own, header=f"{HEADER},node_cpu_cores,node_memory_bytes"):
    found = {}
    with Trace() as trace:
        play(read_into(trace, "\n".join([header, *others, *own])), on_size=found.__setitem__)
    return found[len(others) + 2]


PREDICTED = pytest.approx((170 * 1.1, 200 * 1.1 * MI), rel=0.03)


def test_a_late_instance_is_born_at_the_size_of_its_node():
    assert birth(teachers(), rows(16, start=2 * HOUR + STEP)) == PREDICTED


def test_the_rule_outlives_its_teachers():
    assert birth(teachers(), rows(16, start=20 * HOUR, end=21 * HOUR)) == PREDICTED


def test_samples_from_the_time_of_birth_on_have_no_part_in_it():
    others = teachers(end=2 * HOUR) + teachers(start=2 * HOUR, scale=9)
    assert birth(others, rows(16, start=2 * HOUR, scale=5)) == PREDICTED


@pytest.mark.parametrize(
    "own",
    [
        pytest.param(rows(16, start=HOUR // 2), id="the others are warming up"),
        pytest.param(rows(16, start=2 * HOUR, workload="metrics"), id="another workload"),
        pytest.param(rows(16, start=2 * HOUR, known=False), id="its node is unknown"),
    ],
)
def test_without_a_rule_it_has_the_size_at_birth(own):
    assert birth(teachers(), own) == DEFAULT_BIRTH


def test_without_node_columns_it_takes_after_its_peers():
    def alike(node, start):
        return [f"{time},logs,{node},0.5,{300 * MI}" for time in range(start, 3 * HOUR, STEP)]

    others = [row for node in "abc" for row in alike(node, 0)]
    assert birth(others, alike("d", 2 * HOUR), HEADER) == pytest.approx((550, 330 * MI), rel=0.01)


@pytest.mark.parametrize(("cells", "fault"), [("many,1", "node_cpu_cores 'many'"), ("1,-5", "node_memory_bytes '-5'")])
def test_a_bad_node_size_is_named(cells, fault):
    with pytest.raises(UserError, match=f"line 2: {fault}"):
        birth([], [f"0,logs,a,1,1,{cells}"])
