"""One pass over a node's daemons, which all draw on one `NodeRoom`, so that its room is counted once."""

import math
from collections.abc import Collection, Sequence
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from agent.model.control import Control, Orders
from agent.model.decision import Decision, Evict, Resize
from agent.model.namespace import LimitRule
from agent.model.node import Host, Node
from agent.model.pod import Pod, Workload
from agent.model.policy import Policy, Vpa, governing
from agent.model.quantity import MEMORY, WEEK, Amounts, excess, larger, total
from agent.model.reason import Reason
from agent.model.report import Awaited, Grant, Refusal, ReportSpec
from agent.model.sample import KernelLimits
from agent.model.settings import Settings
from agent.model.size import Sizes, increases
from agent.sizing.decide.resizer import Plan
from agent.sizing.entries import (
    as_reported,
    entry_of,
    node_facts,
    with_room_for_a_start,
    with_room_for_a_surge,
    with_room_kept,
)
from agent.sizing.forgetting import awaits_a_reading, without_lessons
from agent.sizing.room import (
    NodeRoom,
    Vacancies,
    applications_use_memory,
)
from agent.sizing.situation import Situation, crowded
from agent.sizing.state.pod_state import Evicting, InFlight
from agent.sizing.state.record import Attempt, DaemonRecord
from agent.sizing.state.succession import BIRTH_GRACE, ENTRY_KEPT
from agent.sizing.state.template import template_of
from agent.sizing.step import Command, Freshness, LookUp, step


class NodeView(Struct, frozen=True, kw_only=True):
    now: float
    node: Node
    pods: Collection[Pod]
    """All that are bound to the node."""
    policies: Collection[Policy] = ()
    host: Host = Host()
    quiet_seconds: float = math.inf
    """Since a pod last arrived, or a taint was lifted."""
    acknowledged: Control = Control.RUNNING
    """The last report named this state of the fleet."""
    orders: Orders = Orders()
    """Only those that are in force belong here."""
    acknowledged_orders: tuple[str, ...] = ()
    settings: Settings = Settings()
    dry_run: bool = False
    max_daemon_share: float | None = None
    spend_requested_memory: bool = False
    vacancies: Vacancies = Vacancies()
    """As the previous pass left them."""
    placed: Collection[Pod] = ()
    """The scheduler has chosen this node for them, and has yet to bind them."""
    awaited: Awaited | None = None


class DaemonView(Struct, frozen=True, kw_only=True):
    workload: Workload
    record: DaemonRecord
    pod: Pod | None
    outgoing: bool = False
    kernel: KernelLimits | None = None
    answer: Grant | Refusal | None = None
    sampled: bool = False
    planned: dict[str, Amounts] = {}
    declared: Sizes | None = None
    """The sizes in the pod's ControllerRevision, once that has been looked up."""
    rules: tuple[LimitRule, ...] = ()
    vpas: tuple[Vpa, ...] = ()
    freshness: Freshness = Freshness()
    busy: bool = False
    """A request for it is on its way, and the next step waits for the answer."""
    asking_for: Amounts = {}
    """The pod's requests, if that is a patch."""
    last_policy: Policy | None = None
    last_orders: Orders | None = None
    """Its standing decision, if it has one, was made under these."""
    wanted: bool | None = None
    """Whether its DaemonSet wants a pod here, if it has none and that has lately been looked up."""


class Turn(Struct, kw_only=True):
    """What a pass made of one daemon."""

    record: DaemonRecord
    situation: Situation | None = None
    """None without a step: the pod is leaving, or busy."""
    plan: Plan | None = None
    decision: Decision | None = None
    commands: tuple[Command, ...] = ()
    error: Exception | None = None
    """A bug that one daemon ran into, and that must not stop the others."""


class NodePass(Struct, frozen=True):
    turns: list[Turn]
    """In the order of the daemons."""
    report: ReportSpec
    free: Amounts
    """What no pod requests."""
    vacancies: Vacancies = Vacancies()


def node_pass(view: NodeView, daemons: Sequence[DaemonView]) -> NodePass:
    """`daemons` get room in their order."""
    return _Pass(view, daemons).run()


