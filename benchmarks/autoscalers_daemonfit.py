"""daemonfit in the simulated cluster: the agent's pass over each node, and the coordinator's decisions."""

import asyncio
import json
import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from agent.coordinator.analysis import DETECTION_SECONDS, NODE_POOLS, STATUS_MAP, FleetAnalysis, SampleTracker
from agent.coordinator.mirrors import LiveFleet
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers.config_maps import SAMPLES_REST_SECONDS
from agent.fleet.autoscaler import under_autoscaler
from agent.fleet.birth.pipeline import birth_of
from agent.fleet.birth.site import Site
from agent.fleet.birth.stages import Birth
from agent.fleet.learning import learn_model, readings_of
from agent.fleet.policy_status import Findings, PolicyStatus, next_status, take_census
from agent.fleet.samples import SampleLog, load, to_save
from agent.insight.savings.classes import node_classes, sizes_of
from agent.model import daemon_set
from agent.model.decision import Decision, Resize
from agent.model.node import INITIALIZED_LABEL, INSTANCE_TYPE_LABEL, POOL_LABELS, Host, Node, NodeClaim
from agent.model.pod import AUTHORED_ANNOTATION, SYSTEM_CRITICAL_PRIORITY, Container, Pod, Workload
from agent.model.policy import Autoscaler, FleetStatus, Policy
from agent.model.quantity import CPU, MEMORY, MI, Amounts
from agent.model.reason import Reason, Trait, reasons
from agent.model.report import NodeReport, ReportSpec, ReportStatus, Sampled
from agent.model.sample import KernelLimits, Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size, Sizes
from agent.model.wire import to_wire
from agent.sizing.decide.autoscaler import NEWCOMER_SECONDS
from agent.sizing.intake import take_in
from agent.sizing.node_pass import DaemonView, NodeView, node_pass
from agent.sizing.outcomes import resize_accepted
from agent.sizing.state.record import DaemonRecord
from benchmarks.autoscalers_fleet import (
    AGENT,
    DAEMONS,
    HOUR,
    MI_PER_MILLICORE,
    START,
    TICK,
    TYPES,
    Daemon,
    DaemonSet,
    Load,
    Machine,
    size_of,
)
from benchmarks.autoscalers_world import UPGRADE_AT, Resizer, World

MAIN = "main"
SETTINGS = Settings()
AGENT_START_SECONDS = 30
LEARNING_SECONDS = 900
"""Every agent makes a pass this often, too."""
REPLICA_SECONDS = HOUR
"""The replica that has watched is lost this often, and its successor knows only what was saved."""
LIMIT_PER_REQUEST = 2
APPLICATION_USE = 0.6
"""The share of their memory requests that applications use."""
DAEMON_PRIORITY = 1000
NAMESPACE = "daemons"


def amounts_of(load: Load) -> Amounts:
    return {CPU: load.millicores, MEMORY: load.mebibytes * MI}


