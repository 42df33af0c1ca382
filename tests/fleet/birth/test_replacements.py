import pytest

from agent.fleet.birth.pipeline import birth_of
from agent.fleet.birth.sources import Source
from agent.model.control import Control, Orders, Pause
from agent.model.pod import Container, Workload
from agent.model.policy import UpdateMode, Vpa
from agent.model.quantity import CPU
from agent.model.report import Disruption, NodeFacts
from agent.model.size import Size
from tests.fleet.builders import (
    LOGS,
    NOW,
    daemon_set,
    entry,
    fleet,
    grant,
    limit_range,
    memory,
    pod,
    policy,
    quota,
    report,
    sized,
    sizes,
)


def outcome(newborn, cluster):
    birth = birth_of(newborn, cluster, NOW)
    return birth.sizes, birth.source


KRUISE = Workload("ns", "daemonset.apps.kruise.io/logs")
UNCHANGED = {
    "no policy": (pod(), fleet(policies=None)),
    "mode Off": (pod(), fleet(policies=policy(mode=UpdateMode.OFF))),
    "invalid policy": (pod(), fleet(policies=policy(error="bad"))),
    "second policy": (pod(), fleet(policies=[policy(), policy(name="other")])),
    "active VPA": (pod(), fleet(vpas=Vpa("ns", "logs", LOGS, active=True))),
    "no report": (pod(node="b"), fleet()),
    "no entry": (pod(), fleet(reports=report(entry(daemon_set="other")))),
    "other namespace": (pod(workload=Workload("elsewhere", "logs")), fleet()),
    "no DaemonSet's pod": (pod(workload=None), fleet()),
    "dry-run report": (pod(), fleet(reports=report(dry_run=True))),
    "pod-level resources": (pod(pod_level=Size(memory(200))), fleet()),
    "outside the canary": (pod(), fleet(policies=policy(node_percentage=0))),
    "paused": (pod(), fleet(control=Orders((Pause(),)))),
    "restoring": (pod(), fleet(control=Orders((Pause(state=Control.RESTORING),)))),
    "another controller's pod": (
        pod(workload=KRUISE),
        fleet(policies=policy(target=KRUISE), reports=report(entry(daemon_set=KRUISE.name))),
    ),
    "no birth size": (pod(), fleet(reports=report(entry(birth={})))),
    "no spare room": (pod(), fleet(reports=report(entry(spare={})))),
    "template raised since": (pod(sizes(450)), fleet(reports=report(entry(spare=memory(400))))),
}


@pytest.mark.parametrize("case", UNCHANGED)
def test_the_pod_is_left_alone(case):
    assert sized(*UNCHANGED[case]) is None


SURGING = daemon_set(surges=True)
CORES = NodeFacts(free={CPU: 1000})
SIZED = {
    "as reported": (pod(), fleet(), sizes(400)),
    "mode Initial": (pod(), fleet(policies=policy(mode=UpdateMode.INITIAL)), sizes(400)),
    "VPA that is Off": (pod(), fleet(vpas=Vpa("ns", "logs", LOGS, active=False)), sizes(400)),
    "shrunk on a full node": (pod(), fleet(reports=report(entry(birth=sizes(40), spare={}))), sizes(40)),
    "room": (pod(), fleet(reports=report(entry(spare=memory(50)))), sizes(150)),
    "maxAllowed": (pod(), fleet(policies=policy({"max_allowed": memory(200)})), sizes(200)),
    "quota": (pod(), fleet(quotas=quota(memory(250))), sizes(250)),
    "surge beside the old pod": (
        pod(revision="r2"),
        fleet(daemon_sets=SURGING, reports=report(facts=CORES)),
        sizes(300),
    ),
    "surge, same revision": (pod(), fleet(daemon_sets=SURGING), sizes(400)),
    "rollout without surge": (pod(revision="r2"), fleet(), sizes(400)),
    "a grant whose replacement has reported": (
        pod(),
        fleet(reports=report(entry(pod_uid="new"), grants=grant(sizes=sizes(200), used_at=NOW - 60))),
        sizes(400),
    ),
    "finished grant": (pod(), fleet(reports=report(grants=grant(sizes=sizes(300), completed_at=NOW))), sizes(400)),
    "restart": (pod(), fleet(reports=report(grants=grant(sizes=sizes(300), action=Disruption.RESTART))), sizes(400)),
    "hostile report": (
        pod(),
        fleet(
            reports=report(entry(birth=sizes(10**6, 10**6) | {"stranger": Size()}, spare=memory(10**6))),
            policies=policy({"max_allowed": memory(700)}),
            limit_ranges=limit_range(max=memory(900)),
        ),
        sizes(700, 900),
    ),
}


