"""The real API server accepts every patch that the decision code makes for random pods."""

import json
import random
import secrets
from collections import Counter

import pytest
from msgspec.structs import replace

from agent.daemon.actuator import resize_patch
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_limit_range
from agent.model.control import Control, Directive, Pause
from agent.model.decision import Resize
from agent.model.pod import ResizeCondition, Role
from agent.model.policy import UpdateMode
from agent.model.quantity import HOUR, MEMORY, format_quantity
from agent.model.reason import Reason
from agent.model.size import Size
from agent.model.wire import to_wire
from agent.sizing.decide.choice import decide
from agent.sizing.state.pod_state import AwaitingKernel, SentResize
from agent.sizing.usage.history import Shortage
from tests.sizing import builders
from tests.sizing.random_pods import random_pod, random_policy, random_rules, random_use
from tests.testbed import ApiError

pytestmark = [pytest.mark.cluster, pytest.mark.every_version]

NAMESPACES, PODS_EACH, DECISIONS_EACH = 8, 8, 6
SIZE = {"cpu": "16", "memory": "32Gi"}
STRATEGIC = "application/strategic-merge-patch+json"


@pytest.fixture
def ghost(cluster):
    """The name of a Node without a machine, which is also the prefix of this test's namespaces."""
    name = f"dry-run-{secrets.token_hex(2)}"
    # Without the taint, other tests' DaemonSets would wait for a pod here.
    spec = {"taints": [{"key": "no-machine", "effect": "NoSchedule"}]}
    # From 1.36 the API server refuses a resize beyond what is allocatable.
    status = {"allocatable": SIZE}
    cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "spec": spec, "status": status})
    for index in range(NAMESPACES):
        cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": f"{name}-{index}"}})
    yield name
    for index in range(NAMESPACES):
        cluster.api("DELETE", f"/api/v1/namespaces/{name}-{index}/pods?gracePeriodSeconds=0")
        cluster.api("DELETE", f"/api/v1/namespaces/{name}-{index}")
    cluster.api("DELETE", f"/api/v1/nodes/{name}")


def test_no_patch_is_refused(cluster, ghost):
    rng, refused, sent = random.Random(6), [], Counter()
    node = builders.node(**SIZE, kubelet_version=tuple(map(int, cluster.kubelet_version.split(".")[:2])))

    def send(path, pod, resize, query="?dryRun=All"):
        sent["take-back" if resize.takes_back else resize.reason] += 1
        try:
            answer = cluster.api("PATCH", f"{path}/resize{query}", resize_patch(pod, resize.sizes, False), STRATEGIC)
        except ApiError as error:
            refused.append(f"{resize.message}: {error}")
            return None
        assert parsed(answer).spec_sizes == resize.sizes, "admission changed the sizes"
        return replace(parsed(answer), workload=pod.workload)

    for index in range(NAMESPACES):
        space = f"/api/v1/namespaces/{ghost}-{index}"
        cluster.api("POST", f"{space}/serviceaccounts", {"metadata": {"name": "daemon"}})
        pods = [start(cluster, space, ghost, random_pod(rng, f"daemon-{n}"), rng) for n in range(PODS_EACH)]
        rules = limit_range(cluster, space, random_rules(rng)[0]) if index % 2 else ()
        for pod in pods:
            path, last = f"{space}/pods/{pod.name}", None
            for _ in range(DECISIONS_EACH):
                situation = random_situation(rng, pod, node=node, rules=rules)
                if isinstance(resize := decide(situation).decision, Resize):
                    last = send(path, pod, resize) and (situation, resize)
            # One patch is made for real. No kubelet applies it, so it can be taken back, or stand in a rescue's way.
            if last and (waiting := send(path, pod, last[1], query="")):
                for situation in after_the_patch(rng, waiting, *last):
                    if isinstance(resize := decide(situation).decision, Resize):
                        send(path, waiting, resize)

    print(dict(sent))
    assert refused == []
    kinds = ("take-back", Reason.GROW, Reason.SHRINK, Reason.RESCUE, Reason.OOM_KILLED, Reason.RESTORE)
    assert sent.total() >= 150
    assert all(sent[kind] >= 5 for kind in kinds), sent