class _Pass:
    def __init__(self, view: NodeView, daemons: Sequence[DaemonView]) -> None:
        self.view, self.daemons = view, daemons
        self.pods = [pod for pod in view.pods if not pod.finished]
        bound = {pod.uid for pod in view.pods}
        present = [(d.pod, d.record) for d in daemons if d.pod and not d.pod.finished]
        seen = [d.record.memory_used_at for d in daemons if d.record.memory_used_at is not None]
        in_use = applications_use_memory(view.node, view.host, self.pods, present)
        self.memory_used_at = view.now if in_use else max(seen, default=None)
        self.room = NodeRoom(
            view.node,
            self.pods,
            view.now,
            view.settings.warmup,
            placed=[pod for pod in view.placed if pod.uid not in bound],
            vacancies=view.vacancies,
            memory_is_used=self.memory_used_at is not None and view.now - self.memory_used_at < WEEK,
            spends_requested_memory=view.spend_requested_memory,
        )
        on_their_way = total(map(_growth, daemons))
        self.room.take(on_their_way)
        if view.max_daemon_share is not None:
            bases = (self._base(d, d.pod) for d in daemons if d.pod and not d.pod.finished)
            self.room.cap_daemons(view.max_daemon_share, bases, [on_their_way, *(pod.reserved() for pod, _ in present)])
        templates = {pod.uid: record.template for pod, record in present}
        self.asked_back: dict[str, Amounts] = {}
        self.crowded = crowded(view.node, (_unshrunk(pod, templates.get(pod.uid)) for pod in self.pods))

    def run(self) -> NodePass:
        """Hands out the room in the order that `room` gives."""
        view, room = self.view, self.room
        turns = [(daemon, Turn(record=copy(daemon.record))) for daemon in self.daemons]
        leaving = [(daemon, turn) for daemon, turn in turns if _is_leaving(daemon, view.now)]
        staying = [(d, d.pod, turn) for d, turn in turns if d.pod and not _is_leaving(d, view.now)]
        for daemon, turn in leaving:
            _note_absence(daemon, turn, view)
            if _is_expected(turn.record, view.now):
                self._keep_room(daemon, turn)
        for daemon, pod, _ in staying:
            room.count(pod, daemon.record, _patch_on_its_way(daemon.record), outgoing=daemon.outgoing)
            if daemon.busy:
                room.take(excess(_offered_to_successor(daemon.record, pod), _growth(daemon)))
        if view.awaited and all(pod.uid != view.awaited.pod_uid for pod in view.pods):
            self._make_way(view.awaited, [(daemon, pod) for daemon, pod, _ in staying])
        for daemon, pod, turn in staying:
            try:
                if not daemon.busy:
                    self._take_turn(daemon, pod, turn)
            except Exception as error:
                turn.error = error
        for daemon, turn in leaving:
            if not _is_expected(turn.record, view.now):
                turn.record.report = with_room_kept(turn.record, daemon.pod, room)
        for _, _, turn in staying:
            if turn.plan and turn.decision and not view.dry_run:
                turn.record.report = with_room_for_a_start(turn.record, turn.plan.start_requests, room)
        for daemon, _, turn in staying:
            if not daemon.busy:
                turn.record.report = with_room_for_a_surge(turn.record, room)

        # An order is acknowledged only once nothing that was decided before it is still under way.
        behind = any(d.last_orders not in (None, view.orders) for d, _, turn in staying if not turn.decision)
        in_order = sorted(turns, key=lambda each: (each[0].workload, each[0].outgoing))
        report = ReportSpec(
            dry_run=view.dry_run,
            control=str(view.acknowledged if behind else view.orders.control),
            orders=view.acknowledged_orders if behind else self._followed_orders(),
            node=node_facts(view.node, len(self.pods), room),
            daemons=tuple(filter(None, (as_reported(turn.record, d.outgoing) for d, turn in in_order))),
        )
        return NodePass([turn for _, turn in turns], report, room.unrequested, room.vacancies)

    def _followed_orders(self) -> tuple[str, ...]:
        """An order to forget is followed once the report has what comes of it, which takes a new reading."""
        view = self.view
        unread = {d.workload for d in self.daemons if awaits_a_reading(d.record, d.pod, view.now, view.settings)}
        pending = {order.id for order in view.orders.forgets if order.workload in unread}
        return tuple(each for each in view.orders.ids_on(view.node.name) if each not in pending)

    def _keep_room(self, daemon: DaemonView, turn: Turn) -> None:
        """Keeps the room of a pod that is going or gone for its successor."""
        room, record, before = self.room, daemon.record, self.room.free[MEMORY]
        turn.record.report = with_room_kept(turn.record, daemon.pod, room)
        if _unsized_successor_is_due(daemon, self.view):
            room.take(record.last_held)
        if not daemon.outgoing:
            held = daemon.pod.reserved()[MEMORY] if daemon.pod and not daemon.pod.finished else 0
            room.count_successor(record, held=held, kept=before - room.free[MEMORY])

    def _make_way(self, awaited: Awaited, running: list[tuple[DaemonView, Pod]]) -> None:
        """Has the daemons give up reserve for one that is missing: once, and only if that lets it start."""
        lack = excess(awaited.requests, self.room.unrequested)
        has_given = any(daemon.record.made_way_for == awaited.pod_uid for daemon, _ in running)
        is_giving = has_given and any(d.busy or pod.requests() != pod.reserved() for d, pod in running)
        if any(lack.values()) and not has_given:
            self.asked_back = self._reserve_to_spare(lack, running)
        if self.asked_back or is_giving or not any(lack.values()):
            self.room.take(awaited.requests)

    def _reserve_to_spare(self, lack: Amounts, running: list[tuple[DaemonView, Pod]]) -> dict[str, Amounts]:
        """Returns what each pod is to give up, by its UID. Each is rehearsed, since much can hold a request."""
        parts: dict[str, Amounts] = {}
        for daemon, pod in reversed(running):
            if daemon.busy or not any(lack.values()):
                continue
            situation = self._situation(daemon, pod, copy(daemon.record))
            if not parts and (surplus := situation.room.surplus) is not None and lack[MEMORY] > max(surplus, 0):
                return {}
            decision = step(replace(situation, room=replace(situation.room, asked_back=lack))).decision
            freed = excess(pod.reserved(), pod.requests(decision.sizes)) if isinstance(decision, Resize) else {}
            if (rest := excess(lack, freed)) != lack:
                parts[pod.uid], lack = lack, rest
        return {} if any(lack.values()) else parts

    def _take_turn(self, daemon: DaemonView, pod: Pod, turn: Turn) -> None:
        turn.record.crowded_at = turn.record.crowded_at | dict.fromkeys(self.crowded, self.view.now)
        turn.record.memory_used_at, turn.record.last_held = self.memory_used_at, pod.reserved()
        situation = self._situation(daemon, pod, turn.record)
        policy, known = situation.policy, daemon.last_policy
        edited = policy and (
            not known
            or (known.name, known.generation) != (policy.name, policy.generation)
            or (situation.rival and known != policy)
        )
        if edited and known:
            turn.record.end_backoff(Attempt.RESIZE)

        if asked_back := self.asked_back.get(pod.uid):
            situation = replace(situation, room=replace(situation.room, asked_back=asked_back))
        taken = step(situation, daemon.freshness)
        record, plan, decision = taken.record, taken.plan, taken.decision
        if asked_back and self.view.awaited and isinstance(decision, Resize):
            record.made_way_for, missing = self.view.awaited.pod_uid, self.view.awaited.workload
            decision = replace(decision, message=f"making way for {missing}: {decision.message}")
            taken = replace(taken, commands=(*taken.commands[:-1], decision))
        situation = replace(situation, record=record)
        if decision is None:
            self._commit(situation, daemon, plan, plan.decision)
        else:
            entry = entry_of(daemon.workload, situation, plan, decision)
            record.birth_requests = pod.requests(entry.birth) if entry.birth else {}
            record.report = entry
            share = self._commit(situation, daemon, plan, decision)
            if entry.request or isinstance(decision, Evict):
                share = excess(record.birth_requests, entry.held)  # A displacing replacement gets what others hold now.
            record.report = replace(entry, spare={r: amount for r, amount in share.items() if amount and entry.birth})
        turn.record, turn.situation, turn.plan, turn.decision = record, situation, plan, decision
        turn.commands = (LookUp.NAMESPACE, *taken.commands) if edited else taken.commands

    def _situation(self, daemon: DaemonView, pod: Pod, record: DaemonRecord) -> Situation:
        view = self.view
        policy, rival = governing(daemon.workload, view.policies, daemon.vpas)
        policy = policy and without_lessons(policy, view.orders.forgets)
        # Each rescue would otherwise raise the ceiling for the next, for as long as the template is unknown.
        first_seen = record.report.template if record.report and record.report.pod_uid == pod.uid else None
        if record.template is None and daemon.declared is not None:
            record.template = template_of(pod, daemon.declared, first_seen)
        displaces = policy is not None and policy.allow_displacement
        directive = view.orders.directive(daemon.workload, view.node.name)
        return Situation(
            now=view.now,
            pod=pod,
            template=record.template or template_of(pod, {}, first_seen),
            record=record,
            policy=policy,
            rival=rival,
            node=view.node,
            host=view.host,
            room=self.room.offer(pod, self._base(daemon, pod), quiet=self._is_quiet_for(pod), displaces=displaces),
            rules=daemon.rules,
            kernel=daemon.kernel,
            answer=daemon.answer,
            sampled=daemon.sampled,
            planned=daemon.planned,
            running_pods=len(self.pods),
            empty=all(other.workload or other.critical for other in self.pods),
            quiet_seconds=view.quiet_seconds,
            neighbours=self.pods,
            directive=directive,
            settings=view.settings,
            dry_run=view.dry_run,
            outgoing=daemon.outgoing,
        )

    def _is_quiet_for(self, pod: Pod) -> bool:
        """Room that a daemon has just freed draws Pending pods, and a critical pod must not race them for it."""
        view, period = self.view, self.view.settings.quiet_period
        if view.quiet_seconds < period or not pod.critical:
            return view.quiet_seconds >= period
        resizes = (each.record.resize for each in self.daemons if each.record.pod_uid != pod.uid)
        recent = (each for each in resizes if each and view.now - each.time < period)
        return not any(change.kind == "request" for each in recent for change in increases(each.after, each.before))

    def _commit(self, situation: Situation, daemon: DaemonView, plan: Plan, decision: Decision) -> Amounts:
        pod = situation.pod
        unmet = [cap for cap in plan.caps if (cap.reason, cap.kind) == (Reason.DAEMON_SHARE, "request")]
        wanted = total([pod.requests(plan.birth), *({c.resource: max(c.wanted - c.allowed, 0)} for c in unmet)])
        patch = decision.sizes if isinstance(decision, Resize) else None
        return self.room.commit(
            pod, situation.record, self._base(daemon, pod), patch=patch, birth=plan.birth, wanted=wanted
        )

    def _base(self, daemon: DaemonView, pod: Pod) -> Amounts:
        """Returns what the daemon keeps of the daemons' share, whoever else wants room."""
        held, template = pod.reserved(), daemon.record.template
        if self.view.max_daemon_share is None or template is None:
            return held
        policy, _ = governing(daemon.workload, self.view.policies, ())
        return {r: min(held[r], amount) for r, amount in pod.requests(template).items()} if policy else held


