"""One pass over the node's daemons. It waits for nothing: requests to the API go out as tasks."""

import logging
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from agent.daemon.actuator import Actuator, is_urgent
from agent.daemon.cluster.lookups import Lookups
from agent.daemon.cluster.view import ClusterView
from agent.daemon.daemon_state import Daemon
from agent.daemon.options import AgentOptions
from agent.daemon.publish.announcer import Announcer
from agent.daemon.sampling.roster import Roster
from agent.daemon.tasks import Tasks
from agent.model.control import Control
from agent.model.decision import Decision, Evict, Hold, Resize
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.policy import governing
from agent.model.quantity import Amounts, excess, total
from agent.model.reason import Reason
from agent.model.report import ReportSpec
from agent.sizing.constraints.room import Ledger, Room, displaceable_by, free_room
from agent.sizing.constraints.share import Share, base_of
from agent.sizing.decide import Plan, decide
from agent.sizing.entries import entry_for, keep_room, node_facts, share_out_rest
from agent.sizing.explain import notes
from agent.sizing.progress import Progress, progress_of
from agent.sizing.situation import Situation
from agent.sizing.state.record import Attempt

log = logging.getLogger(__name__)

BIRTH_GRACE = 120
"""How long a pod's room is kept for its replacement."""
FACTS_FRESH = 5
"""LimitRanges and VPAs are looked up again before a change if they are older than this."""
FACTS_RECHECKED = 600


@dataclass(frozen=True)
class _Pass:
    now: float
    node: Node
    pods: list[Pod]
    """Those that have not finished."""
    ledger: Ledger
    share: Share | None


