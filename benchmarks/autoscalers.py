"""Simulates what Karpenter and Cluster Autoscaler buy beside daemonfit, naive resizing and no resizing.

    python -m benchmarks.autoscalers [--hours 12] [--seeds 3]

Births, the choice of samples and learning are the coordinator's own code. The autoscalers, the scheduler and the
agent are models. The exit status is 1 if a node was bought too small under daemonfit.
"""

import argparse
import sys
from functools import partial

from msgspec.structs import replace

from agent.coordinator.live_fleet import LiveFleet
from agent.coordinator.surveyor import Sampling
from agent.fleet.autoscaler.sample_log import POOL_LABELS
from agent.fleet.birth.origins import Birth
from agent.fleet.birth.pipeline import birth_of
from agent.fleet.birth.site import Site
from agent.fleet.status.learning import learn_model, readings_of
from agent.model.daemon_set import DaemonSet
from agent.model.node import Node
from agent.model.pod import Container, Pod, Workload
from agent.model.policy import Autoscaler, FleetStatus, Policy
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.report import DaemonReport, NodeReport, ReportSpec
from agent.model.size import Size, Sizes
from agent.sizing.reference import NEWCOMER_SECONDS, reference_requests
from benchmarks import autoscalers_world as sim
from benchmarks.autoscalers_world import HOUR, TEMPLATE, TICK, Machine, Resizer, Tally, World

WORKLOAD = Workload("logging", "shipper")
AGENT_START_SECONDS = 30
LEARNING_SECONDS = 600
AUTOSCALERS = {
    "Karpenter": (sim.Karpenter, Autoscaler.KARPENTER),
    "Cluster Autoscaler, nodes in name order": (sim.ClusterAutoscaler, Autoscaler.CLUSTER_AUTOSCALER),
    "Cluster Autoscaler, nodes in any order": (sim.UnorderedClusterAutoscaler, Autoscaler.CLUSTER_AUTOSCALER),
}


def sizes(mebibytes: int) -> Sizes:
    return {"main": Size({MEMORY: mebibytes * MI})}


DAEMON_SET = DaemonSet(
    workload=WORKLOAD, pod=Pod(namespace="", name="", uid="", containers=(Container("main", sizes(TEMPLATE)["main"]),))
)


def has_agent(machine: Machine, now: float) -> bool:
    return now - machine.registered_at >= AGENT_START_SECONDS


def is_warm(machine: Machine, now: float) -> bool:
    return now - machine.registered_at >= HOUR


def own_size(machine: Machine, now: float) -> int:
    """Up at once, and down after the warm-up."""
    need = machine.need
    return need if need > machine.request or (is_warm(machine, now) and need < 0.85 * machine.request) else 0


def move(machine: Machine, goal: int) -> None:
    if goal:
        machine.request = min(goal, machine.request + machine.free)


class Naive(Resizer):
    """Each pod follows its node, and every new one starts at the template's size."""

    def step(self, world: World, now: float) -> None:
        for machine in world.machines:
            if has_agent(machine, now):
                move(machine, own_size(machine, now))


