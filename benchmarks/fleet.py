"""Scores the memory requests of new nodes' first hour on a synthetic fleet, and times a fit.

    python -m benchmarks.fleet [--seed 1] [--hours 6]

The exit status is 1 if a target is missed.
"""

import argparse
import random
import sys
import time
from collections import defaultdict
from itertools import pairwise
from statistics import fmean, linear_regression

from msgspec.structs import replace

from agent.model.node import INSTANCE_TYPE_LABEL, Node
from agent.model.pod import Container, Pod, Workload
from agent.model.policy import ContainerPolicy, FleetStatus, Policy
from agent.model.quantity import CPU, GI, MEMORY, MI, round_up
from agent.model.rule import NodeShape, SizeRule
from agent.model.sample import Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.replay.methods.baselines import NO_FLOORS, Recommender, VpaSizer
from agent.replay.methods.daemonfit import IdealPod
from agent.replay.methods.sizer import Requests
from agent.sizing.recommend import advise
from agent.sizing.rules.learning import Lesson, describe_rule, differs, learn
from benchmarks.commands import print_table
from benchmarks.fleet_world import DAEMON_PODS, DAEMONS, HOUR, NODES, Daemon, Machine, Usage, machines

NAME = "daemon"
SETTINGS = Settings(sample_interval=30)
POLICY = Policy(
    namespace=NAME, name=NAME, target=Workload(NAME, NAME), containers={"*": ContainerPolicy(reserve_percent=0)}
)
"""The methods are compared by how they follow need, so none keeps a reserve."""
ROUND = 300
"""Seconds between fits, between VPA's updates, and between samples of a node that is not being scored."""
START = -3 * HOUR
TEMPLATE = 256 * MI
LYING_SHARE = 0.03
MOST_EXCEEDING = 0.05
MOST_RESERVED = {True: 0.5, False: 1}
"""Of the single size, by whether the daemon follows its node."""
OWN, LIED_TO, SINGLE = "daemonfit", "daemonfit, lying nodes", "Smallest single size"
VPA, SHARE, ORACLE = "VPA per instance type", "Percentage of allocatable", "Each pod's own peak"

Hours = list[list[tuple[float, float]]]
"""Use and request at each sample of each pod's first hour."""


class Agent:
    """One pod under the agent's step."""

    def __init__(self, machine: Machine, rule: SizeRule | None = None) -> None:
        allocatable = {CPU: machine.cores * 1000, MEMORY: machine.gibibytes * GI}
        labels = {INSTANCE_TYPE_LABEL: machine.kind}
        self.node = Node(name=NAME, allocatable=allocatable, max_pods=machine.max_pods, labels=labels)
        birth = rule and rule.predict(NodeShape.of(self.node, 0, INSTANCE_TYPE_LABEL))
        template = Pod(namespace=NAME, name=NAME, uid=NAME, containers=(Container(NAME, Size({MEMORY: TEMPLATE})),))
        self.pod = IdealPod(template, POLICY, self.node, machine.born, SETTINGS)
        self.pod.take({NAME: Size({MEMORY: round_up(birth or TEMPLATE, MI)})})
        self.history = self.pod.record.containers[NAME]

    @property
    def size(self) -> Size:
        return self.pod.sizes[NAME]

    def observe(self, now: float, seconds: float, used: int, pods: int) -> None:
        self.pod.record.note_load(pods, seconds, SETTINGS)
        self.pod.observe(NAME, Sample(time=now, seconds=seconds, memory=Memory(usage=used, anonymous=used)))

    def act(self, now: float, pods: int, policy: Policy) -> None:
        self.pod.policy, load = policy, {"running_pods": pods, "empty": pods <= DAEMON_PODS}
        advice = advise(self.pod.situation(now, **load), self.pod.pod.containers[0], self.size, MEMORY)
        if advice.request != self.size.requests[MEMORY]:  # The rest of a step takes most of the time.
            self.pod.step(now, **load)

    def lesson(self, now: float) -> Lesson | None:
        estimate = self.history.memory.estimate(now)
        if estimate is None or self.history.memory.observed_seconds < SETTINGS.warmup:
            return None
        return Lesson(NodeShape.of(self.node, round(self.pod.record.pods_seen), INSTANCE_TYPE_LABEL), estimate.target)


class Member:
    """One node's pod under each method. Nodes born after time 0 are scored."""

    def __init__(self, machine: Machine, daemon: Daemon, seed: str, vpa: Recommender) -> None:
        rng = random.Random(seed)
        self.machine, self.usage, self.time = machine, Usage(daemon, machine, rng), machine.born
        self.lie = rng.randrange(4) if rng.random() < LYING_SHARE else None
        self.teacher, self.vpa = Agent(machine), VpaSizer(Requests(1, TEMPLATE), ROUND, vpa)
        self.agents: dict[str, Agent] = {}
        self.hour: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def run_until(self, end: float, policies: dict[str, Policy]) -> None:
        machine, uses = self.machine, []
        if machine.born >= 0 and not self.agents:
            self.agents = {name: Agent(machine, policy.rule_for(NAME, MEMORY)) for name, policy in policies.items()}
        scored = self.agents and round(self.time - machine.born) < HOUR
        seconds = SETTINGS.sample_interval if scored else ROUND
        for _ in range(round(ROUND / seconds)):
            self.time += seconds
            used, pods = self.usage.after(self.time, seconds), machine.pods(self.time)
            uses.append(used)
            self.teacher.observe(self.time, seconds, used, pods)
            for name, agent in self.agents.items() if scored else ():
                self.hour[name].append((used, agent.size.requests[MEMORY]))
                agent.observe(self.time, seconds, used, pods)
                agent.act(self.time, pods, policies[name])
        request = self.vpa.step(end - ROUND, 1, max(uses)).memory_bytes
        if scored:
            self.hour[VPA] += [(used, request) for used in uses]

    def report(self, honest: bool) -> Lesson | None:
        lesson = self.teacher.lesson(self.time)
        if lesson is None or honest or self.lie is None:
            return lesson
        shape = lesson.shape
        huge = replace(shape, cores=shape.cores * 50, gibibytes=shape.gibibytes * 50, pods=shape.pods * 50)
        lies = (shape, lesson.need * 100), (shape, MI), (huge, lesson.need), (huge, lesson.need * 1000)
        return Lesson(*lies[self.lie])


