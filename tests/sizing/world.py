"""Drives `decide` as the agent does, with default settings, on a model node with a model coordinator."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from agent.daemon.actuator import BACKOFF_SECONDS, attempt_of
from agent.daemon.refusals import resize_refusal
from agent.fleet.birth.bounded import birth_sizes
from agent.kube.client import ApiError
from agent.model.control import Control
from agent.model.decision import Evict, Hold, Resize
from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.quantity import CPU, MEMORY, RESOURCES, excess, total
from agent.model.reason import Reason
from agent.model.report import Grant
from agent.model.sample import PodReading, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.sizing.constraints.room import Ledger, Room, displaceable_by, free_room
from agent.sizing.constraints.share import Share, base_of
from agent.sizing.decide import decide
from agent.sizing.explain import notes
from agent.sizing.progress import Progress, progress_of
from agent.sizing.situation import Situation
from agent.sizing.state.record import Attempt, Backoff, DaemonRecord, SentResize
from agent.sizing.usage.climb import Climb
from agent.sizing.usage.kills import killed_at_bytes
from agent.sizing.usage.memory import unreclaimable_bytes
from tests.sizing import builders, model_api
from tests.sizing.model_node import Daemon, ModelNode, Use

SETTINGS = Settings()
MOST_PASSES = 12
_DEFAULT_POLICY = builders.policy()


@dataclass(kw_only=True)
class World(ModelNode):
    """Fails on a patch that the API server would refuse, an invalid birth, or an agent that never comes to rest."""

    coordinator_up: bool = True
    control: Control = Control.RUNNING
    quiet: bool = True
    max_share: float | None = None
    api_error: ApiError | None = None
    """The answer to every patch."""
    answers_lost: bool = False
    """Patches take effect, but the agent hears of that only from the watch."""
    check: Callable = field(default=lambda situation, plan: None)

    def add(self, pod, use=None, policy=_DEFAULT_POLICY, **fields):
        uses = {c.name: use or Use() for c in pod.sized_containers}
        daemon = Daemon(pod, pod, policy, uses, builders.pod_cgroup_limits(pod), **fields)
        self.daemons = sorted([*self.daemons, daemon], key=lambda each: -each.pod.priority)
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
            self.now += every
            for daemon in self.daemons:
                self.sync(daemon)
                self.run_containers(daemon)
                self._sample(daemon, every)
            assert any(not self._reconcile() for _ in range(MOST_PASSES)), "the agent patches in a loop"

    def restart_agent(self, killed=False):
        """A killed agent has only what it wrote ahead of its last request."""
        for daemon in self.daemons:
            saved = daemon.checkpoint if killed else msgspec.json.encode(daemon.record)
            daemon.record = msgspec.json.decode(saved, type=DaemonRecord)

    def recreate(self, daemon, wanted=None, revision=None):
        """The DaemonSet controller makes a new pod, and the webhook sizes it."""
        daemon.births += 1
        template = daemon.template = replace(daemon.template, revision=revision or daemon.template.revision)
        sizes, wanted = template.spec_sizes, wanted or (daemon.plan and daemon.plan.birth)
        if wanted and daemon.policy and self.coordinator_up:
            displaced = displaceable_by(daemon.pod, self.pods) if daemon.policy.allow_displacement else {}
            room = total([daemon.pod.reserved(), daemon.spare, displaced])
            sizes = birth_sizes(template, wanted, sizes, daemon.policy, daemon.rules, room, Size())
            if sizes != template.spec_sizes:
                assert not (why := model_api.invalid(template, sizes, daemon.rules)), why
        uid, annotations = f"{template.name}-{daemon.births}", {TEMPLATE_ANNOTATION: "{}"}
        daemon.pod = replace(template, uid=uid, created_at=self.now, annotations=annotations)
        for name, size in sizes.items():
            daemon.set_container(name, spec=size, applied=size, allocated=size.requests, id=f"{uid}-{name}-0")
        daemon.pod_cgroup, daemon.answer, daemon.spare = builders.pod_cgroup_limits(daemon.pod), None, {}
        if min(free_room(self.node, self.pods).values()) < 0:
            self.applications = []
        daemon.record.follow(daemon.pod, self.now)

    def _sample(self, daemon, seconds):
        pod, record = daemon.pod, daemon.record
        record.follow(pod, self.now)
        record.template = daemon.template.spec_sizes
        for container in pod.sized_containers:
            history, use, size = record.containers[container.name], daemon.uses[container.name], container.in_force
            if container.running and daemon.readable:
                history.follow(container.id)
                cpu = min(use.cpu, size.limits.get(CPU) or use.cpu)
                sample = Sample(
                    time=self.now,
                    seconds=seconds,
                    cpu_millicores=cpu,
                    memory=use.reading,
                    throttled_share=1.0 if cpu < use.cpu else use.throttled_share,
                    refaulted_bytes=round(use.refaults_per_second * seconds),
                    memory_stall_share=use.stall_share,
                )
                history.observe(sample, size, self.host, SETTINGS, pod.ready)
                limit = size.limits.get(MEMORY)
                if limit and (needed := Climb().limit_needed(0, unreclaimable_bytes(use.reading), limit)):
                    history.record_climb(needed, self.now)
            if (kill := container.oom_kill) and kill.container_id not in history.counted_kills:
                amount = killed_at_bytes(pod, container, kill, record, PodReading(daemon.pod_cgroup))
                history.record_kill(kill.container_id, amount, kill.time)

    def _reconcile(self):
        """One pass. True if it did something. The kubelet hears of its patches only afterwards."""
        ledger, share, acted = Ledger(free_room(self.node, self.pods)), self._share(), False
        for daemon in self.daemons:
            pod, record = daemon.pod, daemon.record
            record.note_unanswered(pod)
            situation = self._situation(daemon, ledger, share)
            record.note_progress(progress_of(pod, situation.kernel) == Progress.DONE, pod.spec_sizes, self.now)
            record.note_health(pod, self.now)
            record.note_policy(daemon.policy, self.node, self.now)
            plan = daemon.plan = decide(situation)
            self.check(situation, plan)
            record.obstacle, daemon.notes = plan.obstacle, notes(situation, pod.spec_sizes)
            record.note_decision(plan.decision, situation.control, self.now)
            daemon.spare = self._claim(daemon, ledger, share)
        for daemon in self.daemons:
            acted |= self._act(daemon, daemon.decision)
        return acted

    def _share(self):
        if self.max_share is None:
            return None
        cap = {r: int(amount * self.max_share) for r, amount in self.node.allocatable.items()}
        return Share(cap, map(_base, self.daemons), (daemon.pod.reserved() for daemon in self.daemons))

    def _situation(self, daemon, ledger, share):
        pod = daemon.pod
        return Situation(
            now=self.now,
            pod=pod,
            template=daemon.template.spec_sizes,
            record=daemon.record,
            policy=daemon.policy,
            node=self.node,
            host=self.host,
            room=Room(dict(ledger.free), displaceable_by(pod, self.pods), self.quiet),
            rules=daemon.rules,
            kernel=daemon.kernel,
            answer=daemon.answer,
            sampled=daemon.sampled,
            running_pods=len(self.pods),
            allowance=share and share.allowance(_base(daemon), pod.reserved()),
            control=self.control,
        )

    def _claim(self, daemon, ledger, share):
        pod, plan, held = daemon.pod, daemon.plan, daemon.pod.reserved()
        views = [held, pod.requests(plan.birth) if plan.birth else {}]
        views += [pod.requests(plan.decision.sizes)] if isinstance(plan.decision, Resize) else []
        getting = {r: max(view.get(r, 0) for view in views) for r in RESOURCES}
        if share:
            unmet = [cap for cap in plan.caps if (cap.reason, cap.kind) == (Reason.DAEMON_SHARE, "request")]
            wanted = total([pod.requests(plan.birth), *({c.resource: max(c.wanted - c.allowed, 0)} for c in unmet)])
            share.spend(_base(daemon), held, wanted, getting)
        return ledger.take(excess(getting, held))

    def _act(self, daemon, decision):
        if isinstance(decision, Hold):
            return self._answer(daemon, decision.request)
        daemon.acts.append((self.now, decision))
        if isinstance(decision, Evict):
            daemon.record.evicting = True
            daemon.checkpoint = msgspec.json.encode(daemon.record)
            self.recreate(daemon, decision.sizes)
        else:
            self._patch(daemon, decision)
        return True

    def _answer(self, daemon, request):
        grant, pod = daemon.answer, daemon.pod
        standing = request and grant and grant.sizes == request.sizes and self.now < grant.expires_at
        if request is None or standing or not self.coordinator_up:
            return False
        daemon.answer = grant_for(pod, request, self.now)
        return True

    def _patch(self, daemon, resize):
        pod, record, attempt = daemon.pod, daemon.record, attempt_of(resize)
        why = model_api.refusal(pod, resize.sizes, self.node.kubelet_version, daemon.rules)
        assert not why, f"{why}: {resize}"
        if self.api_error:
            self._back_off(record, attempt, *resize_refusal(self.api_error))
            return
        record.unanswered = SentResize.of(resize, pod, self.now)
        daemon.checkpoint = msgspec.json.encode(record)
        if self.answers_lost:
            self._back_off(record, attempt, *resize_refusal(ApiError(0, "timed out")))
        else:
            if attempt != Attempt.RESIZE:
                record.backoffs.pop(attempt, None)
            record.note_resize(pod, record.unanswered)
        if resize.takes_back and not self.answers_lost:
            self._back_off(record, Attempt.RESIZE, resize.reason, resize.message)
        daemon.answer = None if resize.restarts else daemon.answer
        daemon.pod = builders.asking_for(pod, resize.sizes)
        self.sync(daemon)

    def _back_off(self, record, attempt, reason, message):
        failures = record.backoffs[attempt].failures + 1 if attempt in record.backoffs else 1
        first, longest = BACKOFF_SECONDS[attempt]
        until = self.now + min(first * 2 ** (failures - 1), longest)
        record.backoffs[attempt] = Backoff(reason, message, until, failures)


def grant_for(pod, request, now):
    owner = {"namespace": pod.namespace, "daemon_set": pod.workload.name, "pod": pod.name, "pod_uid": pod.uid}
    return Grant(**owner, action=request.action, sizes=request.sizes, granted_at=now, expires_at=now + 60)


def _base(daemon):
    held = daemon.pod.reserved()
    return base_of(held, daemon.template.requests()) if daemon.policy else held
