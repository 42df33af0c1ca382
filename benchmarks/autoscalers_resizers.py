"""daemonfit in the simulated cluster, with and without its regard for the autoscaler."""

from msgspec.structs import replace

from agent.coordinator.analysis import SampleTracker
from agent.coordinator.mirrors import LiveFleet
from agent.coordinator.writers.config_maps import SAMPLES_REST_SECONDS
from agent.fleet.autoscaler import under_autoscaler
from agent.fleet.birth.pipeline import birth_of
from agent.fleet.birth.site import Site
from agent.fleet.birth.stages import Birth
from agent.fleet.learning import learn_model, readings_of
from agent.fleet.samples import SampleLog, load, to_save
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Resize
from agent.model.node import INITIALIZED_LABEL, POOL_LABELS, Node, NodeClaim
from agent.model.pod import Container, Pod, Workload
from agent.model.policy import Autoscaler, FleetStatus, Policy
from agent.model.quantity import CPU, MEMORY, MI, excess
from agent.model.report import DaemonReport, NodeReport, ReportSpec, Sampled
from agent.model.sample import Memory, Sample
from agent.model.size import Size, Sizes
from agent.replay.methods.daemonfit import IdealPod
from agent.sizing.decide.autoscaler import NEWCOMER_SECONDS
from agent.sizing.entries import entry_of
from agent.sizing.room import Room
from agent.sizing.situation import Situation
from benchmarks.autoscalers_world import BOOT_SECONDS, HOUR, START, TEMPLATE, TICK, Machine, Resizer, World

WORKLOAD = Workload("logging", "shipper")
AGENT_START_SECONDS = 30
IDLE_STEP_SECONDS = 600
"""An agent whose node has not changed steps this often."""
USE_PER_NEED = 0.9
LEARNING_SECONDS = 600
REPLICA_SECONDS = HOUR
"""The replica that has watched is lost this often, and its successor knows only what was saved."""
OUTAGE_SECONDS, OUTAGE_PERIOD = 600, 2 * HOUR
TEMPLATE_SIZES: Sizes = {"main": Size({MEMORY: TEMPLATE * MI})}