class Daemonfit(Resizer):
    def __init__(self, autoscaler: Autoscaler, learned: bool) -> None:
        status = FleetStatus(autoscaler=autoscaler)
        self._policy = Policy(namespace="logging", name="p", target=WORKLOAD, learned_reference=learned, fleet=status)
        self._fleet = LiveFleet(
            agents=WORKLOAD,  # Any DaemonSet that runs on every node will do.
            policies={"p": self._policy},
            daemon_sets={str(WORKLOAD): DAEMON_SET},
        )
        self._sampling = Sampling(sim.START)
        self._reported: dict[str, object] = {}

    def birth(self, machine: Machine, now: float) -> int:
        allocatable, labels = {CPU: machine.size // 2, MEMORY: machine.size * MI}, {POOL_LABELS[0]: str(machine.size)}
        node = Node(name=machine.name, allocatable=allocatable, created_at=machine.registered_at, labels=labels)
        self._fleet.nodes[node.name] = node
        born = birth_of(self._pod(machine, sizes(TEMPLATE), now), self._fleet, now, Site.listed(node, []))
        given = born.sizes if isinstance(born, Birth) else sizes(TEMPLATE)
        self._sampling.note_birth(self._pod(machine, given, now))
        return given["main"].requests[MEMORY] // MI

    def step(self, world: World, now: float) -> None:
        fleet, policy = self._fleet, self._policy
        for name in fleet.nodes.keys() - {machine.name for machine in world.machines}:
            del fleet.nodes[name]
            fleet.index(fleet.reports.pop(name, None), None)
        reference = reference_requests(policy, sizes(TEMPLATE))["main"][MEMORY] // MI
        frozen_for = NEWCOMER_SECONDS if policy.fleet.autoscaler == Autoscaler.KARPENTER else 0
        for machine in world.machines:
            if has_agent(machine, now):
                if any(mark.pod_uid == _uid(machine) for mark in (self._sampling.held or {}).get(machine.name, ())):
                    move(machine, reference)
                elif now - machine.pod_created_at >= frozen_for:
                    move(machine, own_size(machine, now))
                self._report(machine, now)
        fleet.daemon_sets[str(WORKLOAD)] = replace(DAEMON_SET, rolling_out=bool(world.outdated))
        self._sampling.survey(fleet, [policy], now)
        if now % LEARNING_SECONDS == 0:
            model = learn_model(policy, readings_of(policy, fleet.members(fleet.entries_of(WORKLOAD))), ["main"])
            status = replace(policy.fleet, rules=model.rules, reference=model.reference)
            self._policy = fleet.policies["p"] = replace(policy, fleet=status)

    def _pod(self, machine: Machine, size: Sizes, now: float) -> Pod:
        where = {"namespace": WORKLOAD.namespace, "workload": WORKLOAD, "node": machine.name}
        return Pod(**where, name="", uid="", created_at=now, containers=(Container("main", size["main"]),))

    def _report(self, machine: Machine, now: float) -> None:
        state = (machine.request, machine.pod_created_at, len(machine.apps), is_warm(machine, now))
        if self._reported.get(machine.name) == state:
            return
        self._reported[machine.name] = state
        birth = min(own_size(machine, now) or machine.request, machine.request + machine.free)
        entry = DaemonReport(
            namespace=WORKLOAD.namespace,
            daemon_set=WORKLOAD.name,
            pod=machine.name,
            pod_uid=_uid(machine),
            created_at=machine.pod_created_at,
            template=sizes(TEMPLATE),
            need={"main": {MEMORY: machine.need * MI}} if is_warm(machine, now) else {},
            pods_seen=len(machine.apps),
            requested=sizes(machine.request),
            birth=sizes(birth),
            held={MEMORY: machine.request * MI},
            spare={MEMORY: max(birth - machine.request, 0) * MI},
        )
        report = NodeReport(name=machine.name, spec=ReportSpec(daemons=(entry,)))
        self._fleet.index(self._fleet.reports.get(machine.name), report)
        self._fleet.reports[machine.name] = report


def _uid(machine: Machine) -> str:
    return f"{machine.name}-{machine.pod_created_at}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hours", type=float, default=12)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if args.hours < 1 or args.seeds < 1:
        parser.error("--hours and --seeds must be at least 1")
    print(f"Simulated: {args.seeds} seeds of {args.hours:g} hours, one DaemonSet with a template of {TEMPLATE}Mi.")
    missed = False
    for title, (model, autoscaler) in AUTOSCALERS.items():
        methods = {
            "no resizing": Resizer,
            "naive resizing": Naive,
            "daemonfit": partial(Daemonfit, autoscaler, learned=False),
            "daemonfit, learned reference": partial(Daemonfit, autoscaler, learned=True),
        }
        print(f"\n{title:40} bought  too small  no room  planned  requested  GiB-hours")
        for name, method in methods.items():
            tally = Tally()
            for seed in range(1, args.seeds + 1):
                World(seed, model, method(), tally).run(args.hours)
            missed |= name.startswith("daemonfit") and tally.too_small > 0
            print(
                f"  {name:38} {tally.bought:6} {tally.too_small:10} {tally.short_ticks / tally.daemon_ticks:8.1%}"
                f" {tally.planned_overhead / tally.bought:6.0f}Mi {tally.requested / tally.daemon_ticks:8.0f}Mi"
                f" {tally.capacity * TICK / HOUR / 1024:10.0f}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
