"""A daemon was shrunk from 300Mi to 20Mi, and applications have taken most of the difference."""

import json

import pytest
from msgspec.structs import replace

from agent.fleet.birth.pipeline import birth_of
from agent.fleet.birth.recovery import is_stranded, withdraw
from agent.fleet.birth.succession import as_created
from agent.fleet.conditions import of_type
from agent.fleet.policy_status import Findings, PolicyStatus, next_status, take_census
from agent.insight.checks import Command, run_checks
from agent.model.control import Orders, Pause
from agent.model.pod import ASKED_ANNOTATION, TEMPLATE_ANNOTATION, Container
from agent.model.policy import UpdateMode
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.report import NodeFacts
from agent.model.size import Size
from agent.model.wire import to_wire
from agent.sizing.state.template import Asked, was_rewritten_at_birth
from tests.fleet.builders import (
    LOGS,
    NOW,
    daemon_set,
    entry,
    fleet,
    limit_range,
    memory,
    pod,
    policy,
    report,
    sized,
    sizes,
    withdrawal,
)
from tests.insight.snapshots import snapshot_of

SHRUNK = entry(template=sizes(300), applied=sizes(20), birth=sizes(20), held={CPU: 10} | memory(20), spare={})
SIDECAR = Container("sidecar", Size(memory(30)))


def leaving(mebibytes, *entries, **status):
    return report(*entries or (SHRUNK,), facts=NodeFacts(free={CPU: 1000} | memory(mebibytes)), **status)


def born(newborn, **known):
    return newborn.requests(sized(newborn, fleet(**{"reports": leaving(64)} | known)))[MEMORY] // MI


@pytest.mark.parametrize(("free", "expected"), [(0, 20), (64, 84), (256, 276), (512, 301)])
def test_a_raised_template_gets_what_the_node_can_admit(free, expected):
    assert born(pod(sizes(301)), reports=leaving(free)) == expected


def test_the_cut_is_named_and_leaves_the_limit():
    birth = birth_of(pod(sizes(301, 600)), fleet(reports=leaving(64)), NOW)
    assert birth.sizes == sizes(84, 600)
    assert birth.origins["main", MEMORY, "request"] == ("Admission", "NoRoom")


def test_daemons_that_are_cut_together_do_not_count_on_the_same_room():
    assert born(pod(sizes(301)), reports=leaving(64, SHRUNK, replace(SHRUNK, daemon_set="metrics"))) == 52


def test_a_raised_minimum_yields_to_the_node_and_a_limit_range_does_not():
    assert born(pod(sizes(300)), policies=policy({"min_allowed": memory(200)})) == 84
    assert born(pod(sizes(301)), reports=leaving(0), limit_ranges=limit_range(min=memory(25))) == 25


def test_a_new_container_is_cut_last_and_no_other_goes_below_its_use():
    newborn = pod(sizes(301))
    newborn = replace(newborn, containers=(*newborn.containers, SIDECAR))
    assert sized(newborn, fleet(reports=leaving(64))) == sizes(54) | {"sidecar": SIDECAR.spec}
    assert sized(newborn, fleet(reports=leaving(16))) == sizes(20) | {"sidecar": Size(memory(16))}


@pytest.mark.parametrize(
    "gone",
    [None, policy(mode=UpdateMode.OFF), policy(node_percentage=0), policy(error="spec.x: bad")],
    ids=["deleted", "off", "not selected", "spoilt"],
)
def test_the_node_keeps_its_daemon_when_the_policy_goes(gone):
    ours = replace(SHRUNK, birth={}, sized=True, template_fits=False)
    assert born(pod(sizes(300)), policies=gone, reports=leaving(64, ours)) == 84
    assert is_stranded(waiting(), fleet(policies=gone, reports=leaving(64, ours)), 60, NOW)
    assert born(pod(sizes(300)), policies=gone, reports=leaving(512, replace(ours, template_fits=True))) == 300
    assert born(pod(sizes(300)), policies=gone, reports=leaving(64, replace(ours, sized=False))) == 300