def load_of(amounts: Amounts) -> Load:
    return Load(amounts[CPU], -(-amounts[MEMORY] // MI))


def workload_of(owner: DaemonSet) -> Workload:
    return Workload(NAMESPACE, owner.name)


def template_pod(owner: DaemonSet) -> Pod:
    daemon = owner.daemon
    limits = {} if daemon.runs_away else {MEMORY: max(LIMIT_PER_REQUEST * daemon.template[1], owner.template[1]) * MI}
    authored = json.dumps(to_wire({MAIN: amounts_of(daemon.template)}))
    return Pod(
        namespace=NAMESPACE,
        name="",
        uid="",
        workload=workload_of(owner),
        annotations={AUTHORED_ANNOTATION: authored} if owner.template != daemon.template else {},
        containers=(Container(MAIN, Size(amounts_of(owner.template), limits)),),
        priority=SYSTEM_CRITICAL_PRIORITY if daemon.critical else DAEMON_PRIORITY,
    )


def running(pod: Pod, sizes: Sizes) -> Pod:
    """The kubelet applies every size at once."""
    size = sizes[MAIN]
    state = {"id": pod.uid, "running": True, "ready": True, "started_at": pod.created_at}
    return replace(pod, containers=(Container(MAIN, size, allocated=size.requests, applied=size, **state),))


def application(uid: str, millicores: int) -> Pod:
    requests = {CPU: millicores, MEMORY: int(millicores * MI_PER_MILLICORE * MI)}
    return Pod(namespace="apps", name=uid, uid=uid, containers=(Container(MAIN, Size(requests)),))


@dataclass
class Tracked:
    """One daemon, as its node's agent keeps it."""

    pod: Pod
    record: DaemonRecord = field(default_factory=DaemonRecord)
    stepped_at: float = 0
    due_at: float = 0
    waits_for_pods: bool = False
    seen: object = None

    def mark(self, report: NodeReport) -> Sampled | None:
        return next((mark for mark in report.status.sampled if mark.pod_uid == self.pod.uid), None)

    def view_of(self, node: Node, report: NodeReport) -> object:
        """Returns what calls for another step if it changes."""
        mark = self.mark(report)
        return self.pod.uid, (mark.planned if mark else None) if report.answered else {}, self.waits_for_pods and node


class Agent:
    """A daemon takes a step only when something has changed or a wait is over, which keeps the simulation quick."""

    def __init__(self, machine: Machine) -> None:
        self.daemons: dict[Daemon, Tracked] = {}
        self._machine, self._started_at = machine, machine.registered_at + AGENT_START_SECONDS
        self._seen: object = None

    @property
    def pods(self) -> list[Pod]:
        apps = (application(str(id(app)), app.size) for app in self._machine.apps)
        return [*(each.pod for each in self.daemons.values()), *apps]

    def due(self, node: Node, report: NodeReport, now: float) -> set[Daemon]:
        machine = self._machine
        if now < self._started_at:
            return set()
        seen = node, report.status, report.answered, machine.arrival_at, len(machine.apps), machine.is_running_away(now)
        due = {daemon for daemon, each in self.daemons.items() if now >= each.due_at or now % LEARNING_SECONDS == 0}
        for daemon, each in self.daemons.items() if seen != self._seen else ():
            if each.view_of(node, report) != each.seen or any(machine.lacks(daemon, now)):
                due.add(daemon)
        self._seen = seen
        return due - {AGENT}

    def make_pass(
        self, due: set[Daemon], node: Node, report: NodeReport, policies: list[Policy], now: float
    ) -> ReportSpec:
        machine = self._machine
        used = sum(machine.use(daemon, now).mebibytes for daemon in self.daemons)
        used += round(APPLICATION_USE * MI_PER_MILLICORE * size_of(machine.apps))
        host = Host(pods_memory_bytes=used * MI, memory_available_bytes=node.allocatable[MEMORY] - used * MI)
        stirred_at = max(self._started_at, machine.arrival_at, machine.opens_at if machine.opens_at <= now else 0)
        view = NodeView(
            now=now, node=node, pods=self.pods, policies=policies, host=host, quiet_seconds=now - stirred_at
        )
        result = node_pass(view, [self._view_of(daemon, view, report, daemon in due) for daemon in self.daemons])
        for (daemon, each), turn in zip(self.daemons.items(), result.turns, strict=True):
            if turn.error:
                raise turn.error
            each.record = turn.record
            if turn.decision:
                self._follow(daemon, turn.decision, stirred_at, now)
                each.seen = each.view_of(node, report)
        return result.report

    def _view_of(self, daemon: Daemon, view: NodeView, report: NodeReport, is_due: bool) -> DaemonView:
        each, owner, now = self.daemons[daemon], self._machine.pods[daemon].owner, view.now
        pod, record = each.pod, each.record
        if is_due:
            record.follow(pod, now)
            record.template = record.template or template_pod(owner).spec_sizes
            use, seconds = self._machine.use(daemon, now), max(now - max(each.stepped_at, self._started_at), 1)
            memory = Memory(usage=use.mebibytes * MI, anonymous=use.mebibytes * MI)
            sample = Sample(time=now, seconds=seconds, cpu_millicores=use.millicores, memory=memory)
            take_in(record, pod, pod.containers[0], sample, view.host, SETTINGS)
            record.note_load(len(view.pods), seconds, SETTINGS)
        limits, mark = pod.containers[0].spec.limits, each.mark(report)
        return DaemonView(
            workload=workload_of(owner),
            record=record,
            pod=pod,
            kernel=KernelLimits(limits, {MAIN: limits}),
            sampled=mark is not None or not report.answered,
            planned=mark.planned if mark and now < mark.until else {},
            busy=not is_due,
        )

    def resize(self, daemon: Daemon, sizes: Sizes) -> None:
        each, pod = self.daemons[daemon], self._machine.pods[daemon]
        each.pod, pod.requests = running(each.pod, sizes), load_of(sizes[MAIN].requests)
        self._machine.run(pod)

    def _follow(self, daemon: Daemon, decision: Decision, stirred_at: float, now: float) -> None:
        each, waits = self.daemons[daemon], []
        each.waits_for_pods = decision.reason in (*reasons(Trait.LANDING), Reason.NODE_EMPTY)
        if isinstance(decision, Resize):
            each.record = resize_accepted(each.record, each.pod, decision, decision.sizes, now, lambda *_: 0)
            self.resize(daemon, decision.sizes)
            waits = [now + TICK]
        elif each.waits_for_pods:
            calm = (stirred_at + wait for wait in (SETTINGS.quiet_period, SETTINGS.cooldown))
            waits = [*calm, each.pod.created_at + NEWCOMER_SECONDS]
        elif decision.reason == Reason.COOLDOWN and each.record.resize:
            waits = [each.record.resize.time + SETTINGS.cooldown]
        each.stepped_at, each.due_at = now, min((at for at in waits if at > now), default=math.inf)


class Traces:
    """Stands for the API server when the coordinator looks for an autoscaler."""

    def __init__(self, autoscaler: Autoscaler, restarting: bool) -> None:
        self._path = NODE_POOLS[0] if autoscaler == Autoscaler.KARPENTER else None if restarting else STATUS_MAP

    async def get(self, path: str, **params: object) -> bytes:
        return b'{"items": [{}]}' if path == self._path else b""


class Daemonfit(Resizer):
    daemons = (*DAEMONS, AGENT)

    def __init__(self, autoscaler: Autoscaler, learned: bool = False) -> None:
        self._autoscaler, self._learned = autoscaler, learned
        self.fleet = LiveFleet(agents=Workload(NAMESPACE, AGENT.name))
        self._statuses: dict[str, PolicyStatus] = {}
        self.agents: dict[Machine, Agent] = {}
        self._saved_at = 0.0
        self._telemetry = Telemetry(lambda line: None)
        self._start_replica(START)

    def _start_replica(self, now: float) -> None:
        self._sampling = SampleTracker(now)
        self._analysis = FleetAnalysis(self.fleet, self._sampling, self._telemetry, lambda: True)
        self.fleet.adopt(SampleLog())

    def bought(self, machine: Machine) -> None:
        if self._autoscaler == Autoscaler.KARPENTER:
            apps, planned = application("", size_of(machine.bought_for)).requests(), amounts_of(machine.planned)
            self.fleet.claims[machine.name] = NodeClaim(
                created_at=machine.bought_at,
                requests={resource: apps[resource] + planned[resource] for resource in planned},
                allocatable=amounts_of(machine.kind.allocatable),
                provider_id=machine.name,
            )

    def birth(self, machine: Machine, owner: DaemonSet, world: World) -> Load:
        fleet, now = self.fleet, world.now
        agent, node = self.agents.setdefault(machine, Agent(machine)), self._note_node(machine, now)
        uid = f"{owner.name}-{machine.name}-{now}"
        earlier = agent.daemons.get(owner.daemon)
        revision = f"{earlier.pod.revision}+" if earlier else "1"
        pod = replace(template_pod(owner), name=uid, uid=uid, node=node.name, revision=revision, created_at=now)
        sizes = pod.spec_sizes
        if world.has_coordinator:
            others = [each for each in agent.pods if each.workload != pod.workload]
            born = birth_of(pod, fleet, now, Site.listed(node, others))
            sizes = born.sizes if isinstance(born, Birth) else sizes
            self._sampling.note_birth(pod.with_specs(sizes))
        elif earlier:
            # The admission net gives it the room that its predecessor had.
            held = earlier.pod.requests()
            sizes = {MAIN: Size({r: min(amount, held[r]) for r, amount in pod.requests().items()}, sizes[MAIN].limits)}
        agent.daemons.setdefault(owner.daemon, Tracked(pod)).pod = running(pod, sizes)
        return load_of(sizes[MAIN].requests)

    def step(self, world: World) -> None:
        fleet, now = self.fleet, world.now
        for owner in world.daemon_sets:
            if str(workload_of(owner)) not in fleet.daemon_sets:
                self._install(owner)
        for machine in self.agents.keys() - set(world.machines):
            del self.agents[machine], fleet.nodes[machine.name]
            fleet.claims.pop(machine.name, None)
            fleet.index(fleet.reports.pop(machine.name, None), None)
        rolling = {workload_of(owner) for _, owner in world.outdated}
        for key, each in fleet.daemon_sets.items():
            if each.rolling_out != (each.workload in rolling):
                fleet.daemon_sets[key] = replace(each, rolling_out=not each.rolling_out)

        # A few minutes past the hour, some of the losses come during a rollout.
        if not world.has_coordinator or (now - START) % REPLICA_SECONDS == 120:
            self._start_replica(now)
        if world.has_coordinator and now % DETECTION_SECONDS == 0:
            asyncio.run(self._analysis.detect(Traces(self._autoscaler, world.autoscaler_is_restarting), now))
            changed = any(each.fleet.autoscaler != self._analysis.autoscaler for each in fleet.policies.values())
            if changed or now % LEARNING_SECONDS == 0:
                self._publish(now)
        for machine, agent in self.agents.items():
            node, old = self._note_node(machine, now), fleet.reports.get(machine.name, NodeReport(name=machine.name))
            if due := agent.due(node, old, now):
                policies = [fleet.policies[each.name] for each in machine.daemon_sets if each.daemon != AGENT]
                self._write(replace(old, spec=agent.make_pass(due, node, old, policies, now)))
        if world.has_coordinator:
            self._survey(now)

    def _install(self, owner: DaemonSet) -> None:
        workload = workload_of(owner)
        placement = daemon_set.Placement(node_selector={owner.name: ""})
        self.fleet.daemon_sets[str(workload)] = daemon_set.DaemonSet(
            workload=workload, pod=template_pod(owner), placement=placement
        )
        if owner.daemon == AGENT:
            return
        self.fleet.policies[owner.name] = Policy(
            namespace=workload.namespace,
            name=owner.name,
            target=workload,
            has_status=True,
            learned_reference=self._learned,
            fleet=FleetStatus(autoscaler=self._autoscaler, net=True),
        )

    def _note_node(self, machine: Machine, now: float) -> Node:
        known, is_open = self.fleet.nodes.get(machine.name), now >= machine.opens_at
        if known and is_open != bool(known.taints):
            return known
        labels = {INSTANCE_TYPE_LABEL: machine.kind.name} | {each.name: "" for each in machine.daemon_sets}
        if self._autoscaler == Autoscaler.KARPENTER:
            labels["karpenter.sh/nodepool"] = machine.kind.pool
            labels |= {INITIALIZED_LABEL: "true"} if is_open else {}
            self.fleet.claims[machine.name] = replace(self.fleet.claims[machine.name], node=machine.name)
        else:
            labels[POOL_LABELS[0]] = machine.kind.name
        node = self.fleet.nodes[machine.name] = Node(
            name=machine.name,
            allocatable=amounts_of(machine.kind.allocatable),
            created_at=machine.registered_at,
            labels=labels,
            taints=frozenset(() if is_open else {"example.com/starting"}),
            provider_id=machine.name,
        )
        return node

    def _write(self, report: NodeReport) -> None:
        self.fleet.index(self.fleet.reports.get(report.name), report)
        self.fleet.reports[report.name] = report

    def _survey(self, now: float) -> None:
        fleet, sampling = self.fleet, self._sampling
        sampling.adopt(sampling.prepare(fleet, under_autoscaler(fleet.policies.values()), now)(), fleet)
        for name, report in fleet.reports.items():
            if (marks := (sampling.held or {}).get(name, ())) != report.status.sampled or not report.answered:
                fleet.reports[name] = replace(report, answered=True, status=ReportStatus(sampled=marks))
        saved = fleet.saved_samples.get("", SampleLog())
        if now - self._saved_at >= SAMPLES_REST_SECONDS and (stored := to_save(fleet.samples, saved, now)):
            fleet.saved_samples[""], self._saved_at = load(stored), now

    def _publish(self, now: float) -> None:
        fleet = self.fleet
        for name, policy in fleet.policies.items():
            assert policy.target
            model = learn_model(policy, readings_of(policy, fleet.members(fleet.entries_of(policy.target))), [MAIN])
            findings = Findings(
                census=take_census(fleet, policy.target, now), model=model, autoscaler=self._analysis.autoscaler
            )
            if due := next_status(policy, self._statuses.get(name, PolicyStatus()), fleet, findings, HOUR, now):
                self._statuses[name], fleet.policies[name] = due[0], replace(policy, fleet=due[1])


class Split(Daemonfit):
    """Just before every node is replaced, each DaemonSet is split into the classes that `daemonfit split` finds."""

    def __init__(self) -> None:
        super().__init__(Autoscaler.KARPENTER)

    def step(self, world: World) -> None:
        if world.now == UPGRADE_AT:
            world.daemon_sets = [copy for owner in world.daemon_sets for copy in self._copies(owner)]
        super().step(world)

    def _copies(self, owner: DaemonSet) -> list[DaemonSet]:
        fleet, pod, copies = self.fleet, template_pod(owner), []
        members = fleet.members(fleet.entries_of(workload_of(owner)))
        for index, each in enumerate(node_classes(members, pod, fleet.policies.get(owner.name))):
            types = tuple(kind for kind in TYPES if kind.name in each.values)
            copies.append(
                DaemonSet(f"{owner.name}-{index}", owner.daemon, load_of(pod.requests(sizes_of(each, pod))), types)
            )
        rest = tuple(kind for kind in TYPES if all(kind not in copy.types for copy in copies))
        return [*copies, owner._replace(name=f"{owner.name}-other", types=rest)] if copies else [owner]