def node_of(machine: Machine, now: float) -> Node:
    return Node(
        name=machine.name,
        allocatable={CPU: machine.size // 2, MEMORY: machine.size * MI},
        created_at=machine.registered_at,
        labels={POOL_LABELS[0]: str(machine.size), INITIALIZED_LABEL: "true"},
        taints=frozenset({"example.com/starting"} if now < machine.opens_at else ()),
        provider_id=machine.name,
    )


def pod_on(machine: Machine, sizes: Sizes, created_at: float) -> Pod:
    where = {"namespace": WORKLOAD.namespace, "workload": WORKLOAD, "node": machine.name, "name": machine.name}
    uid, containers = f"{machine.name}-{created_at}", (Container("main", sizes["main"]),)
    return Pod(**where, uid=uid, revision=uid, created_at=created_at, containers=containers)


class Agent(IdealPod):
    """It steps only when something has changed or a wait is over, which keeps the simulation quick."""

    def __init__(self, machine: Machine, policy: Policy, now: float) -> None:
        super().__init__(pod_on(machine, TEMPLATE_SIZES, machine.pod_created_at), policy, node_of(machine, now), now)
        self.take({"main": Size({MEMORY: machine.request * MI})})
        self._machine, self._sampled = machine, False
        self._started_at, self._stepped_at, self._due_at = now, now - TICK, now
        self._seen: object = None

    def situation(self, now: float, running_pods: int = 0, empty: bool = False) -> Situation:
        ideal, quiet = super().situation(now, running_pods, empty), now - self._stirred_at(now)
        room = Room({CPU: 1000, MEMORY: self._machine.free * MI}, quiet=quiet >= self.settings.quiet_period)
        return replace(ideal, room=room, sampled=self._sampled, quiet_seconds=quiet)

    def follow(self, policy: Policy, marks: tuple[Sampled, ...], now: float) -> DaemonReport | None:
        """Returns its entry, if it took a step."""
        machine = self._machine
        if self.pod.created_at != machine.pod_created_at:
            self.replace_with(pod_on(machine, TEMPLATE_SIZES, machine.pod_created_at), now)
            self.take({"main": Size({MEMORY: machine.request * MI})})
        self._sampled = any(mark.pod_uid == self.pod.uid for mark in marks)
        pods = len(machine.apps)
        seen = (pods, machine.arrival_at, now < machine.opens_at, self._sampled)
        if seen == self._seen and now < self._due_at:
            return None

        self.policy, self.node, elapsed = policy, node_of(machine, now), now - self._stepped_at
        used = round(machine.need * USE_PER_NEED * MI)
        self.observe("main", Sample(time=now, seconds=elapsed, memory=Memory(usage=used, anonymous=used)))
        self.record.note_load(pods + 1, elapsed, self.settings)
        taken = self.step(now, pods + 1, not pods)
        machine.request = self.sizes["main"].requests[MEMORY] // MI
        calm = (self._stirred_at(now) + wait for wait in (self.settings.quiet_period, self.settings.cooldown))
        waits = (machine.pod_created_at + NEWCOMER_SECONDS, *calm)
        self._due_at = min((at for at in waits if at > now), default=now + IDLE_STEP_SECONDS)
        if isinstance(taken.decision, Resize):
            self._due_at = now + TICK
        self._seen, self._stepped_at = seen, now
        entry = entry_of(WORKLOAD, self.situation(now, pods + 1, not pods), taken.plan, taken.plan.decision)
        return replace(entry, spare=excess(self.pod.requests(entry.birth), entry.held) if entry.birth else {})

    def _stirred_at(self, now: float) -> float:
        machine = self._machine
        return max(self._started_at, machine.arrival_at, machine.opens_at if machine.opens_at <= now else 0)


class Naive(Resizer):
    """Each pod follows its node, and every new one starts at the template's size."""

    def __init__(self) -> None:
        self.policy = Policy(namespace="logging", name="p", target=WORKLOAD)
        self.marks: dict[str, tuple[Sampled, ...]] = {}
        self._agents: dict[Machine, Agent] = {}

    def step(self, world: World, now: float) -> None:
        running = (machine for machine in world.machines if now - machine.registered_at >= AGENT_START_SECONDS)
        self._agents = {each: self._agents.get(each) or Agent(each, self.policy, now) for each in running}
        for machine, agent in self._agents.items():
            if entry := agent.follow(self.policy, self.marks.get(machine.name, ()), now):
                self.report(machine, entry)

    def report(self, machine: Machine, entry: DaemonReport) -> None:
        pass


class Daemonfit(Naive):
    def __init__(self, autoscaler: Autoscaler, learned: bool = False, outages: bool = False) -> None:
        super().__init__()
        self.policy = replace(self.policy, learned_reference=learned, fleet=FleetStatus(autoscaler=autoscaler))
        template = Pod(namespace="", name="", uid="", containers=(Container("main", TEMPLATE_SIZES["main"]),))
        self._fleet = LiveFleet(
            agents=WORKLOAD,  # Any DaemonSet that runs on every node will do.
            policies={"p": self.policy},
            daemon_sets={str(WORKLOAD): DaemonSet(workload=WORKLOAD, pod=template)},
        )
        self._outages = outages
        self._sampling = SampleTracker(START)
        self._saved_at = 0.0

    def birth(self, machine: Machine, now: float) -> int:
        self._fleet.nodes[machine.name] = node = node_of(machine, now)
        if self.policy.fleet.autoscaler == Autoscaler.KARPENTER:
            self.note_claim(machine)
        if self._is_down(now):
            return TEMPLATE
        born = birth_of(pod_on(machine, TEMPLATE_SIZES, now), self._fleet, now, Site.listed(node, []))
        given = born.sizes if isinstance(born, Birth) else TEMPLATE_SIZES
        self._sampling.note_birth(pod_on(machine, given, now))
        return given["main"].requests[MEMORY] // MI

    def note_claim(self, machine: Machine) -> None:
        planned = {MEMORY: (machine.overhead + sum(app.size for app in machine.bought_for)) * MI}
        self._fleet.claims[machine.name] = NodeClaim(
            created_at=machine.registered_at - BOOT_SECONDS,
            requests=planned,
            allocatable={MEMORY: machine.size * MI},
            provider_id=machine.name,
            node=machine.name,
        )

    def report(self, machine: Machine, entry: DaemonReport) -> None:
        report = NodeReport(name=machine.name, spec=ReportSpec(daemons=(entry,)))
        self._fleet.index(self._fleet.reports.get(machine.name), report)
        self._fleet.reports[machine.name] = report

    def step(self, world: World, now: float) -> None:
        fleet = self._fleet
        for name in fleet.nodes.keys() - {machine.name for machine in world.machines}:
            del fleet.nodes[name]
            fleet.claims.pop(name, None)
            fleet.index(fleet.reports.pop(name, None), None)
        super().step(world, now)
        fleet.daemon_sets[str(WORKLOAD)] = replace(fleet.daemon_sets[str(WORKLOAD)], rolling_out=bool(world.outdated))
        # A few minutes past the hour, some of the losses come during a rollout.
        if self._is_down(now) or (now - START) % REPLICA_SECONDS == 300:
            self._sampling = SampleTracker(now)
            fleet.adopt(SampleLog())
        if not self._is_down(now):
            self._coordinate(now)

    def _coordinate(self, now: float) -> None:
        fleet, policy = self._fleet, self.policy
        self._sampling.adopt(self._sampling.prepare(fleet, under_autoscaler([policy]), now)(), fleet)
        self.marks = self._sampling.held or {}
        saved = fleet.saved_samples.get("", SampleLog())
        if now - self._saved_at >= SAMPLES_REST_SECONDS and (stored := to_save(fleet.samples, saved, now)):
            fleet.saved_samples[""], self._saved_at = load(stored), now
        if now % LEARNING_SECONDS == 0:
            model = learn_model(policy, readings_of(policy, fleet.members(fleet.entries_of(WORKLOAD))), ["main"])
            status = replace(policy.fleet, rules=model.rules, reference=model.reference)
            self.policy = fleet.policies["p"] = replace(policy, fleet=status)

    def _is_down(self, now: float) -> bool:
        return self._outages and (now - START + OUTAGE_PERIOD / 4) % OUTAGE_PERIOD < OUTAGE_SECONDS