def test_a_second_call_makes_room_for_an_added_sidecar_and_does_not_fight_over_a_size():
    annotations = {
        TEMPLATE_ANNOTATION: json.dumps(to_wire(sizes(301))),
        ASKED_ANNOTATION: json.dumps(to_wire(Asked("r1", sizes(84)))),
    }
    ours, pinned = (pod(sizes(request), annotations=annotations) for request in (84, 200))
    injected = as_created(replace(ours, containers=(*ours.containers, SIDECAR)))
    assert sized(injected, fleet(reports=leaving(64))) == sizes(54) | {"sidecar": SIDECAR.spec}
    assert as_created(ours) is None
    assert as_created(replace(pinned, containers=(*pinned.containers, SIDECAR))) is None
    assert [was_rewritten_at_birth(each) for each in (ours, pinned, replace(pinned, generation=2))] == [0, 1, 0]
    copied = replace(ours, revision="r2")
    assert as_created(copied) is copied


def test_a_stranded_pod_is_named_at_once_in_the_status_and_by_doctor():
    known = fleet(reports=leaving(0), unscheduled=waiting(unschedulable_since=NOW))
    findings = run_checks(snapshot_of(known), Command.DOCTOR)
    assert [(each.level, each.nodes) for each in findings if each.check == "Stranded"] == [("problem", ("a",))]

    def status(cluster, current, written_ago):
        due = next_status(policy(), current, cluster, Findings(census=take_census(cluster, LOGS)), written_ago, NOW)
        return due and due[0]

    calm = fleet(reports=leaving(0))
    before = status(calm, PolicyStatus(), 0)
    alarmed = status(known, before, 0)
    assert "ns/logs-a on a" in of_type(alarmed.conditions, "Stranded").message
    assert status(calm, alarmed, 1) is None
    assert status(calm, alarmed, 15) == before


def test_a_pause_does_not_hand_a_raised_template_to_a_node_that_cannot_admit_it():
    paused = {"reports": leaving(256, replace(SHRUNK, template_fits=True)), "control": {"switch": Orders((Pause(),))}}
    assert born(pod(sizes(300)), **paused) == 300
    assert born(pod(sizes(450)), **paused) == 276


def test_a_daemon_that_gave_no_room_away_is_not_cut():
    assert born(pod(sizes(450)), reports=leaving(0, entry(birth=sizes(120), spare=memory(20)))) == 450


def test_a_withdrawal_counts_on_no_free_room():
    assert born(pod(sizes(301)), reports=leaving(512, withdrawals=withdrawal(sizes=sizes(20)))) == 20


def waiting(request=300, **fields):
    return pod(sizes(request), **{"uid": "stuck", "unschedulable_since": NOW - 60} | fields)


@pytest.mark.parametrize(
    ("candidate", "known", "expected"),
    [
        (waiting(), {}, True),
        (waiting(unschedulable_since=NOW - 59), {}, False),
        (waiting(unschedulable_since=None), {}, False),
        (waiting(terminating=True), {}, False),
        (waiting(20), {}, False),
        (waiting(), {"reports": report(entry())}, False),
        (waiting(), {"reports": report(replace(SHRUNK, applied={}))}, False),
        (waiting(), {"reports": report(SHRUNK, dry_run=True)}, False),
        (waiting(), {"reports": None}, False),
        (waiting(), {"policies": None}, False),
        (waiting(), {"policies": policy(mode=UpdateMode.OFF)}, False),
        (waiting(revision="r2"), {"daemon_sets": daemon_set(surges=True)}, False),
    ],
)
def test_a_pod_is_stranded_only_if_shrinking_is_the_cause_and_the_webhook_can_mend_it(candidate, known, expected):
    assert is_stranded(candidate, fleet(**{"reports": leaving(0)} | known), 60, NOW) == expected


