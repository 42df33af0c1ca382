"""daemonfit's own pods grow into free room, and wait for none."""

import pytest

from agent.model.pod import Container, Pod, ResizeCondition
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.size import Size
from agent.sizing.own_pods import REQUESTS_ANNOTATION, resize_of

LIMITS = {MEMORY: 192 * MI}


def amounts(millicores, mebibytes):
    return {CPU: millicores, MEMORY: mebibytes * MI}


def agent(requests, allocated=None, annotation='{"cpu": "10m", "memory": "64Mi"}', **fields):
    container = Container("agent", Size(requests, LIMITS), allocated=allocated, running=True)
    annotations = {REQUESTS_ANNOTATION: annotation}
    return Pod(namespace="daemonfit", name="a", uid="1", containers=(container,), annotations=annotations, **fields)


@pytest.mark.parametrize(
    ("has", "room", "gets"),
    [
        ((0, 0), (500, 500), (10, 64)),
        ((0, 0), (0, 14), (0, 14)),
        ((10, 14), (500, 20), (10, 34)),
        ((0, 0), (0, 0), None),
        ((10, 64), (500, 500), None),
        ((50, 100), (500, 500), None),
    ],
)
def test_it_takes_what_is_free_up_to_the_charts_requests(has, room, gets):
    assert resize_of(agent(amounts(*has)), amounts(*room)) == (gets and {"agent": Size(amounts(*gets), LIMITS)})


def test_a_resize_that_waits_for_room_is_taken_back():
    waiting = agent(amounts(10, 64), amounts(0, 14), resize_pending=ResizeCondition("Deferred"))
    assert resize_of(waiting, {}) == {"agent": Size(amounts(0, 14), LIMITS)}


@pytest.mark.parametrize("annotation", ["", "[]", '{"memory": "lots"}', '{"memory": null}'])
def test_a_spoilt_annotation_changes_nothing(annotation):
    assert resize_of(agent(amounts(0, 0), annotation=annotation), amounts(500, 500)) is None