@pytest.mark.parametrize("case", SIZED)
def test_the_pod_gets_its_nodes_size_within_bounds(case):
    newborn, cluster, expected = SIZED[case]
    assert outcome(newborn, cluster) == (expected, Source.REPORT)


@pytest.mark.parametrize(
    ("spare", "cluster", "expected"),
    [
        (400, {}, 400),
        (60, {"policies": policy({"min_allowed": memory(400)})}, 60),
        (0, {}, 0),
        (0, {"limit_ranges": limit_range(min=memory(20))}, 20),
        (60, {"policies": policy(mode=UpdateMode.INITIAL)}, 60),
    ],
)
def test_a_surge_beside_a_grown_pod_starts_in_the_room_that_is_left(spare, cluster, expected):
    """The new pod must start beside the old one, whatever daemonfit made of that one."""
    grown = report(entry(held=sizes(400)["main"].requests, spare=memory(spare)), facts=CORES)
    birth = sized(pod(revision="r2"), fleet(daemon_sets=SURGING, reports=grown, **cluster))
    assert (birth or sizes(100)) == sizes(expected)


@pytest.mark.parametrize("revision", ["r2", "r3"])
def test_a_pod_that_replaces_a_stalled_one_starts_in_its_room_beside_the_grown_pod(revision):
    stalled = entry(pod_uid="stalled", revision="r2", held=sizes(60)["main"].requests, spare={})
    known = report(stalled, entry(held=sizes(400)["main"].requests, birth={}, spare={}))
    assert sized(pod(revision=revision), fleet(daemon_sets=SURGING, reports=known)) == sizes(60)


def test_a_best_effort_pods_cap_holds_in_a_surge():
    known = report(entry(birth={}, template={}, held=memory(50), spare={CPU: 500}), facts=NodeFacts(free=memory(512)))
    cluster = fleet(daemon_sets=SURGING, reports=known, policies=policy({"min_allowed": {CPU: 50}}))
    containers = (Container("main", Size()), Container("second", Size()))
    given = sized(pod(revision="r2", containers=containers), cluster)
    assert [size.requests.get(CPU) for size in given.values()] == [1, 1]


@pytest.mark.parametrize(("free", "expected"), [(64, sizes(64)), (128, None)])
def test_while_paused_a_surge_is_sized_if_the_template_does_not_fit_beside_the_old_pod(free, expected):
    known = report(entry(birth=sizes(40), spare={}), facts=NodeFacts(free=sizes(free)["main"].requests))
    birth = sized(pod(revision="r2"), fleet(daemon_sets=SURGING, reports=known, control=Orders((Pause(),))))
    assert birth == expected


def test_an_open_grant_outranks_the_report():
    cluster = fleet(reports=report(grants=grant(sizes=sizes(300))))
    assert outcome(pod(), cluster) == (sizes(300), Source.GRANT)


def test_a_quota_that_still_counts_the_evicted_pod_is_overlooked_only_briefly():
    cluster = fleet(reports=report(grants=grant()), quotas=quota(memory(300)))
    assert sized(pod(), cluster, NOW) == sizes(400)
    assert sized(pod(), cluster, NOW + 600) == sizes(300)


@pytest.mark.parametrize(("allowed", "expected"), [(True, 400), (False, 150)])
def test_a_grant_goes_beyond_the_free_room_only_with_displacement(allowed, expected):
    cluster = fleet(
        reports=report(entry(spare=memory(50)), grants=grant()), policies=policy(allow_displacement=allowed)
    )
    assert sized(pod(), cluster, NOW) == sizes(expected)
