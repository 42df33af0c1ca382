"""The agent's own pass, with default settings, on a model node with a model API server and coordinator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from agent.daemon.actuator import resize_failure
from agent.fleet.state import Fleet
from agent.kube.errors import ApiError, Cause
from agent.model.control import Control, Orders, Pause
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Evict, Hold, Resize
from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.policy import UpdateMode
from agent.model.quantity import CPU, MEMORY, excess, fits, total
from agent.model.reason import Reason
from agent.model.report import Awaited, Grant, NodeReport, ReportSpec, ReportStatus
from agent.model.sample import PodReading, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.model.wire import to_wire
from agent.sizing import node_pass, outcomes
from agent.sizing.decide.explain import notes
from agent.sizing.forgetting import forget
from agent.sizing.intake import note_kill, take_in
from agent.sizing.room import Vacancies, free_room
from agent.sizing.state.record import StoredRecord, load, store
from agent.sizing.state.succession import Pairing, pair_up
from agent.sizing.step import Freshness
from agent.sizing.usage.history import note_climb
from agent.sizing.usage.memory import Climb, unreclaimable_bytes
from tests.fleet.births import born_on
from tests.sizing import builders, model_api
from tests.sizing.model_node import Daemon, ModelNode, Use

SETTINGS = Settings()
WATCHDOG_SECONDS = 0.2
MOST_PASSES = 12
_DEFAULT_POLICY = builders.policy()
_OFF = builders.policy(mode=UpdateMode.OFF)
_LOOKUPS_DOWN = Freshness(namespace_age=math.inf, problem="503 Service Unavailable")


@dataclass(kw_only=True)
class World(ModelNode):
    """Fails on a patch that the API server would refuse, an invalid birth, or an agent that never comes to rest."""

    coordinator_up: bool = True
    net: bool = True
    """The coordinator tells the agents that the admission net covers every DaemonSet."""
    control: Control = Control.RUNNING
    orders: Orders = field(default_factory=Orders)
    quiet: bool = True
    applications_use: float | None = None
    """The share of their memory requests that the applications use, if the pods' cgroup can be read."""
    placed: list = field(default_factory=list)
    spend_requested: bool = False
    max_share: float | None = None
    api_error: ApiError | None = None
    """The answer to every patch."""
    answers_lost: bool = False
    """Patches and evictions take effect, but the agent hears of that only from the watch."""
    slow: bool = False
    """Passes run while requests are on their way, and while an evicted pod stops."""
    rewrite: Callable = field(default=lambda pod, sizes: sizes)
    """What another webhook makes of a patch."""
    lookups_down: bool = False
    """Templates, LimitRanges and VPAs cannot be fetched."""
    check: Callable = field(default=lambda view, daemons, result: None)
    report: ReportSpec = field(default_factory=ReportSpec)
    deleted: set = field(default_factory=set)
    """The DaemonSets that are gone."""
    awaited: Awaited | None = None
    podless: list[Pairing] = field(default_factory=list)
    vacancies: Vacancies = field(default_factory=Vacancies)

    def add(self, pod, use=None, policy=_DEFAULT_POLICY, **fields):
        uses = {c.name: use or Use() for c in pod.sized_containers}
        self.daemons.append(daemon := Daemon(pod, pod, policy, uses, builders.pod_cgroup_limits(pod), **fields))
        daemon.record.follow(pod, self.now)
        return daemon

    def fill(self, leaving):
        """An application takes the free room of the resources in `leaving`, but for that much."""
        free = free_room(self.node, self.pods)
        taken = Size({r: max(free[r] - left, 0) for r, left in leaving.items()})
        container = replace(builders.container(), spec=taken, applied=taken, allocated=taken.requests)
        self.applications.append(builders.pod(container, name=f"app-{len(self.applications)}", workload=None))

    def run(self, seconds, every=SETTINGS.sample_interval):
        """Long quiet stretches can be sampled less often than the agent does."""
        for _ in range(round(seconds / every)):
            self._advance(every)
            for daemon in self.daemons:
                self._sample(daemon, every)
                self._watch(daemon)
            self._settle()

    def climb(self, daemon, to, per_second, name="main"):
        """The container's memory rises steadily, while the watchdog looks on at its own pace."""
        use = daemon.uses[name]
        while (used := use.reading.usage) < to:
            use.memory = min(used + round(per_second * WATCHDOG_SECONDS), to)
            kills = daemon.kills
            self._advance(WATCHDOG_SECONDS)
            if self._watch(daemon) or daemon.kills > kills:
                self._settle()

    def restart_agent(self, killed=False):
        """A killed agent has only what it wrote ahead of its last request."""
        for daemon in self.daemons:
            saved = daemon.checkpoint if killed else _saved(daemon.record)
            daemon.record = load(msgspec.json.decode(saved, type=StoredRecord))
            daemon.climbs, daemon.last_policy = {}, None

    def recreate(self, daemon, revision=None, robbed=False):
        """The DaemonSet controller makes a new pod, and the webhook sizes it. An application may come first."""
        daemon.template = replace(daemon.template, revision=revision or daemon.template.revision)
        entry = next((each for each in self.report.daemons if each.workload == daemon.pod.workload), None)
        if robbed:
            self.fill({resource: -(held // 2) for resource, held in daemon.pod.reserved().items()})
        room = total([free_room(self.node, self.pods), daemon.pod.reserved()])
        self._bear(daemon, surges=False)
        # A LimitRange, an eviction for displacement and a surge's other pod can each keep a pod from fitting.
        alone = sum(each.pod.workload == daemon.pod.workload for each in self.daemons) == 1
        if self.coordinator_up and entry and entry.once_sized and alone and not daemon.rules:
            displaces = daemon.policy and daemon.policy.allow_displacement
            assert displaces or fits(daemon.pod.requests(), excess(room, {})), "a place: the next pod does not fit"
        if not fits(total(pod.reserved() for pod in self.pods), self.node.allocatable):
            self.applications = []
        self._pair_up()

    def surge(self, old, starts=False):
        """A rollout puts a new pod beside the old one. Unless it `starts`, its image cannot be pulled."""
        template, uses = replace(old.template, revision=f"{old.template.revision}+"), {n: Use() for n in old.uses}
        new = Daemon(template, template, old.policy, uses, {}, old.rules, record=old.record, births=old.births + 100)
        self._bear(new, surges=True)
        if not starts:
            new.pod, new.pulling = replace(new.pod, ready=False, phase="Pending"), True
            for container in new.pod.containers:
                new.set_container(container.name, id=None, running=False, started_at=None)
        if fits(new.pod.requests(), free_room(self.node, self.pods)):
            self._pair_up(new)
            return new
        return None

    def delete(self, daemon):
        """Its pod goes, and nothing replaces it."""
        self.daemons.remove(daemon)
        self.podless.append(Pairing(daemon.pod.workload, daemon.record, None, daemon.outgoing))

    def _bear(self, daemon, surges):
        daemon.births += 1
        template, sizes = daemon.template, daemon.template.spec_sizes
        if self.coordinator_up:
            status = ReportStatus(grants=(daemon.answer,) if daemon.answer else ())
            report = NodeReport(name=self.node.name, spec=self.report, status=status)
            daemon_set = DaemonSet(workload=template.workload, pod=template, surges=surges)
            orders = self._orders_in_force()
            cluster = Fleet(daemon_sets={str(template.workload): daemon_set}, control={"": orders})
            policy = self._published(daemon.policy or _OFF, template.workload)
            sizes = born_on(self.node, template, policy, report, self.now, daemon.rules, cluster, self.pods)
            if sizes != template.spec_sizes:
                assert not (why := model_api.invalid(template, sizes, daemon.rules)), f"born invalid: {why}"
        uid, before = f"{template.name}-{daemon.births}", msgspec.json.encode(to_wire(template.spec_sizes)).decode()
        annotations = {TEMPLATE_ANNOTATION: before} if sizes != template.spec_sizes else {}
        daemon.pod = replace(template, uid=uid, created_at=self.now, annotations=annotations)
        for name, size in sizes.items():
            daemon.set_container(name, spec=size, applied=size, allocated=size.requests, id=f"{uid}-{name}-0")
            daemon.set_container(name, started_at=self.now)
        daemon.pod_cgroup, daemon.answer, daemon.pulling = builders.pod_cgroup_limits(daemon.pod), None, False

    def _published(self, policy, workload):
        return replace(policy, target=workload, fleet=replace(policy.fleet, net=self.net))

    def _orders_in_force(self):
        """`control` stands for the ConfigMap's bare `state`."""
        orders = self.orders.in_force(self.now)
        if self.control == Control.RUNNING or orders.fleet_pause:
            return orders
        return replace(orders, pauses=(Pause(state=self.control), *orders.pauses))

    def _pair_up(self, *newcomers):
        by_uid = {daemon.pod.uid: daemon for daemon in (*self.daemons, *newcomers)}
        known = [Pairing(d.known_as or d.pod.workload, d.record, d.pod, d.outgoing) for d in self.daemons]
        pairings = pair_up([*known, *self.podless], [d.pod for d in by_uid.values()], self.now)
        self.daemons, self.podless = [], [each for each in pairings if each.pod is None]
        for workload, record, pod, outgoing in (each for each in pairings if each.pod):
            by_uid[pod.uid].record, by_uid[pod.uid].outgoing = record, outgoing
            by_uid[pod.uid].known_as = workload
            self.daemons.append(by_uid[pod.uid])

    def _advance(self, seconds):
        self.now += seconds
        for daemon in self.daemons:
            self.sync(daemon)
            self.run_containers(daemon, seconds)
        self._pair_up()
        for daemon in self.daemons:
            forgets = [each for each in self.orders.forgets if each.covers(daemon.pod.workload, self.node.name)]
            forget(daemon.record, daemon.pod, forgets, self.now, SETTINGS)
            for container in daemon.pod.sized_containers:
                kill, history = container.oom_kill, daemon.record.containers[container.name]
                if kill and kill.container_id not in history.counted_kills:
                    note_kill(daemon.record, daemon.pod, container, kill, PodReading(daemon.pod_cgroup), self.now)

    def _sample(self, daemon, seconds):
        daemon.record.note_load(len(self.pods), seconds, SETTINGS)
        for container in daemon.measurable:
            history, use = daemon.record.containers[container.name], daemon.uses[container.name]
            history.follow(container.id)
            wanted = 1000 if daemon.is_working(container) else use.cpu
            cpu = min(wanted, container.in_force.limits.get(CPU) or wanted)
            sample = Sample(
                time=self.now,
                seconds=seconds,
                cpu_millicores=cpu,
                memory=use.reading,
                throttled_share=1.0 if cpu < wanted else use.throttled_share,
                refaulted_bytes=round(use.refaults_per_second * seconds),
                memory_stall_share=use.stall_share,
            )
            take_in(daemon.record, daemon.pod, container, sample, self.host, SETTINGS)

    def _watch(self, daemon):
        """True on an alarm."""
        alarmed = False
        for container in daemon.measurable if daemon.policy else ():
            climb, since = daemon.climbs.setdefault(container.id, (Climb(), self.now))
            used, limit = (
                unreclaimable_bytes(daemon.uses[container.name].reading),
                container.in_force.limits.get(MEMORY),
            )
            history = daemon.record.containers[container.name]
            history.note_peak(used)
            if limit and (needed := climb.limit_needed(self.now, used, limit)):
                alarmed |= note_climb(history, needed, used, limit, self.now - since, self.now)
        return alarmed

    def _settle(self):
        assert any(not self._reconcile() for _ in range(MOST_PASSES)), "the agent patches in a loop"

    def _reconcile(self):
        """True if the agent did something. The kubelet hears of its patches only after a pass."""
        acted = self._pass()
        while self.slow and self._pass():
            acted = True
        while daemon := next((daemon for daemon in self.daemons if daemon.in_flight), None):
            command, daemon.in_flight = daemon.in_flight, None
            (self._patch if isinstance(command, Resize) else self._evict)(daemon, command)
        return acted

    def _pass(self):
        policies = {d.pod.workload: self._published(d.policy, d.pod.workload) for d in self.daemons if d.policy}
        view = node_pass.NodeView(
            now=self.now,
            node=self.node,
            pods=self.pods,
            policies=list(policies.values()),
            host=replace(self.host, pods_memory_bytes=self._pods_memory()),
            quiet_seconds=math.inf if self.quiet else 0,
            acknowledged=Control(self.report.control),
            orders=self._orders_in_force(),
            max_daemon_share=self.max_share,
            placed=self.placed,
            spend_requested_memory=self.spend_requested,
            vacancies=self.vacancies,
            awaited=self.awaited,
        )
        daemons, views = list(self.daemons), [self._view(daemon) for daemon in self.daemons]
        absent = [
            node_pass.DaemonView(
                workload=each.workload, record=each.record, pod=None, wanted=each.workload not in self.deleted
            )
            for each in self.podless
        ]
        result = node_pass.node_pass(view, [*views, *absent])
        self.podless = [
            e._replace(record=t.record) for e, t in zip(self.podless, result.turns[len(views) :], strict=True)
        ]
        result = replace(result, turns=result.turns[: len(views)])
        for turn in result.turns:
            if turn.error:
                raise turn.error
        self.check(view, views, result)
        self.report, self.vacancies, acted = result.report, result.vacancies, False
        for daemon, turn in zip(daemons, result.turns, strict=True):
            daemon.record = turn.record
            if turn.situation:
                daemon.plan, daemon.decision, daemon.last_policy = turn.plan, turn.decision, turn.situation.policy
                daemon.notes = notes(turn.situation, daemon.pod.spec_sizes)
        for daemon, turn in zip(daemons, result.turns, strict=True):
            for command in turn.commands:
                acted |= self._execute(daemon, command)
        return acted

    def _pods_memory(self):
        if self.applications_use is None:
            return None
        daemons = sum(d.uses[c.name].reading.working_set for d in self.daemons for c in d.measurable)
        return round(daemons + self.applications_use * sum(pod.requests()[MEMORY] for pod in self.applications))

    def _view(self, daemon):
        if not self.lookups_down:
            daemon.known_rules = daemon.rules
        patch = daemon.in_flight
        return node_pass.DaemonView(
            workload=daemon.pod.workload,
            record=daemon.record,
            pod=daemon.pod,
            outgoing=daemon.outgoing,
            kernel=daemon.kernel,
            answer=daemon.answer,
            sampled=daemon.sampled,
            declared=None if self.lookups_down else daemon.template.spec_sizes,
            rules=daemon.known_rules,
            freshness=_LOOKUPS_DOWN if self.lookups_down else Freshness(),
            busy=daemon.in_flight is not None,
            asking_for=daemon.pod.requests(patch.sizes) if isinstance(patch, Resize) else {},
            last_policy=daemon.last_policy,
        )

    def _execute(self, daemon, command):
        match command:
            case Hold():
                return self._answer(daemon, command.request)
            case Resize():
                daemon.record = outcomes.resize_sent(daemon.record, daemon.pod, command, self.now)
            case Evict():
                daemon.record = outcomes.eviction_sent(daemon.record)
            case _:
                return False
        daemon.acts.append((self.now, command))
        daemon.checkpoint, daemon.in_flight = _saved(daemon.record), command
        return True

    def _answer(self, daemon, request):
        grant, pod = daemon.answer, daemon.pod
        standing = request and grant and grant.sizes == request.sizes and self.now < grant.expires_at
        if request is None or standing or not self.coordinator_up:
            return False
        daemon.answer = grant_for(pod, request, self.now)
        return True

    def _evict(self, daemon, evict):
        if self.answers_lost:
            lost = outcomes.Failure(Reason.API_UNAVAILABLE, "timed out", refused=False)
            daemon.record = outcomes.eviction_failed(daemon.record, lost, self.now, _longest_delay)
        else:
            daemon.record = outcomes.eviction_accepted(daemon.record, self.now)
        if self.slow:
            daemon.pod = replace(daemon.pod, terminating=True)
            self._pass()
        self.recreate(daemon)

    def _patch(self, daemon, resize):
        pod, error, stored = (
            daemon.pod,
            self.api_error,
            self.rewrite(daemon.pod, resize.sizes),
        )
        if why := model_api.refusal(pod, resize.sizes, self.node.kubelet_version, daemon.rules):
            assert daemon.known_rules != daemon.rules, f"{why}: {resize}"
            error = ApiError(422, why)
        elif model_api.exceeds_the_node(pod, resize.sizes, self.node):
            error = ApiError(403, "node didn't have enough allocatable resources", (Cause("NodeCapacity"),))
        if error or self.answers_lost:
            failure = resize_failure(error or ApiError(0, "timed out"))
            record = outcomes.resize_failed(daemon.record, resize, failure, self.now, _longest_delay)
        else:
            record = outcomes.resize_accepted(daemon.record, pod, resize, stored, self.now, _longest_delay)
        daemon.record = record
        if not error:
            daemon.answer = None if resize.restarts else daemon.answer
            daemon.pod = builders.asking_for(daemon.pod, stored)
            self.sync(daemon)


def grant_for(pod, request, now):
    owner = {"namespace": pod.namespace, "daemon_set": pod.workload.name, "pod": pod.name, "pod_uid": pod.uid}
    return Grant(**owner, action=request.action, sizes=request.sizes, granted_at=now, expires_at=now + 60)


def _saved(record):
    return msgspec.json.encode(store(record))


def _longest_delay(failures, first, longest):
    return min(first * 2 ** (failures - 1), longest)
