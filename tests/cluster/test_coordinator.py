"""The coordinator, from its image and under its own RBAC, against the real API server, controllers and scheduler."""

import base64
import json
import time

import pytest

from agent.coordinator import certificate
from agent.coordinator.certificate import CONFIGURATIONS, CURRENT
from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.quantity import DAY
from tests.cluster.kit import application, container, daemon_set, is_unschedulable, mebibytes, policy, stays, uid
from tests.coordinator.ghost_node import GhostNode, eviction, pod_path, refusal_of
from tests.testbed import ApiError, wait_for

pytestmark = pytest.mark.cluster

SECRET = "/api/v1/namespaces/daemonfit/secrets/daemonfit-coordinator"
MAIN = container(requests={"cpu": "10m", "memory": "100Mi", "ephemeral-storage": "0"}, limits={"memory": "500Mi"})


def sized(request, limit=500):
    return {"main": {"requests": {"cpu": "10m", "memory": f"{request}Mi"}, "limits": {"memory": f"{limit}Mi"}}}


GROWN = {"birth": sized(400), "spare": {"memory": "300Mi"}}
ASKING = GROWN | {"request": {"action": "Evict", "sizes": sized(400)}}


@pytest.fixture
def ghost(daemonfit):
    with GhostNode(daemonfit.cluster) as node:
        yield node


def launch(space, *nodes, **options):
    """The DaemonSet's running pods, under a policy that the coordinator has seen."""
    space.apply(daemon_set([n.name for n in nodes], MAIN, terminationGracePeriodSeconds=0), policy(**options))
    pods = [node.start(space, space.pod(node.name, ready=False)) for node in nodes]
    await_ready(space, "Active")
    return pods


def await_ready(space, reason, name="daemon"):
    def status():
        path = f"/apis/daemonfit.dev/v1alpha1/namespaces/{space.name}/sizingpolicies/{name}"
        found = space.cluster.api("GET", path).get("status")
        return found if found and found["conditions"][0]["reason"] == reason else None

    return wait_for(status, 60, f"the policy to say {reason}")


def successor(space, node, old):
    return space.pod(node.name, ready=False, where=lambda pod: uid(pod) != uid(old))


def size_of(pod):
    resources = pod["spec"]["containers"][0]["resources"]
    return mebibytes(resources["requests"]), mebibytes(resources["limits"])


def rehearse(space, pod):
    return size_of(space.rehearse(pod, MAIN))


def is_over_quota(space, pod):
    try:
        rehearse(space, pod)
    except ApiError as error:
        return "exceeded quota" in str(error)
    return False


def await_birth_size(space, pod, expected):
    wait_for(lambda: rehearse(space, pod) == expected, 60, f"a birth size of {expected}")


def logs(daemonfit):
    paths = (f"/api/v1/namespaces/daemonfit/pods/{p['metadata']['name']}/log" for p in daemonfit.pods("coordinator"))
    return "".join(daemonfit.cluster.api("GET", path) for path in paths)


def audit(daemonfit, space):
    lines = (json.loads(line) for line in logs(daemonfit).splitlines() if line.startswith("{"))
    return [line["event"] for line in lines if line["namespace"] == space.name]


def core(kind, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "rule"}, "spec": spec}


def test_a_new_pod_starts_at_its_nodes_size(daemonfit, ghost, space):
    [old] = launch(space, ghost)
    ghost.report(space, old, **GROWN)
    await_birth_size(space, old, (400, 500))
    space.cluster.api("DELETE", pod_path(space, old))
    new = successor(space, ghost, old)
    assert new["spec"]["containers"][0]["resources"]["requests"] == MAIN["resources"]["requests"] | {"memory": "400Mi"}
    assert json.loads(new["metadata"]["annotations"][TEMPLATE_ANNOTATION]) == sized(100)
    assert wait_for(lambda: audit(daemonfit, space), 60, "the audit line") == ["birth"]

    ghost.report(space, old, dry_run=True, **GROWN)
    await_birth_size(space, old, (100, 500))


def test_without_its_agent_a_report_offers_only_the_room_that_is_still_there(ghost, space):
    def occupy(name, amount):
        spec = {"nodeName": ghost.name, "containers": [container(requests={"memory": amount})]}
        space.apply(core("Pod", spec | {"terminationGracePeriodSeconds": 0}) | {"metadata": {"name": name}})

    [pod] = launch(space, ghost)
    ghost.set_agent_ready(True)
    ghost.report(space, pod, birth=sized(400), held={"cpu": "10m", "memory": "200Mi"}, spare={"memory": "200Mi"})
    occupy("first", "724Mi")
    await_birth_size(space, pod, (400, 500))
    ghost.set_agent_ready(False)
    await_birth_size(space, pod, (300, 500))
    occupy("second", "150Mi")
    await_birth_size(space, pod, (150, 500))
    ghost.set_agent_ready(True)
    await_birth_size(space, pod, (400, 500))


