"""A daemon was shrunk from 300Mi to 20Mi, and applications have taken most of the difference."""

import json

import pytest
from msgspec.structs import replace

from agent.fleet.birth.admission import Admission, admitted
from agent.fleet.birth.pipeline import birth_of, needs_site
from agent.fleet.birth.site import Site
from agent.fleet.birth.succession import as_created
from agent.fleet.conditions import of_type
from agent.fleet.policy_status import Findings, PolicyStatus, next_status, take_census
from agent.fleet.state import Scope
from agent.insight.checks import Command, run_checks
from agent.model.control import Control, Orders, Pause
from agent.model.daemon_set import Toleration
from agent.model.pod import ASKED_ANNOTATION, TEMPLATE_ANNOTATION, WHOLE_POD, Container, QoS, Role, Workload
from agent.model.policy import UpdateMode, Vpa
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.report import NodeFacts
from agent.model.size import Size
from agent.model.wire import to_wire
from agent.sizing.state.template import Asked, was_rewritten_at_birth
from tests.fleet.builders import (
    LOGS,
    NODE,
    NOW,
    app,
    daemon_set,
    entry,
    fleet,
    limit_range,
    memory,
    node,
    pod,
    policy,
    queue,
    quota,
    report,
    sized,
    sizes,
    unschedulable,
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


def test_a_raise_is_cut_before_a_new_container():
    newborn = pod(sizes(301))
    newborn = replace(newborn, containers=(*newborn.containers, SIDECAR))
    assert sized(newborn, fleet(reports=leaving(64))) == sizes(54) | {"sidecar": SIDECAR.spec}
    assert newborn.requests(sized(newborn, fleet(reports=leaving(0))))[MEMORY] == 20 * MI


@pytest.mark.parametrize(
    "known",
    [
        {"policies": None},
        {"policies": policy(mode=UpdateMode.OFF)},
        {"policies": policy(node_percentage=0)},
        {"policies": policy(error="spec.x: bad")},
        {"policies": [policy(), policy(name="second")]},
        {"vpas": Vpa("ns", "logs", LOGS, active=True)},
        {"control": Orders((Pause(),))},
        {"control": Orders((Pause(state=Control.RESTORING),))},
    ],
    ids=["deleted", "off", "not selected", "spoilt", "conflict", "VPA", "paused", "restoring"],
)
def test_whatever_became_of_the_policy_the_next_pod_fits_its_node_and_its_quota(known):
    ours = replace(SHRUNK, birth={}, once_sized=True)
    assert born(pod(sizes(300)), reports=leaving(64, ours), **known) == 84
    assert born(pod(sizes(300)), reports=leaving(512, ours), quotas=quota(memory(50)), **known) == 50
    assert born(pod(sizes(300)), reports=leaving(512, ours), **known) == 300


def test_a_daemon_that_was_never_sized_and_has_no_policy_is_left_alone():
    assert born(pod(sizes(300)), policies=None) == 300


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


def test_a_stranded_pod_is_named_in_the_status_and_by_doctor():
    known = fleet(reports=leaving(0), unscheduled=unschedulable(300))
    findings = run_checks(snapshot_of(known), Command.DOCTOR)
    assert [(each.level, each.nodes) for each in findings if each.check == "Stranded"] == [("problem", ("a",))]

    def status(cluster, current, written_ago):
        due = next_status(
            policy(), current, cluster, Findings(census=take_census(cluster, LOGS, NOW)), written_ago, NOW
        )
        return due and due[0]

    calm = fleet(reports=leaving(0))
    before = status(calm, PolicyStatus(), 0)
    alarmed = status(known, before, 0)
    assert "ns/logs-a on a" in of_type(alarmed.conditions, "Stranded").message
    assert status(calm, alarmed, 1) is None
    assert status(calm, alarmed, 15) == before


def test_a_renamed_container_is_cut():
    newborn = pod(sizes(300))
    assert born(replace(newborn, containers=(replace(newborn.containers[0], name="agent"),))) == 84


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
    given = sized(newborn, fleet(reports=leaving(64, started)))
    assert given["sidecar"].limits == sidecar.spec.limits and newborn.requests(given)[MEMORY] <= 84 * MI


def born_beside(taken, newborn=None, others=(), **known):
    """The pod as it is born on a node of 2Gi, of which applications request so many Mi."""
    newborn, known = newborn or pod(sizes(300)), fleet(**{"reports": leaving(0)} | known)
    assert needs_site(newborn, known, NOW)
    birth = birth_of(newborn, known, NOW, Site.listed(NODE, [app(taken), *others]))
    return newborn.with_specs(getattr(birth, "unsized", {}) | getattr(birth, "sizes", {}))


@pytest.mark.parametrize(
    ("left", "waiting", "expected"),
    [
        pytest.param(260, queue(250), 10, id="it fits only with the predecessor's room"),
        pytest.param(260, queue(261), 20, id="it is too large"),
        pytest.param(260, queue(100), 20, id="it fitted before, so something else holds it up"),
        pytest.param(260, queue(250, node_selector={"pool": "other"}), 20, id="it is for other nodes"),
        pytest.param(20, queue(16, 16), 0, id="several"),
        pytest.param(10, queue(250), 10, id="one has landed already"),
    ],
)
def test_it_starts_in_what_pending_pods_are_sure_to_leave(left, waiting, expected):
    assert born_beside(2048 - left, waiting=waiting).requests()[MEMORY] == expected * MI


@pytest.mark.parametrize(("tolerations", "expected"), [((), 20), ((Toleration("gpu", "Exists"),), 10)])
def test_a_pending_pod_that_a_taint_keeps_off_takes_nothing(tolerations, expected):
    known = {"waiting": queue(250, tolerations=tolerations), "nodes": node(taints=frozenset({"gpu"}))}
    assert born_beside(2048 - 260, **known).requests()[MEMORY] == expected * MI


def test_a_pending_pod_counts_although_it_was_bound_while_the_node_was_being_listed():
    site = replace(Site.listed(NODE, [app(2048 - 260)]), queue=queue(250))
    assert sized(pod(sizes(300)), fleet(reports=leaving(0)), NOW, site) == sizes(10)


@pytest.mark.parametrize(
    ("priority", "waiting", "expected"), [(1000, queue(426), 0), (1000, queue(), 276), (0, queue(426), 20)]
)
def test_a_pod_that_may_preempt_takes_no_chance_when_the_node_cannot_be_listed(priority, waiting, expected):
    known = fleet(reports=leaving(256, replace(SHRUNK, tight=(MEMORY,))), waiting=waiting)
    assert sized(pod(sizes(300), priority=priority), known, NOW, Site.listed(NODE, None)) == sizes(expected)


def test_the_node_is_not_listed_while_its_report_vouches_for_the_room():
    newborn, known = pod(sizes(300)), fleet(reports=leaving(0))
    assert not needs_site(newborn, known, NOW)
    assert needs_site(replace(newborn, priority=1000), known, NOW)
    [applicant] = queue(250).applicants
    known.queue.follow(None, applicant, NOW)
    known.queue.follow(applicant, None, NOW)
    assert [needs_site(newborn, known, NOW + later) for later in (1, 60)] == [True, False]


def test_two_daemons_that_are_born_together_leave_each_other_their_room():
    other, metrics = replace(SHRUNK, daemon_set="metrics"), Workload("ns", "metrics")
    both = {str(each): daemon_set(workload=each) for each in (LOGS, metrics)}
    known = {"reports": leaving(0, SHRUNK, other), "newborn": pod(sizes(301))}
    assert born_beside(2048 - 100, daemon_sets=both, **known).requests()[MEMORY] == 80 * MI
    assert born_beside(2048 - 100, **known).requests()[MEMORY] == 100 * MI


@pytest.mark.parametrize("priority", [0, 2_000_001_000])
@pytest.mark.parametrize("template", [Size(), Size({CPU: 100})], ids=["BestEffort", "only CPU"])
def test_a_daemon_whose_template_always_fitted_still_does_and_can_grow(template, priority):
    known = {"reports": leaving(0, replace(SHRUNK, template={"main": template})), "waiting": queue(20)}
    given = born_beside(2048 - 20, pod({"main": template}, priority=priority), **known)
    assert (given.requests()[MEMORY], given.qos()) == (0, QoS.BURSTABLE)


def test_a_pod_that_loses_its_only_request_gets_a_millicore_so_that_it_can_grow():
    template = {"main": Size(memory(300))}
    only_memory = replace(SHRUNK, template=template, birth={"main": Size(memory(20))})
    given = born_beside(2048, pod(template), reports=leaving(0, only_memory), waiting=queue(500))
    assert given.requests() == {CPU: 1, MEMORY: 0}


def test_a_guaranteed_pod_turns_burstable_rather_than_get_a_limit_below_the_one_that_ran():
    never_shrunk = entry(template=guaranteed(300), applied=guaranteed(300), birth={}, held=memory(300), spare={})
    given = born_beside(2048 - 310, pod(guaranteed(300)), reports=leaving(0, never_shrunk), waiting=queue(250))
    assert (given.requests()[MEMORY], given.limits()[MEMORY]) == (60 * MI, 300 * MI)


def test_an_init_container_is_cut_only_if_the_pod_could_not_start_otherwise():
    newborn = pod(sizes(300))
    newborn = replace(newborn, containers=(Container("setup", Size(memory(15)), Role.INIT), *newborn.containers))
    for left, expected in ((18, [15, 18]), (10, [8, 10])):
        given = born_beside(2048 - left, newborn, waiting=queue(500))
        assert [each.spec.requests[MEMORY] // MI for each in given.containers] == expected


def test_a_pod_level_request_stays_above_its_containers():
    whole = {WHOLE_POD: Size(memory(300))}
    newborn = pod({"main": Size(memory(100))}, pod_level=whole[WHOLE_POD])
    known = leaving(0, entry(template=whole, applied=whole, birth={}, held=memory(300), spare={}))
    given = born_beside(2048 - 30, newborn, reports=known, waiting=queue(500))
    assert given.least_as_a_whole().requests[MEMORY] <= given.requests()[MEMORY] == 30 * MI


def test_a_surge_starts_in_what_is_left_beside_the_old_pod():
    known = {"daemon_sets": daemon_set(surges=True), "others": [pod(sizes(20))], "waiting": queue(25)}
    assert born_beside(2048 - 20 - 8, pod(sizes(300), revision="r2"), **known).requests()[MEMORY] == 8 * MI


def test_a_quota_cuts_a_raised_limit_no_lower_than_the_one_that_ran():
    for left, expected in ((550, 550), (400, 500)):
        given = born_beside(0, pod(sizes(300, 600)), quotas=quota(limits=memory(left)))
        assert given.limits()[MEMORY] == expected * MI


@pytest.mark.parametrize(("priority_class", "expected"), [("", 20), ("batch", 0)])
def test_only_a_quota_that_counts_the_pod_cuts_it(priority_class, expected):
    used_up = quota(memory(0), scopes=(Scope("PriorityClass", "In", ("batch",)),))
    assert (
        born_beside(0, pod(sizes(300), priority_class=priority_class), quotas=used_up).requests()[MEMORY]
        == expected * MI
    )


def test_a_quota_does_not_count_the_pod_that_is_being_replaced():
    assert born_beside(0, others=[pod(sizes(20))], quotas=quota(memory(0))).requests()[MEMORY] == 20 * MI


def test_a_limit_range_ratio_holds_the_cut():
    given = born_beside(2048, limit_ranges=limit_range(max_ratio={MEMORY: 50}), waiting=queue(500))
    assert given.requests()[MEMORY] == 10 * MI


@pytest.mark.parametrize(("room", "expected"), [(420, (400, 20)), (400, (400, 0)), (250, (250, 0)), (0, (0, 0))])
def test_a_heap_that_follows_its_request_is_cut_last_and_no_further_than_it_takes_to_start(room, expected):
    newborn = pod(sizes(400), {"reads_memory_request": True})
    newborn = replace(newborn, containers=(*newborn.containers, SIDECAR))
    cut = admitted(newborn, Admission({CPU: 10} | memory(room), newborn.spec_sizes), ())
    assert tuple(each.spec.requests[MEMORY] // MI for each in cut.containers) == expected


@pytest.mark.parametrize(
    ("known", "expected"),
    [({"waiting": queue(250)}, 360), ({"waiting": queue(550)}, 60), ({"quotas": quota(memory(350))}, 350)],
)
def test_a_guaranteed_pod_that_has_grown_keeps_the_limit_that_ran(known, expected):
    grown = entry(template=guaranteed(300), applied=guaranteed(600), birth=guaranteed(600), held=memory(600), spare={})
    given = born_beside(2048 - 610, pod(guaranteed(300)), reports=leaving(0, grown), **known)
    assert (given.requests()[MEMORY], given.limits()[MEMORY]) == (expected * MI, 600 * MI)


@pytest.mark.parametrize("container", [Size(memory(400)), Size(memory(50), memory(500))], ids=["request", "limit"])
def test_a_pod_level_limit_stays_above_its_containers(container):
    newborn, ran = pod({"main": container}, pod_level=guaranteed(600)["main"]), {WHOLE_POD: guaranteed(200)["main"]}
    for room, left in ((2048, Size(limits=memory(250))), (250, Size())):
        cut = admitted(newborn, Admission({CPU: 10} | memory(room), ran, left), ())
        assert cut.limits()[MEMORY] >= max(cut.requests()[MEMORY], cut.least_as_a_whole().limits[MEMORY])
        assert cut.requests()[MEMORY] <= room * MI


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        pytest.param({"others": [unschedulable(200, workload=Workload("ns", "metrics"))]}, 20, id="it is stranded"),
        pytest.param({"nodes": node(taints=frozenset({"gpu"}))}, 20, id="a taint keeps it off"),
        pytest.param({"nodes": node(taints=frozenset({"node.kubernetes.io/unschedulable"}))}, 0, id="it may come"),
    ],
)
def test_a_daemon_that_cannot_come_back_does_not_cost_another_its_own_room(known, expected):
    both = {str(each): daemon_set(workload=each) for each in (LOGS, Workload("ns", "metrics"))}
    reports = leaving(0, SHRUNK, replace(SHRUNK, daemon_set="metrics", held=memory(200)))
    given = born_beside(2048 - 20, daemon_sets=both, reports=reports, waiting=queue(900), **known)
    assert given.requests()[MEMORY] == expected * MI


def test_a_pod_that_loses_its_only_request_on_a_node_without_cpu_gets_memory_so_that_it_can_grow():
    newborn = pod({"main": Size({CPU: 100})})
    cut = admitted(newborn, Admission({CPU: 0} | memory(60), newborn.spec_sizes), ())
    assert cut.requests() == {CPU: 0} | memory(1)
