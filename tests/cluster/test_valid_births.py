"""The real API server accepts every pod that the webhook sizes, however its quantities and LimitRanges are spelt."""

import json
import random
from copy import deepcopy

import pytest
from msgspec import Raw
from msgspec.structs import replace

from agent.coordinator.webhooks import Request, sizing_patch
from agent.fleet.birth.admission import Admission
from agent.fleet.birth.pipeline import fulfil
from agent.fleet.birth.sources import Source, Wish
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_limit_range
from agent.model.quantity import CPU, MEMORY, RESOURCES, parse_quantity
from agent.model.size import Size
from tests.cluster.kit import Namespace
from tests.sizing.random_pods import random_policy
from tests.testbed import ApiError, wait_for

pytestmark = pytest.mark.cluster

PODS = 60
SPELLINGS = {
    CPU: ["1e-3", "1500u", "0.0155", "100m", ".25", "0.5", "1"],
    MEMORY: ["9.9Mi", "1e7", "33333333333m", "50M", "100Mi", "107374182", "0.1Gi", "107374183", "0.3Gi", "1G", "1Gi"],
}
"""In rising order."""
RANGES = [
    None,
    {"type": "Container", "max": {"memory": "0.3Gi"}, "min": {"memory": "9.9Mi"}},
    {"type": "Container", "max": {"memory": "0.1Gi"}},
    {"type": "Container", "maxLimitRequestRatio": {"memory": "3"}},
    {"type": "Pod", "max": {"memory": "0.3Gi"}},
]


def random_container(rng, name):
    resources = {"requests": {}, "limits": {}}
    for resource, spellings in SPELLINGS.items():
        request, limit = sorted(rng.choices(spellings, k=2), key=spellings.index)
        for kind, spelling in (("requests", rng.choice([request, request, limit])), ("limits", limit)):
            if rng.random() < 0.8:
                resources[kind][str(resource)] = spelling
    return {"name": name, "image": "none", "resources": resources}


def random_wish(rng, pod):
    def amounts():
        return {r: parse_quantity(r, rng.choice(SPELLINGS[r])) for r in RESOURCES if rng.random() < 0.7}

    sizes = {name: Size(amounts(), amounts() if rng.random() < 0.5 else {}) for name in pod.spec_sizes}
    return Wish(Source.REPORT, sizes, pod.spec_sizes, dict.fromkeys(RESOURCES, 2**40))


def patched(manifest, patch):
    manifest = deepcopy(manifest)
    for operation in patch:
        *parents, last = (part.replace("~1", "/") for part in operation["path"].split("/")[1:])
        place = manifest
        for part in parents:
            place = place[int(part) if isinstance(place, list) else part]
        place[last] = operation["value"]
    return manifest


@pytest.fixture
def space(cluster, seed):
    """It needs no installation."""
    yield (namespace := Namespace(cluster, f"valid-births-{seed}").__enter__())
    cluster.api("DELETE", namespace.path)


@pytest.mark.parametrize("seed", range(len(RANGES)))
def test_a_sized_pod_is_valid(cluster, space, seed):
    rng, rules, refused, sized = random.Random(seed), (), [], 0

    def admitted(manifest):
        return cluster.api("POST", f"{space.path}/pods?dryRun=All", manifest)

    def refusal(manifest):
        try:
            admitted(manifest)
        except ApiError as error:
            return str(error)
        return None

    if RANGES[seed]:
        limits = {"metadata": {"name": "range"}, "spec": {"limits": [RANGES[seed]]}}
        created = cluster.api("POST", f"{space.path}/limitranges", limits)
        rules = parse_limit_range(json.dumps(created).encode()).rules
        huge = {
            "name": "c",
            "image": "none",
            "resources": {"requests": {"memory": "1Gi"}, "limits": {"memory": "9Gi"}},
        }
        wait_for(lambda: refusal({"metadata": {"name": "p"}, "spec": {"containers": [huge]}}), 60, "the LimitRange")
    for _ in range(20 * PODS):
        containers = [random_container(rng, f"c{index}") for index in range(rng.choice([1, 1, 2]))]
        if sized == PODS or refusal(manifest := {"metadata": {"name": "p"}, "spec": {"containers": containers}}):
            continue
        seen = {"metadata": {"name": "p"}, "spec": {"containers": admitted(manifest)["spec"]["containers"]}}
        for container in seen["spec"]["containers"]:
            container.pop("volumeMounts", None)
        pod = parse_pod(raw := json.dumps(seen).encode())
        wish = random_wish(rng, pod)
        if sized % 2:
            room = {resource: rng.choice([0, amount // 3, amount]) for resource, amount in pod.requests().items()}
            wish = replace(wish, admission=Admission(room, random_wish(rng, pod).sizes))
        birth = fulfil(pod, wish, random_policy(rng), rules)
        if birth.sizes != pod.spec_sizes:
            sized += 1
            patch = sizing_patch(Request("uid", object=Raw(raw)), pod.spec_sizes, birth, pod.spec_sizes, "")
            born = patched(seen, patch)
            refused += filter(None, [refusal(born)])
    assert not refused, "\n".join(refused)
    assert sized == PODS