class Reconciler:
    def __init__(
        self,
        options: AgentOptions,
        view: ClusterView,
        roster: Roster,
        lookups: Lookups,
        tasks: Tasks,
        actuator: Actuator,
        announcer: Announcer,
    ) -> None:
        self._options, self._view, self._roster, self._lookups = options, view, roster, lookups
        self._tasks, self._actuator, self._announcer = tasks, actuator, announcer
        self.free: Amounts = {}
        self._followed = Control.RUNNING

    def run(self, node: Node) -> ReportSpec:
        now, daemons = self._roster.now, self._roster.daemons
        pods = [pod for pod in self._view.pods.items.values() if not pod.finished]
        self.free = free_room(node, pods)
        on_their_way = total(map(_growth, daemons))
        ledger = Ledger({resource: amount - on_their_way[resource] for resource, amount in self.free.items()})
        this_pass = _Pass(now, node, pods, ledger, self._share(node, on_their_way))

        leaving = [daemon for daemon in daemons if _is_leaving(daemon, now)]
        staying = [daemon for daemon in daemons if daemon not in leaving and daemon.workload not in self._tasks]
        expected = [daemon for daemon in leaving if now - daemon.record.seen_at < BIRTH_GRACE]
        for daemon in expected:
            keep_room(daemon, ledger)
        for daemon in daemons:
            if daemon.pod and daemon.workload in self._tasks and daemon not in leaving:
                ledger.take(excess(excess(daemon.record.birth_requests, daemon.pod.reserved()), _growth(daemon)))
        for daemon in staying:
            try:
                if daemon.pod:
                    self._reconcile(daemon, daemon.pod, this_pass)
            except Exception:
                log.exception("cannot decide about %s", daemon.workload)
        for daemon in leaving:
            if daemon not in expected:
                keep_room(daemon, ledger)
        share_out_rest(staying, ledger)

        # A pause is acknowledged only once nothing that was decided before it is still under way.
        if all(d.control == self._view.control for d in daemons if d not in leaving and d.decision):
            self._followed = self._view.control
        entries = sorted((d.record.report for d in daemons if d.record.report), key=lambda entry: entry.workload)
        return ReportSpec(
            dry_run=self._options.dry_run,
            control=str(self._followed),
            node=node_facts(node, len(pods), ledger.free),
            daemons=tuple(entries),
        )

    def _share(self, node: Node, on_their_way: Amounts) -> Share | None:
        if (fraction := self._options.max_daemon_share) is None:
            return None
        present = [(daemon, daemon.pod) for daemon in self._roster.daemons if daemon.pod and not daemon.pod.finished]
        cap = {resource: int(amount * fraction) for resource, amount in node.allocatable.items()}
        return Share(cap, (_base(*each) for each in present), [on_their_way, *(pod.reserved() for _, pod in present)])

    def _reconcile(self, daemon: Daemon, pod: Pod, this_pass: _Pass) -> None:
        record, now = daemon.record, this_pass.now
        if sent := record.note_unanswered(pod):
            self._announcer.resized_after_all(daemon, pod, sent)
        situation = self._situation(daemon, pod, this_pass)
        if finished := record.note_progress(progress_of(pod, situation.kernel) == Progress.DONE, pod.spec_sizes, now):
            self._announcer.verified(daemon, pod, finished)
        record.note_health(pod, now)
        record.note_policy(situation.policy, situation.node, now)
        plan = decide(situation)
        decision = self._vet(daemon, pod, plan.decision)
        if decision is None:
            self._claim_room(daemon, pod, plan, plan.decision, this_pass)
            return
        daemon.plan, daemon.decision, record.obstacle = plan, decision, plan.obstacle
        daemon.control = situation.control
        daemon.notes = notes(situation, pod.spec_sizes if isinstance(decision, Hold) else decision.sizes)
        record.note_decision(decision, situation.control, now)

        entry = entry_for(daemon, situation, plan, decision, self._options.dry_run)
        record.birth_requests = pod.requests(entry.birth) if entry.birth else {}
        share = self._claim_room(daemon, pod, plan, decision, this_pass)
        if entry.request or isinstance(decision, Evict):
            share = excess(record.birth_requests, entry.held)  # A displacing replacement gets what others hold now.
        record.report = replace(entry, spare={r: amount for r, amount in share.items() if amount and entry.birth})
        self._act(daemon, pod, decision)

    def _claim_room(self, daemon: Daemon, pod: Pod, plan: Plan, decision: Decision, this_pass: _Pass) -> Amounts:
        """The running pod and its successor are never there together, so they claim the same room."""
        held = pod.reserved()
        views = [held, daemon.record.birth_requests, pod.requests(plan.birth) if plan.birth else {}]
        views += [pod.requests(decision.sizes)] if isinstance(decision, Resize) else []
        getting = {resource: max(view.get(resource, 0) for view in views) for resource in held}
        if this_pass.share:
            unmet = [cap for cap in plan.caps if (cap.reason, cap.kind) == (Reason.DAEMON_SHARE, "request")]
            wanted = total([pod.requests(plan.birth), *({c.resource: max(c.wanted - c.allowed, 0)} for c in unmet)])
            this_pass.share.spend(_base(daemon, pod), held, wanted, getting)
        return this_pass.ledger.take(excess(getting, held))

    def _situation(self, daemon: Daemon, pod: Pod, this_pass: _Pass) -> Situation:
        view, settings = self._view, self._options.settings
        facts, known = self._lookups.namespaces.get(pod.namespace), daemon.policy
        policy, rival = governing(daemon.workload, view.policies.items.values(), facts.vpas if facts else ())
        daemon.policy = policy
        if daemon.record.template is None:
            self._lookups.fetch_template(daemon.workload, pod, daemon.record)
        if policy and (known is None or known.generation != policy.generation or (rival and known != policy)):
            self._lookups.fetch_namespace(pod.namespace)
            if known:
                daemon.record.backoffs.pop(Attempt.RESIZE, None)
        displaceable = displaceable_by(pod, this_pass.pods) if policy and policy.allow_displacement else {}
        return Situation(
            now=this_pass.now,
            pod=pod,
            template=daemon.record.template or pod.spec_sizes,
            record=daemon.record,
            policy=policy,
            rival=rival,
            node=this_pass.node,
            host=self._roster.host,
            room=Room(dict(this_pass.ledger.free), displaceable, view.quiet_seconds >= settings.quiet_period),
            rules=facts.rules if facts else (),
            kernel=self._roster.kernel_limits(daemon, pod),
            answer=view.answer_for(pod),
            sampled=view.is_sampled(pod),
            running_pods=len(this_pass.pods),
            empty=all(other.workload or other.critical for other in this_pass.pods),
            allowance=this_pass.share.allowance(_base(daemon, pod), pod.reserved()) if this_pass.share else None,
            control=view.control,
            settings=settings,
        )

    def _vet(self, daemon: Daemon, pod: Pod, decision: Decision) -> Decision | None:
        """Holds back a decision that rests on facts which may be out of date. None waits for a lookup."""
        urgent = isinstance(decision, Resize) and is_urgent(decision)
        acts = not (isinstance(decision, Hold) or urgent or self._options.dry_run)
        if acts and (doubt := self._view.doubt):
            return Hold(Reason.API_UNAVAILABLE, doubt)
        outdated = False
        if daemon.policy or not isinstance(decision, Hold):
            facts = self._lookups.namespaces.get(pod.namespace)
            outdated = facts is None or (acts and facts.age > FACTS_FRESH)
            held_by_facts = decision.reason in (Reason.CONFLICT, Reason.LIMIT_RANGE)
            recheck = min(FACTS_RECHECKED, max(2 * self._options.settings.cooldown, FACTS_FRESH))
            if outdated or (facts and held_by_facts and facts.age > recheck):
                self._lookups.fetch_namespace(pod.namespace)
        if outdated or daemon.record.template is None:
            problem = self._lookups.problem(daemon.workload)
            return Hold(Reason.API_UNAVAILABLE, problem) if problem else None
        return decision

    def _act(self, daemon: Daemon, pod: Pod, decision: Decision) -> None:
        if isinstance(decision, Hold):
            self._announcer.holding(daemon, pod, decision, daemon.plan.recommended if daemon.plan else {})
        elif self._options.dry_run:
            self._announcer.pretending(daemon, pod, decision)
        elif isinstance(decision, Resize):
            daemon.asking_for = pod.requests(decision.sizes)
            self._tasks.start(daemon.workload, partial(self._actuator.resize, daemon, pod, decision))
        else:
            self._tasks.start(daemon.workload, partial(self._actuator.evict, daemon, pod, decision))


def _is_leaving(daemon: Daemon, now: float) -> bool:
    """A pod on its way out looks unhealthy, so what was reported for its successor stays as it is."""
    pod, record = daemon.pod, daemon.record
    evicted = record.evicting and record.disrupted_at is not None and abs(now - record.disrupted_at) < BIRTH_GRACE
    return pod is None or pod.terminating or pod.finished or evicted


def _growth(daemon: Daemon) -> Amounts:
    """What a patch that is on its way will take."""
    return excess(daemon.asking_for, daemon.pod.reserved()) if daemon.pod and daemon.asking_for else {}


def _base(daemon: Daemon, pod: Pod) -> Amounts:
    """What the daemon keeps, whoever else wants room."""
    if daemon.policy is None or daemon.record.template is None:
        return pod.reserved()
    return base_of(pod.reserved(), pod.requests(daemon.record.template))
