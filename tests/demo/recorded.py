"""The demo without a cluster: the agent's decision code, on samples from a real run."""

from pathlib import Path

import msgspec

from agent.model.decision import Resize
from agent.model.node import Node
from agent.model.pod import Container, Pod, Workload
from agent.model.policy import Policy
from agent.model.quantity import CPU, MEMORY, parse_amounts
from agent.model.sample import Sample
from agent.model.size import Size
from agent.replay.methods.daemonfit import IdealPod
from tests.demo.scene import LIMITS, NAME, NODES, REQUESTS, SETTINGS, explain_reserve, show_decision, show_pods, step

RECORDING = Path(__file__).with_name("recording.json")
TEMPLATE = Size(parse_amounts(REQUESTS), parse_amounts(LIMITS))
WORKLOAD = Workload("default", NAME)


class Recording(msgspec.Struct):
    format: int
    origin: str
    samples: dict[str, list[Sample]]


def run_recorded():
    recording = msgspec.json.decode(RECORDING.read_bytes(), type=Recording)
    step(f"replaying usage that was {recording.origin}; each resize is taken to apply at once")
    used = {node: samples[-1].memory.working_set for node, samples in recording.samples.items()}
    show_pods("Before: one size for every node", [(node, TEMPLATE, used[node], "-") for node in NODES])
    sizes = {node: _fit(node, samples) for node, samples in recording.samples.items()}
    show_pods("After: each node's own size", [(node, sizes[node], used[node], "-") for node in NODES])
    explain_reserve()
    return sizes


def _fit(name, samples):
    node = Node(name=name, allocatable={CPU: 2000, MEMORY: NODES[name]})
    policy = Policy(namespace=WORKLOAD.namespace, name=NAME, target=WORKLOAD)
    template = Pod(
        namespace=WORKLOAD.namespace, name=NAME, uid=name, workload=WORKLOAD, containers=(Container("main", TEMPLATE),)
    )
    pod, shown = IdealPod(template, policy, node, samples[0].time, SETTINGS), None
    for sample in samples:
        pod.observe("main", sample)
        decision = pod.step(sample.time).decision
        if isinstance(decision, Resize):
            show_decision(name, "resize", decision.reason, decision.message)
        elif decision.reason != shown:
            show_decision(name, "hold", decision.reason, decision.message)
        shown = decision.reason
    return pod.sizes["main"]