def test_a_lying_report_is_held_to_the_policy_limit_ranges_and_quotas(ghost, space):
    [pod] = launch(space, ghost, maxAllowed={"memory": "900Mi"})
    ghost.report(space, pod, birth=sized(10**6, 10**7), spare={"memory": "1Pi"})
    await_birth_size(space, pod, (900, 2000))
    space.apply(core("LimitRange", {"limits": [{"type": "Container", "max": {"memory": "700Mi"}}]}))
    await_birth_size(space, pod, (700, 700))

    ghost.report(space, pod, birth={"main": {"requests": {"memory": "lots"}}})
    await_birth_size(space, pod, (100, 500))
    space.apply(core("ResourceQuota", {"hard": {"requests.memory": "350Mi"}}))
    space.kubectl("wait", "resourcequota/rule", r"--for=jsonpath={.status.used.requests\.memory}=100Mi")
    ghost.report(space, pod, birth=sized(200), spare={"memory": "300Mi"})
    await_birth_size(space, pod, (200, 500))
    ghost.report(space, pod, **GROWN)
    # A rehearsal is refused once it asks for the part of the quota that the old pod has yet to leave.
    wait_for(lambda: is_over_quota(space, pod), 60, "the larger size")
    space.cluster.api("DELETE", pod_path(space, pod))
    assert 200 < size_of(successor(space, ghost, pod))[0] <= 350


def test_only_a_granted_eviction_of_an_agent_passes(daemonfit, ghost, space):
    [old] = launch(space, ghost)
    assert "daemonfit: node" in refusal_of(ghost.evict, space, old)
    ghost.report(space, old, **ASKING)
    ghost.await_answer("refusals", reason="MinReplicas")
    assert refusal_of(ghost.evict, space, old).startswith("403")

    space.apply(policy(update={"minReplicas": 1}))
    ghost.await_answer("grants", podUid=uid(old), sizes=sized(400))
    assert ghost.answers("refusals") == []
    with GhostNode(daemonfit.cluster) as stranger:
        assert f"node {stranger.name} has no grant" in refusal_of(stranger.evict, space, old)
    ghost.evict(space, old)
    new = ghost.start(space, successor(space, ghost, old))
    assert size_of(new) == (400, 500)
    ghost.await_answer("grants", completedAt=...)

    ghost.report(space, new, request={"action": "Evict", "sizes": sized(480)})
    ghost.await_answer("refusals", reason="EvictedRecently")
    space.cluster.api("POST", f"{pod_path(space, new)}/eviction", eviction(new))
    assert successor(space, ghost, new)
    assert {"refusal", "eviction-denied", "grant", "eviction-admitted", "birth"} <= set(audit(daemonfit, space))


def test_the_budget_outlasts_an_outage_in_which_births_fail_open_and_evictions_closed(daemonfit, ghost, space):
    with GhostNode(daemonfit.cluster) as second, GhostNode(daemonfit.cluster) as third:
        pods = launch(space, ghost, second, third, update={"minReplicas": 1})
        ghost.report(space, pods[0], **ASKING)
        ghost.await_answer("grants")
        second.report(space, pods[1], **ASKING)
        second.await_answer("refusals", reason="BudgetInUse")
        ghost.evict(space, pods[0])
        replacement = successor(space, ghost, pods[0])

        with daemonfit.without_coordinator():
            assert rehearse(space, pods[1]) == (100, 500)
            assert "failed calling webhook" in refusal_of(second.evict, space, pods[1])
            space.cluster.api("POST", f"{pod_path(space, pods[2])}/eviction", eviction(pods[2]))
            pods[2] = third.start(space, successor(space, third, pods[2]))
            third.report(space, pods[2], **ASKING)
        third.await_answer("refusals", reason="BudgetInUse")
        assert second.answers("grants") == []

        ghost.start(space, replacement)
        holder = wait_for(lambda: next((n for n in (second, third) if n.answers("grants")), None), 60, "a grant")
        waiter = third if holder is second else second
        stays(lambda: not waiter.answers("grants"), 2, "the budget of one")
        holder.remove()
        waiter.await_answer("grants")


def test_a_node_that_goes_after_its_eviction_frees_the_slot(daemonfit, ghost, space):
    with GhostNode(daemonfit.cluster) as waiter:
        evicted, waiting = launch(space, ghost, waiter, update={"minReplicas": 1})
        ghost.report(space, evicted, **ASKING)
        ghost.await_answer("grants")
        ghost.evict(space, evicted)
        successor(space, ghost, evicted)
        assert "completedAt" not in ghost.await_answer("grants", usedAt=...)
        waiter.report(space, waiting, **ASKING)
        waiter.await_answer("refusals", reason="BudgetInUse")

        ghost.remove()
        waiter.await_answer("grants", podUid=uid(waiting))
        waiter.evict(space, waiting)