def simulate(daemon: Daemon, seed: int, hours: int) -> tuple[dict[str, Hours], dict[str, str]]:
    """Each method's first hours, and what became of the rules."""
    fleet = machines(seed, START, hours * HOUR)
    recommenders = {machine.kind: Recommender(NO_FLOORS) for machine in fleet}
    members = [Member(m, daemon, f"{seed} {daemon.name} {n}", recommenders[m.kind]) for n, m in enumerate(fleet)]
    policies = dict.fromkeys((OWN, LIED_TO), POLICY)
    writes = dict.fromkeys(policies, 0)
    for now in range(START, (hours + 1) * HOUR + ROUND, ROUND):
        alive = [member for member in members if member.machine.born <= now < member.machine.gone]
        for name, policy in policies.items():
            stored = policy.rule_for(NAME, MEMORY)
            rule = learn(MEMORY, [lesson for m in alive if (lesson := m.report(honest=name == OWN))], stored)
            if differs(stored, rule):
                policies[name] = replace(policy, fleet=FleetStatus(rules={NAME: {MEMORY: rule}} if rule else {}))
                writes[name] += 1
        for member in alive:
            member.run_until(now + ROUND, policies)

    scored = [member for member in members if member.agents]
    results = {name: [member.hour[name] for member in scored] for name in (OWN, LIED_TO, VPA)}
    uses = [[used for used, _ in hour] for hour in results[OWN]]
    for name, units in ((SINGLE, [1] * len(scored)), (SHARE, [member.machine.gibibytes for member in scored])):
        ratios = sorted(max(hour) / unit for hour, unit in zip(uses, units, strict=True))
        least = ratios[-1 - int(len(ratios) * MOST_EXCEEDING)]
        results[name] = [[(used, least * unit + 1) for used in hour] for hour, unit in zip(uses, units, strict=True)]
    results[ORACLE] = [[(used, max(hour)) for used in hour] for hour in uses]
    rules = {name: policy.rule_for(NAME, MEMORY) for name, policy in policies.items()}
    return results, {n: f"{describe_rule(MEMORY, r) if r else 'none'} (writes: {writes[n]})" for n, r in rules.items()}


def exceeding(hours: Hours) -> float:
    return fmean(any(used > request for used, request in hour) for hour in hours)


def reserved(hours: Hours) -> float:
    return fmean(request for hour in hours for _, request in hour)


def print_cost(seed: int) -> None:
    """Beside the least that any fit must do: one least-squares line."""
    rng, lessons = random.Random(seed), []
    for machine in rng.choices(machines(seed, 0, 1), k=5000):
        need = Usage(DAEMONS[1], machine, rng).after(HOUR, HOUR)
        lessons.append(Lesson(NodeShape.of(Agent(machine).node, machine.full_pods, INSTANCE_TYPE_LABEL), need))
    fits = {
        "learn": lambda: learn(MEMORY, lessons, None),
        "One least-squares line": lambda: linear_regression([x.shape.pods for x in lessons], [x.need for x in lessons]),
    }
    rows = []
    for name, fit in fits.items():
        started = time.process_time()
        for _ in range(10):
            fit()
        rows.append([name, f"{(time.process_time() - started) * 100:.0f}"])
    print_table(["5,000 nodes", "CPU milliseconds"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hours", type=int, default=6, choices=range(1, 49), metavar="1..48", help="of churn")
    args = parser.parse_args()
    methods = (OWN, LIED_TO, SINGLE, VPA, SHARE, ORACLE)
    scores, rules, verdicts, pods = [], [], [], 0
    for daemon in DAEMONS:
        print(f"simulating {daemon.name}", file=sys.stderr)
        results, learned = simulate(daemon, args.seed, args.hours)
        single, pods, most = reserved(results[SINGLE]), len(results[OWN]), MOST_RESERVED[daemon.follows_node]
        figures = {name: (reserved(results[name]) / single, exceeding(results[name])) for name in methods}
        scores.append([daemon.name, *(f"{ratio:.2f}, {share:.1%}" for ratio, share in figures.values())])
        resizes = fmean(sum(before[1] != after[1] for before, after in pairwise(hour)) for hour in results[OWN])
        rules.append([daemon.name, *learned.values(), f"{resizes:.1f}"])
        met = all(figures[name][0] <= most and figures[name][1] <= MOST_EXCEEDING for name in learned)
        verdicts.append([daemon.name, f"{most:.2f}, {MOST_EXCEEDING:.0%}", "met" if met else "MISSED"])
    print(f"Synthetic fleet of {NODES} nodes, seed {args.seed}: the first hour of {pods} new nodes.")
    print("Each cell has the memory reserved over the smallest single size, and the pods that exceed their request.\n")
    print_table(["Daemon", *methods], scores)
    print_table(["Daemon", "Learned", "Learned with lying nodes", "Resizes in the first hour"], rules)
    print_table(["Daemon", "At most", "Result"], verdicts)
    print_cost(args.seed)
    return 0 if all(verdict[-1] == "met" for verdict in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
