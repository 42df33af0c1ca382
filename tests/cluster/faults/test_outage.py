"""The API server is away. Every client then backs off for up to a minute, so these tests have their own cluster."""

import asyncio
import json
import os

import pytest

from agent.daemon.node_agent import STALLED_SECONDS
from agent.kube.client import Client, load_credentials
from agent.kube.watch import Mirror
from tests.cluster.faults.scene import NODE, oversized, shrunk
from tests.cluster.kit import Daemonfit, Namespace, need_policy, restarts, stays, uid
from tests.cluster.own_cluster import own_cluster
from tests.kube.stand_in import until
from tests.testbed import NodeSpec, wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.long]

OUTAGE_SECONDS = float(os.environ.get("DAEMONFIT_TEST_OUTAGE", STALLED_SECONDS + 30))
PATIENCE = 180


@pytest.fixture(scope="module")
def cluster():
    with own_cluster([NodeSpec(NODE, 4)]) as started:
        yield started


def test_an_outage_fails_no_probe_and_loses_no_history(cluster):
    daemonfit, space = Daemonfit(cluster), Namespace(cluster, "default")
    daemonfit.install()
    oversized(space)
    agent, [coordinator] = daemonfit.agent(NODE), daemonfit.pods("coordinator")

    def get(pod, port, path):
        """As the kubelet asks, without the API server. Anything but 200 raises."""
        url = f"http://{pod['status']['podIP']}:{port}{path}"
        return cluster.run("wget", "--no-proxy", "--no-verbose", "--tries=1", "--timeout=30", "-O-", url).stdout

    def status():
        return json.loads(get(agent, 9642, "/status"))

    def observed_seconds():
        evidence = (
            daemon["containers"][0]["evidence"] for daemon in status()["daemons"] if daemon["namespace"] == space.name
        )
        return next(evidence, {}).get("memory", {}).get("observedSeconds")

    before = wait_for(observed_seconds, 60, "some history")
    cluster.stop_apiserver()
    try:
        stays(lambda: get(agent, 9642, "/healthz") and get(coordinator, 9644, "/healthz"), OUTAGE_SECONDS, "liveness")
        assert "cannot be followed" in status()["problem"]
    finally:
        cluster.start_apiserver()
    assert observed_seconds() > before + 0.8 * OUTAGE_SECONDS

    space.apply(need_policy())
    shrunk(space, PATIENCE)
    path = "/apis/daemonfit.dev/v1alpha1/namespaces/default/sizingpolicies/daemon"
    wait_for(lambda: cluster.api("GET", path).get("status"), PATIENCE, "the coordinator to write again")
    survivors = daemonfit.pods("agent") + daemonfit.pods("coordinator")
    assert [(uid(pod), restarts(pod)) for pod in survivors] == [(uid(agent), 0), (uid(coordinator), 0)]
    for pod in survivors:
        assert "Traceback" not in cluster.kubectl("-n", "daemonfit", "logs", pod["metadata"]["name"]).stdout


async def test_a_mirror_catches_up_with_what_it_missed(cluster):
    path = "/api/v1/namespaces/default/configmaps"

    def create(name, value):
        cluster.api("POST", path, {"metadata": {"name": name, "labels": {"test": "mirror"}}, "data": {"value": value}})

    create("before", "old")
    async with Client(load_credentials(str(cluster.kubeconfig)), "daemonfit-test") as client:
        mirror = Mirror(client, path, lambda raw: json.loads(raw)["data"]["value"], params={"labelSelector": "test"})
        running = asyncio.create_task(mirror.run())
        try:
            await until(lambda: mirror.items, PATIENCE)
            await asyncio.to_thread(cluster.stop_apiserver)
            await until(lambda: not mirror.healthy, PATIENCE)
            assert mirror.items == {"default/before": "old"}
            await asyncio.to_thread(cluster.start_apiserver)
            cluster.api("DELETE", f"{path}/before")
            create("after", "new")
            await until(lambda: mirror.healthy and mirror.items == {"default/after": "new"}, PATIENCE)
        finally:
            running.cancel()
            await asyncio.wait([running])
