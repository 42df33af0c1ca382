"""InPlaceOrRecreate and the other modes. A Guaranteed pod under the static CPU manager gives a real `Infeasible`."""

import pytest

from tests.cluster.kit import (
    container,
    daemon_set,
    fill,
    hold,
    mebibytes,
    memory,
    millicores,
    policy,
    restarts,
    stays,
    uid,
)
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

GUARANTEED = {"cpu": "100m", "memory": "128Mi"}
ALONE = {"minReplicas": 1}


def infeasible(space, update=ALONE):
    """A pod on `static` that the policy wants at 300m."""
    space.apply(daemon_set(["static"], container(hold(5), GUARANTEED, GUARANTEED)))
    pod = space.pod("static")
    space.apply(policy(update=update, minAllowed={"cpu": "300m"}))
    return pod


def evictions(daemonfit, space):
    return [code for kind, _, code in daemonfit.writes(space) if kind == "eviction"]


def requested(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]


@pytest.mark.every_version
def test_infeasible_ends_in_one_eviction_and_a_ready_replacement(daemonfit, space):
    first = infeasible(space)
    second = space.pod("static", where=lambda pod: uid(pod) != uid(first))
    assert (millicores(second), millicores(second, "limits"), second["status"]["qosClass"]) == (300, 300, "Guaranteed")
    stays(lambda: uid(space.pod("static")) == uid(second), 5, "the replacement")

    assert evictions(daemonfit, space) == [201]
    steps = [(line["event"], line["reason"]) for line in daemonfit.audit("static", space) if line["event"] != "hold"]
    assert steps == [("resize", "Grow"), ("take-back", "Infeasible"), ("evict", "Infeasible")]
    assert len(space.events("EvictedForResize")) == 1


def test_no_eviction_while_the_coordinator_is_unreachable(daemonfit, space):
    """Without the webhook, the replacement would come back at the template's size."""
    with daemonfit.without_coordinator():
        first = infeasible(space)
        line = daemonfit.await_audit("static", space, reason="CoordinatorUnavailable")
        assert "cannot resize this pod in place" in line["message"]
        assert requested(space.pod("static")) == "100m", "the patch is taken back"
        wait_for(lambda: space.events("CoordinatorUnavailable"), 60, "the Event")
        writes = daemonfit.writes(space)

        daemonfit.restart_agent("static")
        wait_for(lambda: (daemonfit.status("static", space) or {}).get("decision"), 60, "the new agent's decision")
        stays(lambda: daemonfit.writes(space) == writes, 5, "the agent's silence")
        assert daemonfit.status("static", space)["decision"]["reason"] == "CoordinatorUnavailable"
        assert daemonfit.audit("static", space) == []
        assert len(space.events("CoordinatorUnavailable")) == 1
        assert (uid(space.pod("static")), evictions(daemonfit, space)) == (uid(first), [])
    assert millicores(space.pod("static", where=lambda pod: uid(pod) != uid(first))) == 300