def test_a_pod_that_cannot_be_scheduled_all_the_same_is_replaced_once(daemonfit, ghost, space):
    [old] = launch(space, ghost)
    ghost.set_agent_ready(True)
    ghost.report(space, old, birth=sized(1500, 1500), spare={"memory": "2Gi"}, applied=sized(200))
    await_birth_size(space, old, (1500, 1500))
    space.cluster.api("DELETE", pod_path(space, old))
    assert size_of(successor(space, ghost, old)) == (1024, 1500)
    assert [(subresource, code) for subresource, _, code in daemonfit.writes(space)] == [(None, 200)]


def test_no_eviction_is_granted_unless_the_replacement_is_sure_to_come(ghost, space):
    [old] = launch(space, ghost, update={"minReplicas": 1})
    space.apply(application("rival", ghost.name, 1000))
    wait_for(lambda: any(map(is_unschedulable, space.pods("rival"))), 60, "a Pending application")
    ghost.report(space, old, **ASKING)
    assert "a Pending pod could take" in ghost.await_answer("refusals", reason="ReplacementNotBetter")["message"]

    space.cluster.api("PATCH", ghost.path, {"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}})
    space.kubectl("delete", "pod", "rival")
    wait_for(lambda: "does not tolerate repair" in json.dumps(ghost.answers("refusals")), 60, "the taint to be named")
    space.cluster.api("PATCH", ghost.path, {"spec": {"taints": None}})
    ghost.await_answer("grants", podUid=uid(old))


def test_a_policys_status_explains_it_and_then_rests(ghost, space):
    subject = policy()
    space.apply(subject | {"spec": subject["spec"] | {"recommenders": [{"name": "custom"}]}})
    assert "spec.recommenders" in await_ready(space, "TargetNotFound")["conditions"][1]["message"]
    launch(space, ghost)
    space.apply(policy(name="second"))
    assert "SizingPolicy second" in await_ready(space, "Conflict")["conditions"][0]["message"]
    assert "SizingPolicy daemon" in await_ready(space, "Conflict", "second")["conditions"][0]["message"]
    assert await_ready(space, "Conflict")["observedGeneration"] == 2
    assert "Conflict" in space.kubectl("get", "sizingpolicies").stdout

    def writes():
        events = (event.get("objectRef", {}) for event in space.cluster.audit_events())
        return sum((ref.get("namespace"), ref.get("subresource")) == (space.name, "status") for ref in events)

    before = writes()
    stays(lambda: writes() == before > 0, 3, "the status")


def test_the_nodes_spikes_become_the_policys_tail_and_a_liars_do_not(daemonfit, ghost, space):
    with GhostNode(daemonfit.cluster) as second, GhostNode(daemonfit.cluster) as liar:
        weeks = {ghost: [0, 60, -1], second: [0, 0, -1], liar: [700] * 7}
        for (node, week), pod in zip(weeks.items(), launch(space, *weeks), strict=True):
            node.report(space, pod, spikes={"main": week})
        tail = wait_for(lambda: await_ready(space, "Active")["fleet"].get("tail"), 90, "the fleet's tail")
    assert tail == {"main": 60}


def test_no_call_fails_while_the_certificate_is_renewed_and_a_wiped_bundle_is_repaired(daemonfit, ghost, space):
    api = daemonfit.cluster.api
    [pod] = launch(space, ghost)
    ghost.report(space, pod, **GROWN)
    await_birth_size(space, pod, (400, 500))
    [coordinator] = daemonfit.pods("coordinator")

    def served_expiry():
        assert rehearse(space, pod) == (400, 500)
        metrics = api("GET", f"/api/v1/namespaces/daemonfit/pods/{coordinator['metadata']['name']}:9644/proxy/metrics")
        return next(line for line in metrics.splitlines() if line.startswith("daemonfit_coordinator_certificate"))

    before = served_expiry()
    ageing = certificate.issue("daemonfit-coordinator.daemonfit.svc", time.time() - 300 * DAY)
    api("PATCH", SECRET, {"data": {CURRENT: base64.b64encode(ageing.pem).decode()}})
    wait_for(lambda: served_expiry() != before, 60, "a new certificate to be served")

    wipe = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    for path in CONFIGURATIONS:
        api("PATCH", path, wipe, "application/json-patch+json")
    for path in CONFIGURATIONS:
        wait_for(lambda path=path: "caBundle" in api("GET", path)["webhooks"][0]["clientConfig"], 60, "the repair")
    await_birth_size(space, pod, (400, 500))
    assert "Traceback" not in logs(daemonfit)
