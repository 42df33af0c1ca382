"""The chart's default, which the other tests halve to save CPU."""

import pytest

from tests.cluster.kit import container, daemon_set, hold, mebibytes, need_policy
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

COORDINATOR = "deployment/daemonfit-coordinator"


def test_a_rollout_leaves_no_gap_in_births_and_the_budget_lets_the_last_node_be_drained(daemonfit, space):
    cluster, main = daemonfit.cluster, container(hold(1), {"cpu": "5m", "memory": "300Mi"})
    nodes = cluster.kubectl("get", "nodes", "-o", "jsonpath={.items[*].metadata.name}").stdout.split()
    try:
        daemonfit.upgrade("coordinator.replicas=2")
        space.apply(daemon_set(["large"], main), need_policy())
        pod = space.pod("large")
        daemonfit.await_birth("large", space, lambda request: request < 60)
        old = {each["metadata"]["uid"] for each in daemonfit.pods("coordinator")}
        assert len({each["spec"]["nodeName"] for each in daemonfit.pods("coordinator")}) == 2

        births = []

        def all_replaced():
            births.append(mebibytes(space.rehearse(pod, main)["spec"]["containers"][0]["resources"]["requests"]))
            return old.isdisjoint(each["metadata"]["uid"] for each in daemonfit.pods("coordinator"))

        cluster.kubectl("-n", "daemonfit", "rollout", "restart", COORDINATOR, "daemonset/daemonfit-agent")
        wait_for(all_replaced, 150, "new coordinators", 0.1)
        assert max(births) < 60

        cluster.kubectl("cordon", *nodes)
        own = "--pod-selector=app.kubernetes.io/component=coordinator"
        drained = cluster.kubectl("drain", *nodes, own, "--delete-emptydir-data", "--timeout=100s")
        assert "disruption budget" in drained.stderr
    finally:
        cluster.kubectl("uncordon", *nodes)
        daemonfit.upgrade()
        wait_for(lambda: len(daemonfit.pods("coordinator")) == 1, 60, "the other coordinator to stop")