def test_a_stranded_pods_replacement_asks_for_no_more_of_anything():
    grown = {"main": Size({CPU: 500} | memory(20), memory(500))}
    assert withdraw(waiting(), leaving(0, replace(SHRUNK, applied=grown)), NOW).sizes == sizes(20)


def test_an_enlarged_pod_steps_back_without_taking_back_what_it_gave_away():
    def cpu(millicores, mebibytes):
        return {"main": Size({CPU: millicores} | memory(mebibytes), memory(500))}

    template = {TEMPLATE_ANNOTATION: json.dumps(to_wire(cpu(10, 300)))}
    grown, steps, status = replace(SHRUNK, applied=cpu(500, 20)), [], {}
    for attempt, size in enumerate([cpu(900, 20), cpu(500, 20), cpu(10, 20)]):
        stuck = pod(size, uid=str(attempt), annotations=template)
        status["withdrawals"] = step = withdraw(stuck, leaving(0, grown, **status), NOW + attempt * 600)
        steps.append(step and step.sizes)
    assert steps == [cpu(500, 20), cpu(10, 20), None]


def test_only_a_replacement_that_missed_the_webhook_is_replaced_again_and_not_soon():
    withdrawn = leaving(0, withdrawals=withdrawal(pod_uid="first", sizes=sizes(20), withdrawn_at=NOW))
    assert withdraw(waiting(), withdrawn, NOW + 599) is None
    assert withdraw(waiting(), withdrawn, NOW + 600).sizes == sizes(20)
    seen = waiting(25, annotations={TEMPLATE_ANNOTATION: '{"main": {"requests": {"cpu": "10m", "memory": "300Mi"}}}'})
    assert withdraw(seen, withdrawn, NOW + 600) is None


def test_a_renamed_container_is_cut_and_can_be_stranded():
    def renamed(subject):
        return replace(subject, containers=(replace(subject.containers[0], name="agent"),))

    assert born(renamed(pod(sizes(300)))) == 84
    stuck = renamed(waiting())
    assert is_stranded(stuck, fleet(reports=leaving(0)), 60, NOW)
    assert born(stuck, reports=leaving(0, withdrawals=withdraw(stuck, leaving(0), NOW))) == 20


def guaranteed(mebibytes):
    return {"main": Size({CPU: 10} | memory(mebibytes), {CPU: 10} | memory(mebibytes))}


SHRUNK_GUARANTEED = replace(SHRUNK, template=guaranteed(300), applied=guaranteed(20), birth=guaranteed(20))


@pytest.mark.parametrize("controlled", [(CPU,), ()])
def test_a_narrowed_policy_does_not_cost_the_node_its_daemon(controlled):
    assert born(pod(sizes(300)), policies=policy({"controlled": controlled})) == 84
    assert born(pod(guaranteed(300)), reports=leaving(64, SHRUNK_GUARANTEED)) == 84


def test_a_guaranteed_pods_new_container_is_not_given_a_limit_that_would_kill_it():
    sidecar, newborn = Container("sidecar", guaranteed(100)["main"]), pod(guaranteed(300))
    newborn = replace(newborn, containers=(*newborn.containers, sidecar))
    started = replace(SHRUNK_GUARANTEED, start={"main": memory(20)})
    assert sized(newborn, fleet(reports=leaving(64, started))) == guaranteed(20) | {"sidecar": sidecar.spec}


@pytest.mark.parametrize("left", [13, 0])
def test_where_even_its_last_room_is_taken_it_starts_in_what_is_left(left):
    robbed = leaving(0, replace(SHRUNK, held={CPU: 10} | memory(left)), withdrawals=withdrawal(sizes=sizes(20)))
    assert sized(pod(sizes(300)), fleet(reports=robbed)) == sizes(left)
    too_late = waiting(20, uid="second", annotations={TEMPLATE_ANNOTATION: json.dumps(to_wire(sizes(300)))})
    assert is_stranded(too_late, fleet(reports=robbed), 60, NOW)
    assert [bool(withdraw(too_late, robbed, NOW + seconds)) for seconds in (60, 600)] == [False, True]