def parsed(pod):
    return parse_pod(json.dumps(pod).encode())


def start(cluster, space, node, model, rng):
    """Creates the pod, and gives it the status that a kubelet would."""
    spec = {"nodeName": node, "serviceAccountName": "daemon", "tolerations": [{"operator": "Exists"}]}
    for container in model.containers:
        resources = to_wire(container.spec)
        if rng.random() < 0.5:
            resources = json.loads(json.dumps(resources).replace('"214748365"', '"0.2Gi"'))
        entry = {"name": container.name, "image": "none", "resources": resources}
        entry["resizePolicy"] = [
            {"resourceName": r, "restartPolicy": "RestartContainer"} for r in container.restarts_on
        ]
        entry |= {"restartPolicy": "Always"} if container.role == Role.SIDECAR else {}
        spec.setdefault("containers" if container.role == Role.APP else "initContainers", []).append(entry)
    created = cluster.api("POST", f"{space}/pods", {"metadata": {"name": model.name}, "spec": spec})

    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for kind, field in (("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")):
        status[field] = [_status(c, kind == "containers") for c in created["spec"].get(kind, [])]
    running = cluster.api("PATCH", f"{space}/pods/{model.name}/status", {"status": status}, STRATEGIC)
    return replace(parsed(running), workload=model.workload, priority=model.priority)


def _status(container, is_app):
    state = {"running": {}} if is_app or "restartPolicy" in container else {"terminated": {"exitCode": 0}}
    sizes = {"resources": container["resources"], "allocatedResources": container["resources"].get("requests", {})}
    return {"name": container["name"], "image": "none", "containerID": "containerd://0", "state": state, **sizes}


def limit_range(cluster, space, rule):
    limit = {"type": "Pod" if rule.per_pod else "Container", "min": to_wire(rule.min), "max": to_wire(rule.max)}
    limit["maxLimitRequestRatio"] = {resource: str(ratio) for resource, ratio in rule.max_ratio.items()}
    created = cluster.api("POST", f"{space}/limitranges", {"metadata": {"name": "range"}, "spec": {"limits": [limit]}})
    return parse_limit_range(json.dumps(created).encode()).rules


def random_situation(rng, pod, **fields):
    name, size = rng.choice(list(pod.spec_sizes.items()))
    use = random_use(rng, size)
    memory = min(use.memory, size.limits.get(MEMORY) or use.memory)
    record = builders.watched(pod, f"{use.cpu:.0f}m", format_quantity(MEMORY, memory))
    policy = replace(random_policy(rng), mode=UpdateMode.IN_PLACE)
    match rng.randrange(6):
        case 0:
            record.containers[name].record_kill("killed", size.limits.get(MEMORY) or memory, builders.NOW)
        case 1:
            record.containers[name].climb = Shortage(3 * size.limits.get(MEMORY, 0), builders.NOW)
        case 2:
            halved = {name: Size(_halved(s.requests), _halved(s.limits)) for name, s in pod.spec_sizes.items()}
            record.resize = SentResize(Reason.GROW, halved, pod.spec_sizes, builders.NOW - HOUR)
            fields |= {"template": halved, "directive": Directive(Pause(state=Control.RESTORING))}
    return builders.situation(pod, record, policy=policy, **fields)


def _halved(amounts):
    return {resource: (amount + 1) // 2 for resource, amount in amounts.items()}


def after_the_patch(rng, pod, situation, resize):
    deferred = replace(situation, pod=replace(pod, resize_pending=ResizeCondition("Deferred")))
    history = situation.record.containers[rng.choice(list(resize.sizes))]
    history.climb = Shortage(5 * history.need_bytes + 2**28, builders.NOW)
    yield deferred
    situation.record.state = AwaitingKernel(builders.NOW)
    yield replace(deferred, now=builders.NOW + HOUR)