def test_a_pdb_refusal_is_explained(daemonfit, space):
    """Kubernetes reads maxUnavailable as zero disruptions for a DaemonSet."""
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "daemon"}}}
    space.apply({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep"}, "spec": spec})
    first = infeasible(space)
    line = daemonfit.await_audit("static", space, reason="DisruptionBudget")
    assert "give keep an integer minAvailable" in line["message"]
    stays(lambda: evictions(daemonfit, space) == [429], 3, "the back-off")
    assert uid(space.pod("static")) == uid(first)


@pytest.mark.parametrize(
    ("update", "reason"), [({"updateMode": "InPlace"} | ALONE, "ModeInPlace"), ({"minReplicas": 2}, "MinReplicas")]
)
def test_a_condition_that_fails_is_named(daemonfit, space, update, reason):
    first = infeasible(space, update)
    daemonfit.await_audit("static", space, reason=reason)
    pod = space.pod("static")
    assert (uid(pod), requested(pod), evictions(daemonfit, space)) == (uid(first), "100m", [])


@pytest.mark.every_version
def test_a_small_gain_is_not_worth_an_eviction(daemonfit, space):
    """A tiny daemon whose resize fails keeps running as it is."""
    size = {"cpu": "10m", "memory": "24Mi"}
    space.apply(daemon_set(["static"], container("sleep inf", size, size)))
    first = space.pod("static")
    space.apply(policy(update=ALONE, minAllowed={"cpu": "15m"}))
    daemonfit.await_audit("static", space, reason="GainTooSmall")
    pod = space.pod("static")
    assert (uid(pod), restarts(pod), requested(pod), evictions(daemonfit, space)) == (uid(first), 0, "10m", [])


@pytest.mark.every_version
def test_recreate_evicts_and_initial_waits_for_the_next_pod(daemonfit, space):
    undersized = container(hold(150), {"cpu": "10m", "memory": "32Mi"})
    space.apply(daemon_set(["large"], undersized), daemon_set(["large"], undersized, name="initial"))
    first, waiting = space.pod("large"), space.pod("large", "initial")
    for name in ("daemon", "initial"):
        daemonfit.await_usage("large", space, 150, name)
    space.apply(policy(update={"updateMode": "Recreate"} | ALONE), policy("initial", update={"updateMode": "Initial"}))
    assert memory(space.pod("large", where=lambda pod: uid(pod) != uid(first))) > 150

    assert (uid(pod := space.pod("large", "initial")), memory(pod)) == (uid(waiting), 32)
    daemonfit.await_birth("large", space, lambda request: request > 150, "initial")
    space.kubectl("delete", "pod", waiting["metadata"]["name"])
    assert memory(space.pod("large", "initial", where=lambda pod: uid(pod) != uid(waiting))) > 150
    assert daemonfit.writes(space) == [("eviction", first["metadata"]["name"], 201)]


def test_best_effort_pods_get_requests_at_the_next_rollout(daemonfit, space):
    """Stock charts set no resources, and Kubernetes cannot resize such pods."""
    space.apply(daemon_set(["large"], container(hold(40))))
    first = space.pod("large")
    space.apply(policy(update=ALONE))
    assert "next rollout" in daemonfit.await_audit("large", space, reason="BestEffort")["message"]
    daemonfit.await_birth("large", space)
    assert daemonfit.writes(space) == []

    space.kubectl("rollout", "restart", "daemonset/daemon")
    second = space.pod("large", where=lambda pod: uid(pod) != uid(first))
    assert second["status"]["qosClass"] == "Burstable"
    space.run_in(second, hold(100))
    grown = space.pod("large", where=lambda pod: memory(pod) > 140)
    assert (uid(grown), restarts(grown)) == (uid(second), 0)


@pytest.mark.every_version
def test_a_resize_that_restarts_needs_leave(daemonfit, space):
    restarting = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    main = container(hold(150), {"cpu": "1", "memory": "32Mi"}, resizePolicy=restarting)
    space.apply(daemon_set(["large"], main))
    daemonfit.await_usage("large", space, 150)
    space.apply(policy(update=ALONE))
    first = space.pod("large", where=lambda pod: millicores(pod) < 1000)
    daemonfit.await_audit("large", space, reason="RestartRequired")
    assert (memory(first), restarts(first)) == (32, 0)

    space.apply(policy(update={"allowContainerRestart": True} | ALONE))
    pod = space.pod("large", where=lambda pod: memory(pod) > 150)
    assert (uid(pod), restarts(pod)) == (uid(first), 1)
    wait_for(lambda: mebibytes(daemonfit.entry("large", space)["applied"]["main"]["requests"]) > 150, 60, "the report")
    assert "failedAfterShrinkAt" not in daemonfit.entry("large", space), "the restart followed a shrink of its CPU"


@pytest.fixture
def outranking(cluster):
    cluster.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}
    )
    return "high"


def deferred(daemonfit, space, priority_class, mode):
    """A pod on a full node that the policy wants at 500Mi, and lets displace others."""
    main = container(hold(20), {"cpu": "5m", "memory": "100Mi"})
    space.apply(daemon_set(["small"], main, priorityClassName=priority_class))
    first = space.pod("small")
    fill(space, "small", leaving_mebibytes=100)
    space.apply(policy(update={"updateMode": mode, "allowDisplacement": True} | ALONE, minAllowed={"memory": "500Mi"}))
    return first


@pytest.mark.every_version
def test_deferred_is_taken_back_and_what_fits_is_asked_for(daemonfit, space, outranking):
    first = deferred(daemonfit, space, outranking, "InPlace")
    line = daemonfit.await_audit("small", space, event="take-back", reason="Deferred")
    assert [line[stage]["main"]["requests"]["memory"] for stage in ("before", "after")] == ["500Mi", "100Mi"]
    pod = space.pod("small", where=lambda pod: memory(pod) == 200)
    assert (uid(pod), evictions(daemonfit, space)) == (uid(first), [])
    assert space.pod("small", "filler")


def test_deferred_ends_in_an_eviction_only_to_displace(daemonfit, space, outranking):
    first = deferred(daemonfit, space, outranking, "InPlaceOrRecreate")
    daemonfit.await_audit("small", space, event="take-back", reason="Deferred")
    assert memory(space.pod("small", where=lambda pod: uid(pod) != uid(first))) == 500
    assert (evictions(daemonfit, space), space.pods("filler")) == ([201], [])