def _is_leaving(daemon: DaemonView, now: float) -> bool:
    """A pod on its way out looks unhealthy, so what was reported for its successor stays as it is."""
    pod, disrupted_at = daemon.pod, daemon.record.disrupted_at
    lately = disrupted_at is not None and abs(now - disrupted_at) < BIRTH_GRACE
    return pod is None or pod.terminating or pod.finished or (lately and bool(daemon.record.state.within(Evicting)))


def _note_absence(daemon: DaemonView, turn: Turn, view: NodeView) -> None:
    """An agent sees no Pending pod, so it asks the DaemonSet whether another is due."""
    record = turn.record
    if daemon.pod is not None:
        return
    if not daemon.workload.is_daemon_set:
        record.unwanted = all(policy.target != daemon.workload for policy in view.policies)
    elif daemon.wanted is not None:
        record.unwanted = not daemon.wanted
    elif record.report or _is_expected(record, view.now):
        turn.commands = (LookUp.DAEMON_SET,)


def _is_expected(record: DaemonRecord, now: float) -> bool:
    """A pod that may be stranded is waited for longer, but a taint can keep it off for good."""
    may_be_stranded = record.report is not None and not record.report.template_fits
    return not record.unwanted and now - record.seen_at < (ENTRY_KEPT if may_be_stranded else BIRTH_GRACE)


def _unsized_successor_is_due(daemon: DaemonView, view: NodeView) -> bool:
    """No entry keeps room for it, but it is scheduled in a moment."""
    record, gone = daemon.record, daemon.pod is None or daemon.pod.finished
    return gone and not record.birth_requests and view.now - record.seen_at < view.settings.quiet_period


def _unshrunk(pod: Pod, template: Sizes | None) -> Amounts:
    held = pod.reserved()
    return larger(held, pod.requests(template)) if template else held


def _offered_to_successor(record: DaemonRecord, pod: Pod) -> Amounts:
    """Returns the room that is offered by an entry which this pass leaves as it is."""
    growth = excess(record.birth_requests, pod.reserved())
    return total([growth, excess(record.report.spare if record.report else {}, growth)])


def _patch_on_its_way(record: DaemonRecord) -> Sizes | None:
    return record.state.patch.after if isinstance(record.state, InFlight) else None


def _growth(daemon: DaemonView) -> Amounts:
    """Returns what a patch that is on its way will take."""
    return excess(daemon.asking_for, daemon.pod.reserved()) if daemon.pod and daemon.asking_for else {}
