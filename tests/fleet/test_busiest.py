"""What the fleet's busiest nodes usually need, and what a first pod keeps because of it."""

import pytest

from agent.fleet.learning import busiest_need, steady_busiest
from tests.fleet.builders import entry, memory


def fleet_of(*mebibytes):
    return [entry(usual={"main": memory(each)}) for each in mebibytes]


@pytest.mark.parametrize(
    ("needs", "busiest"),
    [((100,), None), ((100, 800), 800), ((100, 100, 700, 9000), 700), ((*[100] * 90, *[800] * 5, *[9000] * 5), 800)],
    ids=["one node", "two nodes", "one of four leaks", "five of a hundred leak"],
)
def test_a_few_nodes_that_leak_or_lie_do_not_set_it(needs, busiest):
    assert busiest_need(fleet_of(*needs)) == ({"main": memory(busiest)} if busiest else {})


@pytest.mark.parametrize(("found", "published"), [(840, 800), (900, 900), (600, 600)])
def test_it_is_published_anew_only_when_it_has_moved(found, published):
    now = {"main": memory(found), "injected": memory(1)}
    assert steady_busiest({"main": memory(800)}, now, ["main"]) == {"main": memory(published)}
