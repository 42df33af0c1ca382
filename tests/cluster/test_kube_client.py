"""The API client, the parsers and the cgroup reader against a real API server and kubelet."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest

from agent.host.cgroups import Cgroups
from agent.kube import client as client_module
from agent.kube import paths
from agent.kube.client import Client, Patch, load_credentials
from agent.kube.decoders.nodes import parse_node
from agent.kube.decoders.pods import parse_pod, parse_revision_template
from agent.kube.errors import ApiError
from agent.kube.watch import Mirror
from agent.model.pod import Workload
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.size import Size
from tests.kube.stand_in import until
from tests.testbed import BUSYBOX

pytestmark = pytest.mark.cluster

NAMESPACE = "kube-client-test"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
LABELS = {"test": NAMESPACE}
SELECTOR = {"labelSelector": f"test={NAMESPACE}"}
PATIENCE = 180


@pytest.fixture(scope="module", autouse=True)
def namespace(cluster):
    cluster.kubectl("create", "namespace", NAMESPACE)
    yield
    cluster.kubectl("delete", "namespace", NAMESPACE)


@pytest.fixture
async def client(cluster):
    async with Client(load_credentials(str(cluster.kubeconfig)), "daemonfit-test") as client:
        yield client
    cluster.api("DELETE", f"{CONFIG_MAPS}?labelSelector=test")


def config_map(name, value):
    return {"metadata": {"name": name, "labels": LABELS}, "data": {"value": value}}


def value_of(raw):
    return json.loads(raw)["data"]["value"]


@asynccontextmanager
async def running(mirror):
    task = asyncio.create_task(mirror.run())
    try:
        await until(mirror.synced.is_set, PATIENCE)
        yield mirror
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def test_a_paged_list_of_nodes(client, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 1)
    nodes = {node.name: node for node in await client.list(paths.NODES, parse_node)}
    assert nodes.keys() >= {"small", "large", "static"}
    assert nodes["small"].allocatable[MEMORY] < nodes["large"].allocatable[MEMORY]
    assert nodes["small"].resizes_in_place


async def test_list_then_watch(client):
    changes = []
    await client.post(CONFIG_MAPS, config_map("a", "listed"))
    mirror = Mirror(client, CONFIG_MAPS, value_of, params=SELECTOR, on_change=lambda *change: changes.append(change))
    async with running(mirror):
        await until(lambda: mirror.items, PATIENCE)
        mirror.store(await client.put(f"{CONFIG_MAPS}/a", config_map("a", "put")))
        await client.patch(f"{CONFIG_MAPS}/a", [{"op": "add", "path": "/data/value", "value": "patched"}], Patch.JSON)
        await client.delete(f"{CONFIG_MAPS}/a")
        await until(lambda: not mirror.items, PATIENCE)
    assert changes == [(None, "listed"), ("listed", "put"), ("put", "patched"), ("patched", None)]


async def test_a_large_object(client):
    large = "<" * 400_000  # The API server sends each of these as six bytes.
    async with running(Mirror(client, CONFIG_MAPS, value_of, params=SELECTOR)) as mirror:
        await client.post(CONFIG_MAPS, config_map("large", large))
        await until(lambda: mirror.items, PATIENCE)
        assert list(mirror.items.values()) == await client.list(CONFIG_MAPS, value_of, **SELECTOR) == [large]


async def test_a_refusal_and_a_missing_resource(client):
    with pytest.raises(ApiError) as raised:
        await client.post(CONFIG_MAPS, config_map("Not A Name", ""))
    assert (raised.value.status, raised.value.causes[0].reason) == (422, "FieldValueInvalid")
    async with running(Mirror(client, "/apis/absent.example/v1/things", value_of, optional=True)) as mirror:
        assert (mirror.healthy, mirror.items) == (True, {})


async def test_a_daemon_pod_from_its_template_to_its_cgroup(cluster, client):
    size = Size({CPU: 100, MEMORY: 32 * MI}, {CPU: 100, MEMORY: 32 * MI})
    container = {"name": "main", "image": BUSYBOX, "resources": {"limits": {"cpu": "100m", "memory": "32Mi"}}}
    spec = {"containers": [container], "nodeSelector": {"kubernetes.io/hostname": "small"}}
    template = {"metadata": {"labels": LABELS}, "spec": spec | {"terminationGracePeriodSeconds": 1}}
    daemon_set = {"metadata": {"name": "idle"}, "spec": {"selector": {"matchLabels": LABELS}, "template": template}}
    daemon_sets = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
    async with running(Mirror(client, paths.pods(NAMESPACE), parse_pod)) as mirror:
        await client.post(daemon_sets, daemon_set)
        await until(lambda: any(pod.ready for pod in mirror.items.values()), PATIENCE)
        (pod,) = mirror.items.values()
    assert (pod.workload, pod.node, pod.spec_sizes) == (Workload(NAMESPACE, "idle"), "small", {"main": size})
    assert parse_revision_template(await client.get(paths.revision(NAMESPACE, f"idle-{pod.revision}"))) == {
        "main": size
    }

    cgroups = Cgroups(cluster.cgroup_root("small"))
    cgroup = cgroups.container(pod, pod.containers[0].id)
    assert cgroup.read().limits == cgroups.pod(pod).limits == size.limits
    assert 0 < cgroup.usage_bytes() <= size.limits[MEMORY] < cgroups.pods_memory()[1]
    await client.delete(f"{daemon_sets}/idle")
    await until(lambda: cgroup.usage_bytes() is None and cgroup.read() is None, PATIENCE)
