"""A pod that is unschedulable all the same: when it is replaced, and when the other daemons are asked to make way."""

import json

import pytest
from msgspec.structs import replace

from agent.fleet.birth.recovery import MOST_TRIES, awaited_among, is_worth_replacing, lacks_room
from agent.fleet.birth.site import Site
from agent.fleet.birth.succession import FAILURE_KEPT
from agent.model.control import Orders, Pause
from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.wire import to_wire
from tests.fleet.builders import (
    NODE,
    NOW,
    app,
    entry,
    fleet,
    limit_range,
    memory,
    pod,
    queue,
    report,
    sized,
    sizes,
    unschedulable,
)

SHRUNK = entry(template=sizes(300), applied=sizes(90), birth=sizes(90), held={CPU: 10} | memory(90), spare={})
BORN = {TEMPLATE_ANNOTATION: json.dumps(to_wire(sizes(300)))}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, True),
        ({"unschedulable_since": NOW - 1}, False),
        ({"unschedulable_since": None}, False),
        ({"unschedulable_why": "1 node(s) didn't have free ports for the requested pod ports"}, False),
        ({"terminating": True}, False),
        ({"nominated": True}, False),
        ({"workload": None}, False),
    ],
)
def test_only_a_daemons_pod_that_has_waited_for_room_lacks_it(fields, expected):
    assert lacks_room(unschedulable(300, **fields), 2, NOW) == expected


@pytest.mark.parametrize(
    ("stuck", "known", "expected"),
    [
        pytest.param(unschedulable(300), {}, True, id="it missed the webhook"),
        pytest.param(unschedulable(90, annotations=BORN), {}, True, id="it lost a race"),
        pytest.param(unschedulable(300), {"control": Orders((Pause(),))}, True, id="paused"),
        pytest.param(unschedulable(0, annotations=BORN), {}, False, id="nothing to cut"),
        pytest.param(
            unschedulable(90, annotations=BORN), {"limit_ranges": limit_range(min=memory(90))}, False, id="min"
        ),
        pytest.param(unschedulable(300), {"policies": None}, False, id="never sized"),
        pytest.param(unschedulable(300), {"reports": report(SHRUNK, dry_run=True)}, False, id="dry run"),
        pytest.param(unschedulable(300), {"reports": None, "nodes": NODE}, False, id="a first pod"),
        pytest.param(unschedulable(400, annotations=BORN), {"reports": None, "nodes": NODE}, True, id="enlarged"),
        pytest.param(unschedulable(300, annotations={TEMPLATE_ANNOTATION: "[[["}), {}, True, id="a spoilt annotation"),
    ],
)
def test_it_is_replaced_only_if_the_next_would_ask_for_less(stuck, known, expected):
    assert (
        is_worth_replacing(stuck, fleet(**{"reports": report(SHRUNK), "unscheduled": stuck} | known), NOW) == expected
    )


def test_it_waits_for_a_predecessor_that_is_still_terminating():
    stuck = unschedulable(300)
    known = fleet(reports=report(SHRUNK), unscheduled=stuck)
    assert not is_worth_replacing(stuck, known, NOW, Site.listed(NODE, [pod(terminating=True), app(1900)]))
    assert is_worth_replacing(stuck, known, NOW, Site.listed(NODE, [app(1900)]))


def next_request(known, left, now=NOW):
    return sized(pod(sizes(300)), known, now, Site.listed(NODE, [app(2048 - left)]))["main"].requests[MEMORY] // MI


@pytest.mark.parametrize(("left", "expected"), [(40, 40), (500, 0)])
def test_the_next_gets_what_is_left_unless_the_scheduler_has_refused_that(left, expected):
    known = fleet(reports=report(SHRUNK))
    known.note_departure(unschedulable(90, annotations=BORN), NOW)
    assert next_request(known, left) == expected
    known.note_departure(unschedulable(expected, annotations=BORN, uid="second"), NOW)
    assert next_request(known, 20) == 0


def test_a_failure_is_forgotten_once_a_pod_has_run_or_after_a_while():
    known = fleet(reports=report(SHRUNK))
    known.note_departure(stuck := unschedulable(90, annotations=BORN), NOW)
    assert next_request(known, 500, NOW + FAILURE_KEPT) == 90
    for seen in (replace(SHRUNK, pod_uid=stuck.uid), replace(SHRUNK, pod_uid="later", created_at=NOW + 5)):
        assert next_request(replace(fleet(reports=report(seen)), unplaced=known.unplaced), 500) == 90


def test_pods_whose_cut_is_undone_by_others_are_not_replaced_in_a_loop():
    known, replaced = fleet(reports=report(SHRUNK), unscheduled={}), 0
    for attempt in range(10):
        stuck = known.unscheduled["ns/logs-a"] = unschedulable(300, uid=str(attempt))
        if not is_worth_replacing(stuck, known, NOW):
            break
        known.note_departure(known.unscheduled.pop("ns/logs-a"), NOW)
        replaced += 1
    assert replaced == MOST_TRIES


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ({"policies": None}, True),
        ({"policies": None, "waiting": queue(301)}, True),
        ({"policies": None, "waiting": queue(301, 300)}, False),
        ({}, False),
    ],
)
def test_room_is_asked_for_a_pod_that_cannot_be_cut_if_no_application_could_take_it(known, expected):
    stuck = unschedulable(300)
    awaited = awaited_among([stuck], fleet(reports=report(SHRUNK), unscheduled=stuck, **known), NOW)
    assert [(each.pod_uid, each.requests) for each in awaited] == [(stuck.uid, stuck.requests())] * expected
