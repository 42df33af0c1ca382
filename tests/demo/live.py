"""The demo on real kubelets."""

import json

import msgspec

from agent.model.quantity import MI
from agent.model.reason import Trait, reasons
from agent.model.sample import Memory, Sample
from agent.model.size import Size
from agent.model.wire import from_wire, parse_time
from tests.cluster.kit import Daemonfit, Namespace, container, daemon_set, hold, policy, restarts
from tests.demo.scene import (
    LIMITS,
    NAME,
    NODES,
    REQUESTS,
    SETTINGS,
    USED_MEBIBYTES,
    console,
    explain_reserve,
    show_decision,
    show_pods,
    step,
)
from tests.testbed import Cluster, NodeSpec, daemonfit_image, wait_for


def run_live(record_to=None):
    daemonfit_image(step)
    with Cluster([NodeSpec(name, memory / 2**30) for name, memory in NODES.items()], progress=step) as cluster:
        step("installing daemonfit from its chart, with seconds in place of the usual hour of warm-up")
        daemonfit = Daemonfit(cluster)
        timing = {"sample-interval": SETTINGS.sample_interval, "warmup": SETTINGS.warmup, "cooldown": SETTINGS.cooldown}
        daemonfit.install(agent_args=[f"--{flag}={seconds:g}s" for flag, seconds in timing.items()])

        step(f"starting the DaemonSet {NAME}, which is quiet on one node and busy on the other")
        watch = _Watch(daemonfit, space := Namespace(cluster, "default"))
        space.apply(daemon_set(NODES, container(hold(USED_MEBIBYTES), REQUESTS, LIMITS), name=NAME))
        wait_for(watch.all_in_use, 90, "the pods to take their memory", 0.5)
        show_pods("Before: one size for every node", watch.rows())

        step("applying a SizingPolicy with its defaults; these are the agents' audit lines")
        space.apply(policy(NAME))
        wait_for(watch.all_right_sized, 90, "the pods to be fitted", 0.5)
        show_pods("After: each node's own size, in place", watch.rows())
        explain_reserve()
        console.print("One audit line in full, as `kubectl logs` shows it:")
        console.print(json.dumps(daemonfit.audit("large", space, event="verified")[0]), soft_wrap=True)
        if record_to:
            record_to.write_bytes(msgspec.json.format(msgspec.json.encode(watch.recording()), indent=0) + b"\n")
        step("cleaning up")


class _Watch:
    """Follows both agents, and keeps their samples."""

    def __init__(self, daemonfit, space):
        self._daemonfit, self._space = daemonfit, space
        self._status = {}
        self._samples = {node: {} for node in NODES}
        self._shown = dict.fromkeys(NODES, 0)

    def all_in_use(self):
        self._look()
        return all(self._used(node) >= mebibytes * MI for node, mebibytes in USED_MEBIBYTES.items())

    def all_right_sized(self):
        self._look()
        settled = all(self._status[node]["decision"]["reason"] in reasons(Trait.SIZED) for node in NODES)
        for node in NODES:
            lines = self._daemonfit.audit(node, self._space)
            for line in lines[self._shown[node] :]:
                show_decision(node, line["event"], line["reason"], line["message"])
            self._shown[node] = len(lines)
        return settled

    def rows(self):
        for node in NODES:
            size = from_wire(self._status[node]["containers"][0]["applied"], Size)
            yield node, size, self._used(node), restarts(self._space.pod(node, NAME))

    def recording(self):
        origin = f"sampled by the agents of `make demo` on Kubernetes {self._daemonfit.cluster.version}"
        return {"format": 1, "origin": origin, "samples": {n: list(each.values()) for n, each in self._samples.items()}}

    def _used(self, node):
        samples = self._samples[node]
        return samples[max(samples)].memory.working_set if samples else 0

    def _look(self):
        for node in NODES:
            status = self._status[node] = self._daemonfit.status(node, self._space, NAME)
            if status and (usage := status["containers"][0]["usage"]) and usage["memoryBytes"]:
                self._samples[node][usage["time"]] = _sample(usage)


def _sample(usage):
    parts = usage["memoryBytes"]
    memory = Memory(
        usage=parts["total"],
        anonymous=parts["anonymous"],
        shared=parts["shared"],
        active_file=parts["activeFile"],
        inactive_file=parts["inactiveFile"],
        kernel=parts["kernel"],
        reclaimable_slab=parts["reclaimableSlab"],
    )
    seconds = SETTINGS.sample_interval
    return Sample(time=parse_time(usage["time"]), seconds=seconds, cpu_millicores=usage["cpuMillicores"], memory=memory)
