import base64
import io
import json
import time

import pytest
from aiohttp.test_utils import TestClient, TestServer

from agent.coordinator.telemetry import Telemetry
from agent.coordinator.webhooks import MAX_BODY_BYTES, NODE_NAME_EXTRA, Webhooks
from agent.fleet.birth.site import Site
from agent.model.pod import WHOLE_POD
from agent.model.quantity import MEMORY, MI
from agent.model.rule import SizeRule
from agent.model.size import Size
from tests.fleet.builders import entry, fleet, grant, memory, node, policy, report

RESOURCES = {
    "requests": {"cpu": "0.01", "memory": "100Mi", "ephemeral-storage": "1Gi"},
    "limits": {"memory": "500Mi", "example.com/device": "1"},
    "claims": [{"name": "gpu"}],
}
MAIN = {"name": "main", "resources": RESOURCES}
EVICTION = {
    "name": "logs-a",
    "userInfo": {"extra": {NODE_NAME_EXTRA: ["a"]}},
    "object": {"deleteOptions": {"preconditions": {"uid": "old"}}},
}


def newborn(annotations=None, **spec):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "controller": True}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    metadata = {"generateName": "logs-", "ownerReferences": [owner], "annotations": annotations}
    return {"object": {"metadata": metadata, "spec": {"affinity": affinity, "containers": [MAIN]} | spec}}


def client_of(known, audit):
    async def look_up_node(name):
        return Site.listed(node(name, created_at=time.time()), [])

    return TestClient(TestServer(Webhooks(lambda: known, look_up_node, Telemetry(audit.append)).application()))


async def review(path, known, request):
    audit = []
    async with client_of(known, audit) as client:
        answer = await client.post(path, json={"request": {"uid": "call", "namespace": "ns"} | request})
        response = (await answer.json())["response"]
    assert response.pop("uid") == "call"
    return response, audit


def patch_in(response):
    return {step["path"]: step.get("value") for step in json.loads(base64.b64decode(response["patch"]))}


async def test_a_birth_changes_only_cpu_memory_and_its_own_annotation():
    response, [line] = await review("/births", fleet(), newborn({"theirs": "kept"}))
    patch = patch_in(response)
    template = {"main": {"requests": {"cpu": "10m", "memory": "100Mi"}, "limits": {"memory": "500Mi"}}}
    assert json.loads(patch.pop("/metadata/annotations/daemonfit.dev~1template")) == template
    requests = RESOURCES["requests"] | {"memory": "400Mi"}
    assert patch == {"/spec/containers/0/resources": RESOURCES | {"requests": requests}}
    assert (line["event"], line["namespace"], line["pod"], line["before"]) == ("birth", "ns", "logs-", template)
    assert line["after"]["main"]["requests"]["memory"] == "400Mi"


async def test_a_sidecar_without_resources_is_sized_and_an_init_container_is_not():
    wanted = {name: Size(memory(50)) for name in ("setup", "sidecar")}
    request = newborn(initContainers=[{"name": "setup"}, {"name": "sidecar", "restartPolicy": "Always"}])
    response, _ = await review("/births", fleet(reports=report(entry(birth=wanted))), request)
    resources = {path: value for path, value in patch_in(response).items() if path.startswith("/spec")}
    assert resources == {"/spec/initContainers/1/resources": {"requests": {"memory": "50Mi"}}}
    assert patch_in(response)["/metadata/annotations"] == {}


async def test_a_node_that_no_cache_knows_yet_is_looked_up():
    ruled = policy({"size_rules": {MEMORY: SizeRule(per_core=100 * MI)}})
    response, [line] = await review("/births", fleet(policies=ruled, reports=None), newborn())
    assert patch_in(response)["/spec/containers/0/resources"]["requests"]["memory"] == "200Mi"
    assert line["reason"] == "Rule"


async def test_a_dry_run_is_sized_and_leaves_no_audit_line():
    response, lines = await review("/births", fleet(), newborn() | {"dryRun": True})
    assert "patch" in response
    assert lines == []


@pytest.mark.parametrize(
    ("known", "request_"),
    [(None, newborn()), (fleet(), {"object": {"spec": 3}}), (fleet(), {}), (object(), newborn())],
    ids=["caches not filled", "unreadable pod", "no pod", "internal error"],
)
async def test_a_birth_fails_open(known, request_):
    assert await review("/births", known, request_) == ({"allowed": True}, [])


async def test_a_granted_eviction_is_admitted():
    response, [line] = await review("/evictions", fleet(reports=report(grants=grant(expires_at=2**40))), EVICTION)
    assert response == {"allowed": True}
    assert (line["event"], line["node"], line["pod"]) == ("eviction-admitted", "a", "logs-a")


@pytest.mark.parametrize(
    ("known", "request_"),
    [(None, EVICTION), (fleet(), EVICTION), (fleet(), EVICTION | {"object": []})],
    ids=["caches not filled", "no grant", "unreadable"],
)
async def test_an_eviction_fails_closed(known, request_):
    response, _ = await review("/evictions", known, request_)
    assert (response["allowed"], response["status"]["code"]) == (False, 403)
    assert response["status"]["message"].startswith("daemonfit: ")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [(b"{", 400, "truncated"), (b"{}", 400, "request"), (b" " * (MAX_BODY_BYTES + 1), 413, f"size {MAX_BODY_BYTES}")],
    ids=["cut", "empty", "huge"],
)
@pytest.mark.parametrize("path", ["/births", "/evictions"])
async def test_other_bodies_are_refused(path, body, status, cause):
    async with client_of(fleet(), []) as client:
        answer = await client.post(path, data=io.BytesIO(body))
        assert answer.status == status
        assert cause in await answer.text()


@pytest.mark.parametrize(("birth", "expected"), [((20, 300), ("20Mi", "300Mi")), ((300, 450), ("300Mi", "450Mi"))])
async def test_a_pod_whose_pod_level_requests_are_defaulted_only_later_is_sized_and_states_them(birth, expected):
    template, wish = ({WHOLE_POD: Size(memory(request), memory(limit))} for request, limit in ((300, 300), birth))
    known = fleet(reports=report(entry(template=template, applied=wish, birth=wish, held=memory(birth[0]), spare={})))
    request = newborn(containers=[{"name": "main"}], resources={"limits": {"memory": "300Mi"}})
    response, _ = await review("/births", known, request)
    resources = patch_in(response)["/spec/resources"]
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == expected
