import pytest
from msgspec.structs import replace

from agent.fleet.missing import PATIENCE_SECONDS, Cause, describe_stranded, stranded_in, stranded_pods
from agent.fleet.state import Scope
from agent.insight.stranded import stranded_with_remedies
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.report import Awaited
from agent.model.size import Size
from tests.fleet.builders import (
    LOGS,
    NOW,
    daemon_set,
    entry,
    fleet,
    limit_range,
    memory,
    quota,
    report,
    unschedulable,
)
from tests.insight.snapshots import snapshot_of

SHORT = daemon_set(scheduled=1)


def found(**given):
    return [(each.cause, *each.lacks) for each in stranded_in(fleet(**{"policies": None} | given), NOW)]


@pytest.mark.parametrize(
    ("why", "lacks", "words"),
    [
        ("1 Insufficient cpu, 1 Insufficient memory. preemption: none", ("cpu", "memory"), "CPU and memory"),
        ("1 Too many pods.", ("pods",), "a pod slot"),
        ("1 Insufficient nvidia.com/gpu.", ("nvidia.com/gpu",), "nvidia.com/gpu"),
    ],
)
def test_a_pod_without_room_is_named_with_what_it_lacks(why, lacks, words):
    pod = unschedulable(300, unschedulable_why=f"0/9 nodes are available: {why}")
    assert found(unscheduled=pod) == [(Cause.NO_ROOM, *lacks)]
    assert describe_stranded([pod]) == f"ns/logs-a on a cannot start, for lack of {words}"


@pytest.mark.parametrize(
    "fields",
    [
        {"unschedulable_since": NOW - PATIENCE_SECONDS + 1},
        {"nominated": True},
        {"terminating": True},
        {"unschedulable_why": "1 node(s) didn't have free ports for the requested pod ports."},
    ],
)
def test_a_pod_that_is_on_its_way_or_lacks_something_else_is_not_named(fields):
    pod = unschedulable(300, **fields)
    assert found(unscheduled=pod) == stranded_pods(fleet(unscheduled=pod), LOGS, NOW) == []


@pytest.mark.parametrize(
    ("ready", "old", "cause"),
    [
        (3, None, Cause.STALLED_SURGE),
        (2, entry(), Cause.STALLED_SURGE),
        (2, entry(reason="NotRunning"), Cause.NO_ROOM),
        (2, None, Cause.NO_ROOM),
    ],
)
def test_a_surge_is_only_stalled_while_the_old_pod_runs(ready, old, cause):
    surging, pod = daemon_set(surges=True, rolling_out=True, ready=ready), unschedulable(300, revision="r2")
    assert found(daemon_sets=surging, reports=old and report(old), unscheduled=pod) == [(cause, "memory")]


@pytest.mark.parametrize(
    ("tight", "lacks"),
    [
        (quota(memory(99)), "requests.memory"),
        (quota(limits=memory(499)), "limits.memory"),
        (quota(limits={CPU: 10_000}), "limits.cpu"),
        (replace(quota(), pods_left=0), "pods"),
    ],
)
def test_a_quota_is_named_only_where_a_node_lacks_its_pod(tight, lacks):
    assert found(daemon_sets=SHORT, quotas=tight) == [(Cause.QUOTA, lacks)]
    assert found(daemon_sets=daemon_set(ready=1, rolling_out=True), quotas=tight) == []
    assert found(daemon_sets=SHORT, quotas=replace(tight, namespace="other")) == []


def test_the_gap_of_a_rollout_under_an_exact_quota_is_no_problem():
    assert found(daemon_sets=SHORT, quotas=replace(quota(memory(100), memory(500)), pods_left=1)) == []


@pytest.mark.parametrize(("rolling_out", "age", "named"), [(True, 5, False), (True, 60, True), (False, 5, True)])
def test_a_rollout_whose_pods_are_cut_to_the_quota_is_named_once_it_stops(rolling_out, age, named):
    short, born = replace(SHORT, rolling_out=rolling_out), report(entry(created_at=NOW - age))
    assert bool(found(daemon_sets=short, reports=born, quotas=quota(memory(20)))) == named


def test_a_quota_counts_the_defaults_of_a_limit_range():
    bare = daemon_set({"main": Size()}, scheduled=1)
    for default, expected in ((50, []), (51, [(Cause.QUOTA, "requests.memory")])):
        defaults = limit_range(default_requests={MEMORY: default * MI})
        assert found(daemon_sets=bare, quotas=quota(memory(50)), limit_ranges=defaults) == expected


@pytest.mark.parametrize(
    ("scope", "priority_class", "blamed"),
    [
        (Scope("PriorityClass", "In", ("high",)), "high", True),
        (Scope("PriorityClass", "In", ("high",)), "", False),
        (Scope("PriorityClass", "NotIn", ("high",)), "", True),
        (Scope("PriorityClass"), "", False),
        (Scope("PriorityClass", "DoesNotExist"), "", True),
        (Scope("BestEffort"), "", False),
        (Scope("NotBestEffort"), "", True),
        (Scope("Terminating"), "", False),
    ],
)
def test_only_a_quota_that_counts_the_pod_is_blamed(scope, priority_class, blamed):
    full = replace(quota(scopes=(scope,)), pods_left=0)
    assert bool(found(daemon_sets=replace(SHORT, priority_class=priority_class), quotas=full)) == blamed


AWAITED = Awaited(namespace="ns", daemon_set="logs", pod_uid="stuck", requests=memory(300))


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ({}, "a running coordinator replaces it with a smaller pod within seconds"),
        ({"policies": None}, "move another pod off the node; the node's daemons make way only"),
        ({"policies": None, "reports": report(awaited=AWAITED)}, "the node's daemons have been asked to make way"),
        (
            {"unscheduled": unschedulable(300, unschedulable_why="1 Too many pods, 1 Insufficient memory.")},
            "move another pod off the node, or raise the kubelet's maxPods",
        ),
    ],
)
def test_the_remedy_promises_only_what_daemonfit_will_do(given, remedy):
    [(_, said)] = stranded_with_remedies(snapshot_of(fleet(**{"unscheduled": unschedulable(300)} | given)))
    assert said.startswith(remedy)
