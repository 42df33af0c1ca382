"""The demo without a cluster: the agent's decision code, on samples from a real run."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from agent.model.decision import Resize
from agent.model.node import Host, Node
from agent.model.pod import Container, Pod, Workload
from agent.model.policy import Policy
from agent.model.quantity import CPU, MEMORY, parse_amounts
from agent.model.sample import KernelLimits, Sample
from agent.model.size import Size
from agent.sizing.constraints.room import Room, free_room
from agent.sizing.decide import decide
from agent.sizing.situation import Situation
from agent.sizing.state.record import DaemonRecord, SentResize
from tests.demo.scene import LIMITS, NAME, NODES, REQUESTS, SETTINGS, show_decision, show_pods, step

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
    return sizes


def _fit(name, samples):
    node = Node(name=name, allocatable={CPU: 2000, MEMORY: NODES[name]})
    policy = Policy(namespace=WORKLOAD.namespace, name=NAME, target=WORKLOAD)
    main, record, shown = Container("main", TEMPLATE, applied=TEMPLATE, id="main", running=True), DaemonRecord(), None
    for sample in samples:
        pod = Pod(namespace=WORKLOAD.namespace, name=NAME, uid=name, workload=WORKLOAD, containers=(main,))
        record.follow(pod, sample.time)
        record.containers["main"].observe(sample, main.spec, Host(), SETTINGS)
        situation = Situation(
            now=sample.time,
            pod=pod,
            template={"main": TEMPLATE},
            record=record,
            policy=policy,
            node=node,
            room=Room(free_room(node, [pod])),
            kernel=KernelLimits(main.spec.limits, {"main": main.spec.limits}),
            settings=SETTINGS,
        )
        decision = decide(situation).decision
        if isinstance(decision, Resize):
            record.note_resize(pod, SentResize(decision.reason, pod.spec_sizes, decision.sizes, sample.time))
            main = replace(main, spec=decision.sizes["main"], applied=decision.sizes["main"])
            show_decision(name, "resize", decision.reason, decision.message)
        elif decision.reason != shown:
            show_decision(name, "hold", decision.reason, decision.message)
        shown = decision.reason
    return main.spec
